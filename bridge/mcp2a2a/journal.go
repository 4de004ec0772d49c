package mcp2a2a

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/idempotency"
)

const (
	slotCount = 1024
	// A journal's header record is the format of its events, and then its generation.
	headerKey   = "header"
	eventFormat = 1
)

// journal is a journal of one identity's tasks that this node owns.
type journal struct {
	*taskjournal.Journal
	frontend *Front
	identity *identityState
	outbox   *outbox
	// generation distinguishes this journal from an expired one of the same name,
	// whose streams may have had the same ids.
	generation [6]byte

	keys       *idempotency.Table
	keyRetryMu sync.Mutex // see [journal.claimKey]

	mu    sync.Mutex
	tasks map[eventstore.StreamID]*task // the unfinished ones
}

// attachJournal fails the tasks that the journal's last owner left unfinished, and
// resumes its push notifications.
func (s *identityState) attachJournal(ctx context.Context, opened *taskjournal.Journal) (*journal, error) {
	j := &journal{Journal: opened, frontend: s.frontend, identity: s, keys: idempotency.LoadTable(opened), tasks: map[eventstore.StreamID]*task{}}
	if err := j.loadHeader(); err != nil {
		return nil, err
	}
	for _, unfinished := range j.Unfinished() {
		if err := j.failInterruptedTask(unfinished); err != nil {
			return nil, fmt.Errorf("fail the interrupted task in stream %d: %w", unfinished.Stream, err)
		}
	}
	j.outbox = newOutbox(j)
	return j, j.outbox.resumeNotifications(ctx)
}

// loadHeader reads the header, or writes that of a new journal.
func (j *journal) loadHeader() error {
	header := j.Get(headerKey)
	if header == nil {
		rand.Read(j.generation[:])
		return j.Put(headerKey, append([]byte{eventFormat}, j.generation[:]...))
	}
	generation, ok := bytes.CutPrefix(header, []byte{eventFormat})
	if !ok {
		return errors.New("the stored tasks are in the format of a newer version of the bridge")
	}
	copy(j.generation[:], generation)
	return nil
}

func (j *journal) failInterruptedTask(unfinished eventstore.Unfinished) error {
	var v taskView
	err := errTaskNotFound
	if !isBlobStream(unfinished.Metadata) {
		err = v.loadTask(j, unfinished.Stream)
	}
	if errors.Is(err, errTaskNotFound) {
		return j.Discard(unfinished.Stream)
	} else if err != nil {
		return err
	}
	t := &task{taskRef: taskRef{j, unfinished.Stream}, id: v.task.ID, contextID: v.task.ContextID, lastMessageNumber: v.eventCount}
	return t.writeStatus(tagStatus, newStatus(a2a.Failed, "The bridge stopped before the task ended. The tool may have had its effect, and was not run again."), nil)
}

// Err implements [taskjournal.Handle].
func (j *journal) Err() error { return cmp.Or(j.Journal.Err(), j.outbox.Err()) }

// Close implements [taskjournal.Handle]. It cancels the tasks, which can store no more.
func (j *journal) Close() error {
	err := errors.Join(j.outbox.Close(), j.Journal.Close())
	j.mu.Lock()
	tasks := slices.Collect(maps.Values(j.tasks))
	j.mu.Unlock()
	for _, t := range tasks {
		t.cancel()
	}
	return err
}

// taskRef is where a task is stored.
type taskRef struct {
	journal *journal
	stream  eventstore.StreamID
}

// findUnfinished returns the task, or nil if it has finished.
func (ref taskRef) findUnfinished() *task {
	ref.journal.mu.Lock()
	defer ref.journal.mu.Unlock()
	return ref.journal.tasks[ref.stream]
}

var errOverloaded = fmt.Errorf("%w: too many unfinished tasks; finish or cancel some", core.ErrBusy)
