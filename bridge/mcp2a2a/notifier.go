package mcp2a2a

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// notifierOverheadBytes is what a configuration reserves until its last notification.
const notifierOverheadBytes = 32 << 10

// startNotifier starts the goroutine that sends the notifications of a stored
// configuration, which replaces any with the same id. The caller holds o.mu.
func (o *outbox) startNotifier(config *pushConfig) {
	o.removeConfig(findPushConfig(o.configs[config.Task], config.ID))
	o.configs[config.Task] = append(o.configs[config.Task], config)
	o.setCounted(config, taskRef{o.tasks, config.Task}.findUnfinished() == nil)
	ctx, stop := context.WithCancel(o.ctx)
	config.stop = stop
	identity := o.tasks.identity
	identity.Retain()
	identity.reservedBytes.Add(notifierOverheadBytes)
	go func() {
		defer identity.Release()
		defer identity.reservedBytes.Add(-notifierOverheadBytes)
		defer stop()
		for {
			err := o.notifyUntilEnd(ctx, config)
			if err == nil || errors.Is(err, errTaskNotFound) || errors.Is(err, eventstore.ErrGap) || errors.Is(err, io.EOF) {
				o.markDelivered(config)
				return
			}
			if wait.Sleep(ctx, time.Second) != nil { // until the store is available again
				return
			}
		}
	}()
}

// notifyUntilEnd sends a notification for each change of a task, and returns nil after
// the last. A notification is the task's current state, so a slow webhook skips
// states instead of queueing them.
func (o *outbox) notifyUntilEnd(ctx context.Context, config *pushConfig) error {
	var v taskView
	cursor, err := v.openCursor(o.tasks, config.Task)
	if err != nil {
		return err
	}
	defer cursor.Close()
	reservedBytes := &o.tasks.identity.reservedBytes
	for !v.isTerminal() {
		if err := v.waitUntil(cursor, ctx.Done(), func(v *taskView) bool { return v.seq > config.deliveredSeq || v.isTerminal() }); err != nil {
			return err
		}
		if err := v.readStored(cursor); err != nil {
			return err
		}
		body := (&a2a.Event{Task: v.limitHistory(new(0))}).AppendJSON(nil, config.Dialect)
		reservedBytes.Add(int64(len(body)))
		o.tasks.frontend.pusher.deliverNotification(ctx, config, body, o.tasks)
		reservedBytes.Add(-int64(len(body)))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		config.deliveredSeq = v.seq
	}
	return nil
}
