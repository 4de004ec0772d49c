package tasks

import (
	"errors"
	"fmt"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const cancelReason = "the task was cancelled"

func (t *task) cancel() { t.abort(statusCancelled, nil) }

func (t *task) expire() {
	t.abort(statusFailed, core.NewError(fmt.Errorf("the task waited %v for its client", t.conn.server.opts.Retention)).Error)
}

// abort finishes t before its server does, and cancels the call.
func (t *task) abort(status taskStatus, rpcError []byte) {
	t.conn.retain()
	defer t.conn.release()
	if !t.finish(status, nil, rpcError) {
		return
	}
	t.mu.Lock()
	token, request, pending := t.token, t.request, t.round.pending
	t.mu.Unlock()
	token.Cancel(cancelReason)
	pending.Abandon(t.conn.next, request)
}

func (t *task) fail(cause error) { t.finish(statusFailed, nil, core.NewError(cause).Error) }

// complete finishes t with its server's successful response.
func (t *task) complete(response *core.Message) {
	t.finishWithResponse(statusCompleted, response.Result, nil, response)
}

// finish stores the end of t. It reports false if t has ended already.
func (t *task) finish(status taskStatus, result, rpcError []byte) bool {
	return t.finishWithResponse(status, result, rpcError, nil)
}

// finishWithResponse is finish given the response that holds result, or nil. With it,
// [Options.OnTaskEnd] needs no copy of the result.
func (t *task) finishWithResponse(status taskStatus, result, rpcError []byte, response *core.Message) bool {
	return t.end(func(r *taskRecord) error {
		storeRecord := func() error { return t.journal.FinishTask(r.newIndexEntry(t.ref.Stream), r.encodeEvent()) }
		r.setFinalStatus(status, result, rpcError)
		err := storeRecord()
		if errors.Is(err, eventstore.ErrFull) {
			r.setFinalStatus(statusFailed, nil, core.NewError(fmt.Errorf("the tool finished, but its result was lost: %w", err)).Error)
			err = storeRecord()
		}
		if err != nil {
			return err // the journal's next owner ends the task
		}
		t.logStatus(r.status)
		if onEnd := t.conn.server.opts.OnTaskEnd; onEnd != nil {
			if response == nil || r.result == nil {
				response = r.buildResponse()
			}
			onEnd(End{ID: t.id, Identity: t.conn.identity, Tool: string(jsonrpc.Text(r.tool)), Created: r.created, Response: response})
		}
		return nil
	})
}

// discard removes a task whose id no client got.
func (t *task) discard() {
	t.end(func(r *taskRecord) error {
		r.status = statusCancelled
		return t.journal.Discard(t.ref.Stream)
	})
}

// end calls storeEnd under t.mu to make the record terminal, and releases all
// that t holds. It reports false if t has ended already.
func (t *task) end(storeEnd func(*taskRecord) error) bool {
	t.mu.Lock()
	if t.record.status.isTerminal() {
		t.mu.Unlock()
		return false
	}
	defer close(t.record.changed)
	t.logStoreError(storeEnd(&t.record))
	t.record = taskRecord{status: t.record.status} // the result's bytes are the caller's
	t.conn.server.opts.Budget.Release(&t.reservation)
	t.applyStatus()
	t.mu.Unlock()

	s := t.conn.server
	s.mu.Lock()
	if s.running[t.ref] == t { // else its journal was lost and opened again
		delete(s.running, t.ref)
	}
	s.mu.Unlock()
	t.journal.runningCount.Add(-1)
	t.journal.scope.Release()
	t.conn.release()
	return true
}
