package tasks

import (
	"bytes"
	"slices"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The input requests of a legacy task are part of its record, and are delivered on
// the stream of tasks/result. Their ids start with the task's, which routes the response.

const inputRequestIDSeparator = "." // no task id contains it

// formatInputRequestID returns the id under which the client gets an input request.
func (t *task) formatInputRequestID(serverID []byte) []byte {
	return jsonrpc.String(t.id + inputRequestIDSeparator + string(jsonrpc.Text(serverID)))
}

func splitInputRequestID(id []byte) (taskID, serverID []byte) {
	taskID, serverID, _ = bytes.Cut(jsonrpc.Text(id), []byte(inputRequestIDSeparator))
	return jsonrpc.String(taskID), jsonrpc.String(serverID)
}

func (t *task) addInputRequest(m *core.Message) {
	request := new(core.Builder).With(m.WithID(t.formatInputRequestID(m.ID)), addRelatedTask(m.Meta, t.id))
	t.saveRecord(func(r *taskRecord) {
		r.status, r.legacyRequests = statusInputRequired, append(slices.Clip(r.legacyRequests), request.Raw)
		close(r.changed)
		r.changed = make(chan struct{})
	})
}

// removeInputRequest reports whether the request was open.
func (t *task) removeInputRequest(id []byte) (wasOpen bool) {
	t.saveRecord(func(r *taskRecord) {
		i := slices.IndexFunc(r.legacyRequests, func(request []byte) bool {
			return bytes.Equal(jsonrpc.Text(jsonrpc.Get(request, "id")), jsonrpc.Text(id))
		})
		wasOpen = i >= 0
		if wasOpen {
			r.legacyRequests = slices.Concat(r.legacyRequests[:i], r.legacyRequests[i+1:])
		}
		if len(r.legacyRequests) == 0 {
			r.status = statusWorking
		}
	})
	return wasOpen
}

func (t *task) forwardInputResponse(m *core.Message) error {
	if !t.removeInputRequest(m.ID) {
		return nil
	}
	_, serverID := splitInputRequestID(m.ID)
	return t.conn.next.Send(m.WithID(serverID))
}

// resultWaiter is a tasks/result that waits. Only a session's newest one for a task
// gets the input requests, since a client that repeats it has disconnected from the others.
type resultWaiter struct {
	sink      core.Sink
	delivered map[string]bool // by input request id
}

func (c *conn) addResultWaiter(ref taskRef, sink core.Sink) *resultWaiter {
	waiter := &resultWaiter{sink, map[string]bool{}}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resultWaiters[ref] = append(c.resultWaiters[ref], waiter)
	return waiter
}

func (c *conn) removeResultWaiter(ref taskRef, waiter *resultWaiter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resultWaiters[ref] = slices.DeleteFunc(c.resultWaiters[ref], func(other *resultWaiter) bool { return other == waiter })
	if len(c.resultWaiters[ref]) == 0 {
		delete(c.resultWaiters, ref)
	}
}

// deliverInputRequests gives waiter the requests that it has not had, if it is the newest.
func (c *conn) deliverInputRequests(ref taskRef, waiter *resultWaiter, requests [][]byte) {
	c.mu.Lock()
	newest := c.resultWaiters[ref][len(c.resultWaiters[ref])-1]
	c.mu.Unlock()
	if waiter != newest {
		return
	}
	for _, request := range requests {
		if m := core.NewMessage(request); !waiter.delivered[string(m.ID)] {
			waiter.delivered[string(m.ID)] = true
			waiter.sink.Deliver(m)
		}
	}
}
