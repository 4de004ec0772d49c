package mux

import (
	"bytes"
	"fmt"
	"maps"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Receive routes a message from the server. Via is the call on whose stream it
// came, or 0 if the transport has no such streams.
func (x *Conn) Receive(m *core.Message, via core.CallID) {
	x.deliverMu.Lock()
	defer x.deliverMu.Unlock()
	switch {
	case m.Kind == jsonrpc.Response:
		x.receiveResponse(m.WithoutNullOutcome(), via)
	case m.Is(core.MethodPing) && m.Kind == jsonrpc.Request:
		// The server's peer is the bridge, and the bridge is alive.
		_ = x.transport.Write(0, core.NewResult([]byte("{}")).WithID(m.ID), [2]jsonrpc.Edit{})
	case m.Kind == jsonrpc.Request:
		x.receiveInputRequest(m, via)
	case m.Is(core.MethodProgress):
		x.receiveProgress(m)
	case m.Is(core.MethodCancelled):
		x.receiveCancellation(m)
	case m.SubscriptionID != nil:
		if sink := x.findSink(parseCallID(m.SubscriptionID)); sink != nil {
			sink.Deliver(m)
		}
	case m.Is(core.MethodLog):
		x.receiveLog(m, via)
	default:
		if m.Is(core.MethodTaskStatus) {
			x.mu.Lock()
			x.tasks.updateTask(m.Params)
			x.mu.Unlock()
		}
		x.deliverToCallOrClient(m, via)
	}
}

// Reject reports a message that could not be read, given its [jsonrpc.Outline],
// so that no side waits for it. It reports false if that was no message at all.
func (x *Conn) Reject(outline []byte, cause error) bool {
	outline, err := jsonrpc.Validate(outline)
	if err != nil || jsonrpc.Get(outline, "jsonrpc") == nil {
		return false
	}
	if id := jsonrpc.Get(outline, "id"); jsonrpc.Get(outline, "method") == nil {
		x.End(parseCallID(id), fmt.Errorf("the server's response was rejected: %v", cause)) //nolint:errorlint // its code is not this call's
	} else if id != nil {
		_ = x.transport.Write(0, core.NewError(cause).WithID(id), [2]jsonrpc.Edit{})
	}
	return true
}

func (x *Conn) receiveResponse(m *core.Message, via core.CallID) {
	id := parseCallID(m.ID)
	if id == 0 && m.Error != nil {
		// The server could not read a request, or is responding to a notification.
		e := m.Err()
		id, m = via, core.NewError(e)
		if e.Code == jsonrpc.CodeParse || e.Code == jsonrpc.CodeInvalidRequest {
			id = x.findOnlyCall(via)
		}
	}
	x.mu.Lock()
	if watch := x.calls[id].task; watch != nil {
		x.tasks.observeResponse(id, watch, m)
	}
	x.mu.Unlock()
	if c, ok := x.removeCall(id); ok {
		c.sink.Deliver(m)
	}
}

func (x *Conn) receiveProgress(m *core.Message) {
	id := parseCallID(m.ProgressToken)
	if sink := x.findSink(id); sink != nil {
		sink.Deliver(m)
		return
	}
	// A legacy task goes on using the token of the call that made it.
	x.mu.Lock()
	token := x.tasks.findProgressToken(id)
	x.mu.Unlock()
	if token != nil {
		x.client.Deliver(new(core.Builder).Splice(m, jsonrpc.Edit{Old: m.ProgressToken, New: token}))
	}
}

func (x *Conn) receiveLog(m *core.Message, via core.CallID) {
	id := x.findRecipientCall(via)
	x.mu.Lock()
	if !x.calls[id].acceptsLogs {
		id = 0
	}
	x.mu.Unlock()
	x.deliverToCallOrClient(m, id)
}

func (x *Conn) receiveInputRequest(m *core.Message, via core.CallID) {
	id, request := core.NewInputRequestID(), inputRequest{call: x.findRecipientCall(via), isCallKnown: x.findOnlyCall(0) != 0, receivedAt: time.Now()}
	request.serverAddress.Set(m)
	x.mu.Lock()
	if len(x.inputRequests) >= maxInputRequests {
		maps.DeleteFunc(x.inputRequests, func(_ string, request inputRequest) bool {
			return x.calls[request.call].sink == nil && time.Since(request.receivedAt) > inputRequestTimeout
		})
	}
	x.inputRequests[string(id)] = request
	full := len(x.inputRequests) > maxInputRequests
	x.mu.Unlock()
	m = new(core.Builder).Splice(m, jsonrpc.Edit{Old: m.ID, New: id}, jsonrpc.Edit{Old: m.ProgressToken, New: id})
	if full {
		core.Decline(x, m, fmt.Sprintf("%d input requests are open, which is the limit", maxInputRequests))
		return
	}
	x.deliverToCallOrClient(m, request.call)
}

// receiveCancellation handles a server that withdraws an input request or, under
// 2026-07-28, ends a subscription.
func (x *Conn) receiveCancellation(m *core.Message) {
	x.mu.Lock()
	for id, request := range x.inputRequests {
		if bytes.Equal(request.serverAddress.ID, m.RequestID) {
			delete(x.inputRequests, id)
			x.mu.Unlock()
			x.deliverToCallOrClient(new(core.Builder).Splice(m, jsonrpc.Edit{Old: m.RequestID, New: []byte(id)}), request.call)
			return
		}
	}
	id := parseCallID(m.RequestID)
	listen := x.calls[id].listen
	x.mu.Unlock()
	if !listen {
		return
	}
	if c, ok := x.removeCall(id); ok {
		c.sink.Deliver(core.NewListenResult())
	}
}

// deliverToCallOrClient passes m to a call or, if that is not in flight, to the client.
func (x *Conn) deliverToCallOrClient(m *core.Message, call core.CallID) {
	if sink := x.findSink(call); sink != nil {
		sink.Deliver(m)
		return
	}
	x.client.Deliver(m)
}

func (x *Conn) findSink(id core.CallID) core.Sink {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.calls[id].sink
}

// findRecipientCall returns the call that may carry an input request or a log message, which
// name none: the only call in flight, or the newest if all are one session's.
// It never guesses between clients, and returns 0 instead.
func (x *Conn) findRecipientCall(via core.CallID) core.CallID {
	if via != 0 {
		return via
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.callCountBySession) != 1 || x.callCountBySession[""] > 1 {
		return 0
	}
	var newest core.CallID
	for id, c := range x.calls {
		if !c.listen {
			newest = max(newest, id)
		}
	}
	return newest
}

// findOnlyCall returns via, or else the only call in flight, or else 0.
func (x *Conn) findOnlyCall(via core.CallID) core.CallID {
	x.mu.Lock()
	defer x.mu.Unlock()
	if via == 0 && len(x.calls) == 1 {
		for id := range x.calls {
			return id
		}
	}
	return via
}
