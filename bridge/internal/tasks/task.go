package tasks

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxRunningTasks bounds the unfinished tasks of one journal.
const maxRunningTasks = 10_000

// task is an unfinished task, and the [core.Sink] of the calls made for it.
type task struct {
	conn    *conn
	journal *journal
	ref     taskRef // with Created set to 0
	id      string
	session string

	mu          sync.Mutex
	record      taskRecord
	request     *core.Message      // what a retry with input responses repeats
	reservation budget.Reservation // of request
	token       core.CancelToken   // of all its calls
	expiryTimer *time.Timer
	isCounted   bool         // in Server.working
	round       inputRound   // modern
	address     core.Address // legacy; set before the first call
}

// startTask stores a new working task. record has what is known of it so far.
func (c *conn) startTask(session string, record taskRecord) (*task, error) {
	s, err := c.server.acquireScope(c.computeScopeID(session))
	if err != nil {
		return nil, err
	}
	defer s.Release()
	// Not c.ctx: a call may become a task just as its client disconnects.
	j, err := s.OpenWritable(context.Background(), c.newAttachFunc(s, session))
	if err != nil {
		return nil, err
	}
	if j.runningCount.Load() >= maxRunningTasks {
		return nil, fmt.Errorf("%w: %d tasks are running", core.ErrBusy, maxRunningTasks)
	}
	record.status, record.created, record.updated = statusWorking, time.Now(), time.Now()
	stream, cursor, err := j.Begin(eventstore.Finite, record.encodeMetadata())
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	t := c.registerTask(j, stream, session, record)
	// ErrPending says that the metadata is stored, so the id may be given to the client.
	if _, err := cursor.Next(); !errors.Is(err, eventstore.ErrPending) {
		t.discard()
		return nil, cmp.Or(err, eventstore.ErrUnavailable)
	}
	t.logStatus(statusWorking)
	return t, nil
}

// registerTask takes the references that [task.end] releases.
func (c *conn) registerTask(j *journal, stream eventstore.StreamID, session string, record taskRecord) *task {
	ref := j.scope.newTaskRef(j.Journal, stream)
	record = c.addTaskID(record, ref)
	record.changed = make(chan struct{})
	t := &task{conn: c, journal: j, ref: ref, id: record.id, session: session, record: record, token: core.NewCancelToken()}
	t.expiryTimer = time.AfterFunc(c.server.opts.Retention, t.expire)
	t.applyStatus()
	c.retain()
	j.scope.Retain()
	j.runningCount.Add(1)
	c.server.mu.Lock()
	c.server.running[ref] = t
	c.server.mu.Unlock()
	j.Update(record.newIndexEntry(stream))
	return t
}

var errInterrupted = errors.New("the bridge stopped while the task ran; the tool may have had effects, and was not run again")

// recoverTask resumes or fails a task that the journal's last owner left unfinished.
func (c *conn) recoverTask(j *journal, unfinished eventstore.Unfinished, session string) {
	record, err := decodeRecord(bytes.Clone(unfinished.Metadata))
	if err != nil {
		_ = j.Discard(unfinished.Stream) // after a failure the next owner tries
		return
	}
	record.status, record.legacyRequests = statusWorking, nil // the resumed call requests its input again
	t := c.registerTask(j, unfinished.Stream, session, record)
	resume := new(core.Message)
	switch {
	case record.serverTaskID != nil:
	case record.resume != nil && resume.Scan(record.resume) == nil:
		t.mu.Lock()
		t.request = resume
		t.mu.Unlock()
		t.Checkpoint(resume) // so that other nodes stop seeing the old input requests
		go t.callWithRetry(resume)
	default:
		t.fail(errInterrupted)
	}
}

// busyTimeout is how long a task retries a server that is busy.
const busyTimeout = time.Minute

// callWithRetry makes a call for t, whose client cannot be told to try again.
func (t *task) callWithRetry(request *core.Message) {
	ctx, cancel := context.WithTimeout(t.journal.ctx, busyTimeout)
	defer cancel()
	backoff := wait.NewBackoff(100*time.Millisecond, pollInterval)
	err := t.callServer(request)
	for errors.Is(err, core.ErrBusy) && backoff.Sleep(ctx) == nil {
		err = t.callServer(request)
	}
	if err != nil {
		t.fail(err)
	}
}

func (t *task) callServer(request *core.Message) error {
	t.mu.Lock()
	token, hasEnded := t.token, t.record.status.isTerminal()
	t.mu.Unlock()
	if hasEnded {
		return nil
	}
	annotated := *request
	annotated.RunsAsTask = true
	return t.conn.next.Call(core.Call{ID: core.NewCallID(), Session: t.session, Request: &annotated, Sink: t, Token: token})
}

func (t *task) snapshot() taskRecord {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.record
}

// updateRecord changes the record of an unfinished task, under t.mu.
func (t *task) updateRecord(change func(*taskRecord)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.record.status.isTerminal() {
		t.record.updated = time.Now()
		change(&t.record)
		t.applyStatus()
	}
}

// applyStatus makes the expiry timer and the drain counter follow the record. A
// task expires only while it waits for its client. The caller holds t.mu.
func (t *task) applyStatus() {
	r := &t.record
	isWorking := r.status == statusWorking && r.serverTaskID == nil
	if isWorking || r.status.isTerminal() {
		t.expiryTimer.Stop()
	} else {
		t.expiryTimer.Reset(t.conn.server.opts.Retention)
	}
	if isWorking && !t.isCounted {
		t.conn.server.working.Add(1)
	} else if !isWorking && t.isCounted {
		t.conn.server.working.Add(-1)
	}
	t.isCounted = isWorking
}

// saveRecord is updateRecord for a change that must survive a restart.
func (t *task) saveRecord(change func(*taskRecord)) {
	t.updateRecord(func(r *taskRecord) {
		change(r)
		t.logStoreError(t.journal.SetMetadata(t.ref.Stream, r.encodeMetadata()))
	})
}

// logStatus names t by its journal and stream, since its id gives access to it.
func (t *task) logStatus(status taskStatus) {
	t.conn.server.opts.Logger.Debug("task", "status", status, "identity", t.conn.identity, "journal", t.ref.journalName(), "stream", t.ref.Stream)
}

func (t *task) logStoreError(err error) {
	if err != nil && !errors.Is(err, eventstore.ErrClosed) {
		t.conn.server.opts.Logger.Warn("cannot store a task", "journal", t.ref.journalName(), "error", err)
	}
}

// Checkpoint implements [core.Sink].
func (t *task) Checkpoint(resume *core.Message) {
	t.saveRecord(func(r *taskRecord) { r.resume = bytes.Clone(resume.Raw) })
}

var errInputExpired = errors.New("the call was cancelled while it waited for input; see --input-timeout")

// Deliver implements [core.Sink].
func (t *task) Deliver(m *core.Message) {
	if m.Is(core.MethodProgress) {
		if text := jsonrpc.Get(m.Params, "message"); jsonrpc.IsString(text) {
			t.updateRecord(func(r *taskRecord) { r.message = bytes.Clone(text) })
		}
	}
	switch {
	case errors.Is(m.Cause, core.ErrUnknownRequestState):
		t.fail(errInputExpired)
	case m.Error != nil:
		t.finish(statusFailed, nil, m.Error)
	case t.conn.era == core.Legacy:
		t.deliverLegacy(m)
	default:
		t.deliverModern(m)
	}
}
