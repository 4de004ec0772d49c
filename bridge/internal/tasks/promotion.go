package tasks

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// promotableCall is the [core.Sink] of a modern call that becomes a task after
// [Options.After]. It is pooled, as most calls end sooner.
type promotableCall struct {
	refCount atomic.Int32 // the caller, the server until it responds, and the timer
	timer    *time.Timer
	conn     *conn
	// clientToken cancels token, that of the call below, until the call becomes a task.
	clientToken, token core.CancelToken
	session            string
	request, tool      []byte
	reservation        budget.Reservation // of request

	mu     sync.Mutex // serializes deliveries
	sink   core.Sink  // the client's, until it has had a response
	resume *core.Message
	task   *task
}

var candidatePool = sync.Pool{New: func() any { return new(promotableCall) }}

// acquireCandidate returns a candidate with the references of the caller and the server.
func (c *conn) acquireCandidate(call core.Call) *promotableCall {
	w := candidatePool.Get().(*promotableCall)
	w.conn, w.session, w.sink = c, call.Session, call.Sink
	w.clientToken, w.token = call.Token, w.token.Renew()
	w.request, w.tool = buffer.Append(w.request, call.Request.Raw), buffer.Append(w.tool, call.Request.Name)
	c.server.opts.Budget.ChargeIfLarge(&w.reservation, budget.Requests, len(w.request))
	w.refCount.Store(2)
	return w
}

// releaseCandidate drops one reference.
func releaseCandidate(w *promotableCall) {
	if w.refCount.Add(-1) == 0 {
		w.conn.server.opts.Budget.Release(&w.reservation)
		w.conn, w.sink, w.resume, w.task, w.request, w.tool = nil, nil, nil, nil, buffer.Reset(w.request), buffer.Reset(w.tool)
		candidatePool.Put(w)
	}
}

// startCandidate starts a call that may become a task.
func (c *conn) startCandidate(call core.Call) error {
	w := c.acquireCandidate(call)
	defer releaseCandidate(w)
	call.Token.PropagateTo(w.token)
	call.Sink, call.Token = w, w.token
	if err := c.next.Call(call); err != nil {
		releaseCandidate(w)
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sink == nil {
		return nil
	}
	w.refCount.Add(1)
	if w.timer == nil {
		w.timer = time.AfterFunc(c.server.opts.After, w.promoteToTask)
	} else {
		w.timer.Reset(c.server.opts.After)
	}
	return nil
}

func (w *promotableCall) Deliver(m *core.Message) {
	isResponse := m.Kind == jsonrpc.Response
	w.mu.Lock()
	switch {
	case w.task != nil:
		w.task.Deliver(m)
	case isResponse && w.conn.server.store.Shared() != nil && m.ResultType() == core.ResultTask:
		go w.conn.aliasServerTask(w.sink, m.Clone(), w.newRecord())
	default:
		w.sink.Deliver(m)
	}
	if isResponse {
		w.sink = nil
		if w.timer != nil && w.timer.Stop() {
			w.refCount.Add(-1)
		}
	}
	w.mu.Unlock()
	if isResponse {
		releaseCandidate(w)
	}
}

func (w *promotableCall) Checkpoint(resume *core.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.task != nil {
		w.task.Checkpoint(resume)
		return
	}
	w.resume = resume.Clone()
	w.sink.Checkpoint(resume)
}

func (w *promotableCall) newRecord() taskRecord {
	return taskRecord{tool: append([]byte(nil), w.tool...)}
}

// promoteToTask turns the call into a task. After an error it stays an ordinary call.
func (w *promotableCall) promoteToTask() {
	defer releaseCandidate(w)
	record := w.newRecord()
	w.mu.Lock()
	resume := w.resume
	w.mu.Unlock()
	if resume != nil {
		record.resume = resume.Raw
	}
	t, err := w.conn.startTask(w.session, record)
	if err != nil {
		w.conn.server.opts.Logger.Warn("cannot turn a long call into a task; it continues as a call", "error", err)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sink == nil {
		t.discard() // the call ended meanwhile
		return
	}
	t.mu.Lock()
	// The task takes over the request's memory.
	t.token, t.request, record, w.request = w.token, core.NewMessage(w.request), t.record, nil
	if !record.status.isTerminal() {
		t.reservation, w.reservation = w.reservation, budget.Reservation{}
	}
	t.mu.Unlock()
	if w.resume != resume {
		t.Checkpoint(w.resume)
	}
	// The request is over for its client, whose disconnect must not cancel the task.
	w.clientToken.OnCancel(nil, 0)
	w.token = core.CancelToken{} // the task keeps it, so it must not be renewed
	w.sink.Deliver(core.NewResult(record.formatTask(core.Modern, w.conn.server.opts.Retention, jsonrpc.NewMember("resultType", []byte(core.ResultTask)))))
	w.sink, w.task = nil, t
}

// aliasServerTask passes on a server's own task under an id of ours, by which
// other replicas find the node whose server has it.
func (c *conn) aliasServerTask(sink core.Sink, created *core.Message, record taskRecord) {
	record.serverTaskID = jsonrpc.Get(created.Result, "taskId")
	t, err := c.startTask("", record)
	if err != nil {
		c.server.opts.Logger.Warn("cannot store an alias for a server's task; only this replica can serve it", "error", err)
		sink.Deliver(created)
		return
	}
	sink.Deliver(t.replaceTaskID(created))
}
