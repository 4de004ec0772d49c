package a2aclient

import (
	"context"
	"errors"
	"fmt"
	"time"
	"uuid"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// StaleStatusTimeout is how long a task may keep the interrupted status that a
// message has responded to, before that counts as a new input request.
const StaleStatusTimeout = 10 * time.Second

var errEmptyStream = errors.New("the stream ended without an event (if the agent cannot stream, use --no-stream)")

// Send delivers a message at most once, and waits as [Tracker.Wait] does for the
// task that it starts or continues. It sets the message's ids and role.
func (t *Tracker) Send(ctx context.Context, message a2a.Message) error {
	message.ID, message.Role = newID(), a2a.User
	taskID, contextID := t.Task.ID, t.Task.ContextID
	if taskID != nil {
		t.IgnoreStatus(Fingerprint(&t.Task.Status), StaleStatusTimeout)
	}
	err := t.tryEndpoints(func(e *endpoint) error {
		t.Task.ID, t.Task.ContextID = taskID, contextID
		return t.sendToEndpoint(ctx, e, message)
	})
	switch broken := isTransportError(err); {
	case t.isFinal() && (err == nil || broken && t.eventCount > 0):
		return nil
	case wasNotSent(err) || err != nil && !broken:
		if t.eventCount == 0 {
			t.Task.ID, t.Task.ContextID = taskID, contextID // the ids generated for a draft agent name nothing
		}
		return err
	case t.Task.ID != nil:
		if err := wait.Sleep(ctx, findRetryAfter(err)); err != nil {
			return err
		}
		// If the agent has returned no event at all, the first error is the cause.
		if waitErr := t.Wait(ctx); waitErr == nil || t.eventCount > 0 || err == nil {
			return waitErr
		}
	case err == nil:
		err = errEmptyStream
	}
	return fmt.Errorf("%w; the agent may have received the message, which was not sent again", err)
}

func (t *Tracker) sendToEndpoint(ctx context.Context, e *endpoint, message a2a.Message) error {
	// A new task's id is needed early, to cancel or resume it. An existing task's
	// is known, and an immediate response might only repeat its previous status.
	params := a2a.Request{Op: a2a.Send, Message: message, Immediate: t.Task.ID == nil}
	if e.streams {
		params.Op, params.Immediate = a2a.Stream, false
	}
	if e.dialect == a2a.V03Proto && !e.profile.source.fromExpress {
		params.Message.Parts = a2a.EncodeFilesTwice(message.Parts)
	}
	if e.dialect == a2a.Draft && t.Task.ID == nil {
		t.Task.ID = newID()
		if t.Task.ContextID == nil {
			t.Task.ContextID = newID()
		}
	}
	params.Message.TaskID, params.Message.ContextID = t.Task.ID, t.Task.ContextID
	t.Observer.SetTaskIDPending(t.Task.ID == nil)
	defer t.Observer.SetTaskIDPending(false)
	if t.Task.ID != nil {
		t.Observer.TaskStarted()
	}
	err := t.sendOnce(ctx, e, params)
	// An endpoint that has never been reached is more likely wrong than down.
	if e.profile.idempotent && (e.reached.Load() || !wasNotSent(err)) {
		err = t.repeatSend(ctx, e, params, err)
	}
	// A last message is the agent's whole response. Before 1.0, agents end even a
	// task's stream so. In 1.0 only its state ends a task.
	withinTask := e.dialect == a2a.V1 && t.Task.ID != nil && t.eventCount > 1
	if err == nil && t.EndedWithMessage && !withinTask && !t.isFinal() {
		t.Task.Status = a2a.Status{State: a2a.Completed}
	}
	return err
}

// repeatSend repeats a send that has an idempotency key and ended with err, until
// an event has come.
func (t *Tracker) repeatSend(ctx context.Context, e *endpoint, params a2a.Request, err error) error {
	retry := retryPolicy{timeout: t.Client.options.ResumeTimeout}
	for t.eventCount == 0 {
		if err == nil {
			err = newTransportError(errEmptyStream)
		}
		if !retry.waitForRetry(ctx, err) {
			break
		}
		err = t.sendOnce(ctx, e, params)
	}
	switch {
	case t.eventCount > 0 || retry.deadline.IsZero():
		return err
	case isRetryable(err):
		err = fmt.Errorf("no response within %s (--resume-timeout): %w", retry.timeout, err)
	}
	// Whatever became of the last attempt, an earlier one may have been executed.
	return &transportError{error: errors.New(err.Error())}
}

func (t *Tracker) sendOnce(ctx context.Context, e *endpoint, params a2a.Request) error {
	var w *watchdog
	if e.streams || t.Task.ID != nil { // otherwise there is nothing to poll or to linger for
		w, ctx = startWatchdog(ctx, t, e)
	}
	return w.stop(t.runRequest(ctx, e, params, w, (*Tracker).applySendEvent))
}

// applySendEvent is the [eventHandler] for the response to a send.
func (t *Tracker) applySendEvent(r *agentRequest, size int) error {
	if !r.endpoint.streams && r.event.Kind == a2a.TaskEvent {
		t.staleStatus = "" // this is the response, even if it has the same status
	}
	r.watchdog.pause()
	err := t.applyEvent(r, size)
	r.watchdog.restart(t.Task.ID, t.isFinal() || t.Task.ID == nil)
	return err
}

// newID returns a UUID as a JSON string.
func newID() []byte {
	id, _ := uuid.NewV4().AppendText(append(make([]byte, 0, 38), '"')) // it never fails
	return append(id, '"')
}
