package tasks

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
)

// scopeIdleTimeout is how long a scope's journals stay open after its last request or task.
const scopeIdleTimeout = time.Minute

// scope is the journals of one [scopeID]. Requests and running tasks hold a reference.
type scope struct {
	*taskjournal.Ref
	*taskjournal.Set[*journal]
	id scopeID
}

func (s *Server) acquireScope(id scopeID) (*scope, error) {
	prefix := id.journalPrefix()
	return s.scopes.Acquire(prefix, func(ref *taskjournal.Ref) *scope {
		return &scope{ref, taskjournal.NewSet[*journal](taskjournal.Options{
			Store: s.store, Prefix: prefix, SlotCount: math.MaxUint8 + 1, Summarize: s.summarizeTask, Logger: s.opts.Logger,
		}), id}
	})
}

func (s *scope) newTaskRef(j *taskjournal.Journal, stream eventstore.StreamID) taskRef {
	return taskRef{Scope: s.id, Slot: uint8(j.Slot), Stream: stream}
}

// journal is a journal that this node owns.
type journal struct {
	*taskjournal.Journal
	scope        *scope
	runningCount atomic.Int64
	ctx          context.Context // ends at Close
	cancel       context.CancelFunc
}

func (j *journal) Close() error {
	defer j.cancel()
	return j.Journal.Close()
}

// newAttachFunc returns how c takes over a journal: the tasks that the last owner
// left unfinished are resumed over c, or fail.
func (c *conn) newAttachFunc(s *scope, session string) taskjournal.AttachFunc[*journal] {
	return func(_ context.Context, opened *taskjournal.Journal) (*journal, error) {
		j := &journal{Journal: opened, scope: s}
		j.ctx, j.cancel = context.WithCancel(context.Background())
		for _, unfinished := range j.Unfinished() {
			c.recoverTask(j, unfinished, session)
		}
		if c.era == core.Legacy && c.server.store.Shared() != nil {
			go c.server.pollCommands(j)
		}
		return j, nil
	}
}

// loadTask returns the state of a task, or fails with [core.ErrUnknownTask]. If
// another node owns the task, a modern request fails with the error that
// forwards it there, and a legacy one reads a view. The record may refer to buffer.
func (c *conn) loadTask(ctx context.Context, ref taskRef, session string, buffer *budget.Buffer) (record taskRecord, err error) {
	s, err := c.server.acquireScope(ref.Scope)
	if err != nil {
		return record, err
	}
	defer s.Release()
	var readable *taskjournal.Journal
	if c.era == core.Legacy {
		readable, err = s.OpenReadable(ctx, uint16(ref.Slot), c.newAttachFunc(s, session))
	} else {
		var owned *journal
		owned, err = s.Open(ctx, uint16(ref.Slot), c.newAttachFunc(s, session))
		if err == nil {
			readable = owned.Journal
		}
	}
	if err == nil {
		defer readable.Release()
		record, err = c.server.readTask(ctx, readable, ref, buffer)
	}
	if errors.Is(err, eventstore.ErrNotFound) || errors.Is(err, eventstore.ErrGap) || err == nil && record.created.UnixMilli() != ref.Created {
		err = core.ErrUnknownTask
	}
	return c.addTaskID(record, ref), err
}

// readTask returns a record without its id. It reads a terminal state from the
// journal, so that no client sees one that is not stored.
func (s *Server) readTask(ctx context.Context, j *taskjournal.Journal, ref taskRef, buffer *budget.Buffer) (taskRecord, error) {
	if j.NotOwner != nil {
		for _, unfinished := range j.Unfinished() {
			if unfinished.Stream == ref.Stream {
				return decodeRecord(unfinished.Metadata)
			}
		}
	} else if t := s.findRunning(ref); t != nil {
		if record := t.snapshot(); !record.status.isTerminal() {
			return record, nil
		}
	}
	return readFinishedTask(ctx, j, ref.Stream, buffer)
}

func readFinishedTask(ctx context.Context, j eventstore.Journal, stream eventstore.StreamID, buffer *budget.Buffer) (taskRecord, error) {
	event, err := taskjournal.ReadOnlyEvent(ctx, j, stream, buffer)
	if err != nil {
		return taskRecord{}, err
	}
	return decodeRecord(event)
}

// serveTaskRequest calls serve with the state of a task, or rejects the call. The
// record is valid until serve returns.
func (c *conn) serveTaskRequest(call core.Call, ref taskRef, serve func(core.Call, taskRef, taskRecord) error) error {
	buffer := c.server.newBuffer()
	defer buffer.Reset()
	switch record, err := c.loadTask(c.ctx, ref, call.Session, buffer); {
	case errors.Is(err, core.ErrUnknownTask):
		return core.Reject(call, core.ErrUnknownTask)
	case err != nil:
		return err
	default:
		return serve(call, ref, record)
	}
}
