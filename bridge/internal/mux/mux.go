// Package mux puts calls on one connection to an MCP server, under ids of our own.
package mux

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Transport carries messages to a server, for a [Conn].
type Transport interface {
	// Write sends m with the edits applied, without waiting for a response.
	// Call is the call that m starts or cancels, or 0. After an error the
	// server has not seen m.
	Write(call core.CallID, m *core.Message, edits [2]jsonrpc.Edit) error
	// Close releases the server. It does not wait, and may be called again.
	Close()
}

// Conn is the [core.Conn] of a backend that speaks MCP over a [Transport]. It puts our ids
// on what goes out, and decides whose each incoming message is.
type Conn struct {
	transport Transport
	client    core.Client

	// deliverMu makes deliveries one at a time, so that a sink is never used
	// after its response. It is taken before mu.
	deliverMu sync.Mutex

	mu                 sync.Mutex
	closeCause         error // why no more calls are accepted, or nil
	calls              map[core.CallID]pendingCall
	callCountBySession map[string]int // calls in flight by session, subscriptions aside
	inputRequests      map[string]inputRequest
	tasks              liveTasks
	activeAt           time.Time // when a call or an input request last ended
}

type pendingCall struct {
	sink        core.Sink
	session     string
	listen      bool // never ends by itself, and is not work
	initialize  bool // may not be cancelled
	acceptsLogs bool // a modern request does only if it names a level
	task        *taskWatch
	// While writing is set, a cancellation is only recorded in cancelReason, so
	// that its notification cannot precede the request on the wire.
	writing      bool
	cancelReason *string
}

// inputRequest is a request from the server that the client has yet to respond to.
type inputRequest struct {
	serverAddress core.Address
	call          core.CallID // the call that carries it, or 0
	isCallKnown   bool        // that call has sent it, and not only one of the same session
	receivedAt    time.Time
}

// maxInputRequests bounds the input requests that one server may have open.
const maxInputRequests = 10_000

// New returns a connection that writes to wire. The backend passes all that it
// reads to [Conn.Receive], and calls [Conn.Fail] when the server is gone.
func New(transport Transport, client core.Client) *Conn {
	return &Conn{
		transport: transport, client: client, activeAt: time.Now(), tasks: liveTasks{byID: map[string]liveTask{}},
		calls: map[core.CallID]pendingCall{}, callCountBySession: map[string]int{}, inputRequests: map[string]inputRequest{},
	}
}

// idBufferPool holds the memory for a call's id, which escapes through [Transport].
var idBufferPool = sync.Pool{New: func() any { return new([20]byte) }}

// Call implements [core.Conn].
func (x *Conn) Call(call core.Call) error {
	m := call.Request
	c := pendingCall{sink: call.Sink, session: call.Session, listen: m.Is(core.MethodListen), initialize: m.Is(core.MethodInitialize), task: newTaskWatch(m), writing: true}
	c.acceptsLogs = m.Version == nil || m.LogLevel != nil
	x.mu.Lock()
	if x.closeCause != nil {
		defer x.mu.Unlock()
		return fmt.Errorf("%w: %w", core.ErrClosed, x.closeCause)
	}
	x.calls[call.ID] = c
	if !c.listen {
		x.callCountBySession[c.session]++
	}
	x.mu.Unlock()

	var err error = core.ErrCancelled
	if call.Token.OnCancel(x, call.ID) {
		err = x.writeRequest(call)
	}
	if err == nil {
		x.finishWrite(call.ID)
		return nil
	}
	x.deliverMu.Lock()
	defer x.deliverMu.Unlock()
	if _, ok := x.removeCall(call.ID); !ok {
		return nil // the sink has had a response already
	}
	if errors.Is(err, core.ErrCancelled) {
		return core.Reject(call, err)
	}
	return err
}

func (x *Conn) writeRequest(call core.Call) error {
	m := call.Request
	idBuffer := idBufferPool.Get().(*[20]byte)
	defer idBufferPool.Put(idBuffer)
	id := strconv.AppendUint(idBuffer[:0], uint64(call.ID), 10)
	return x.transport.Write(call.ID, m, [2]jsonrpc.Edit{{Old: m.ID, New: id}, {Old: m.ProgressToken, New: id}})
}

// finishWrite carries out a cancellation that arrived during the write.
func (x *Conn) finishWrite(id core.CallID) {
	x.mu.Lock()
	c, inFlight := x.calls[id]
	if inFlight {
		c.writing = false
		x.calls[id] = c
	}
	x.mu.Unlock()
	if c.cancelReason != nil {
		x.CancelCall(id, *c.cancelReason)
	}
}

func (x *Conn) removeCall(id core.CallID) (pendingCall, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	c, ok := x.calls[id]
	if !ok {
		return c, false
	}
	delete(x.calls, id)
	x.activeAt = time.Now()
	if !c.listen {
		x.callCountBySession[c.session]--
		if x.callCountBySession[c.session] == 0 {
			delete(x.callCountBySession, c.session)
		}
	}
	return c, true
}

// CancelCall implements [core.CancelHandler].
func (x *Conn) CancelCall(id core.CallID, reason string) {
	x.mu.Lock()
	c, closed := x.calls[id], x.closeCause != nil
	if c.writing {
		c.cancelReason = new(reason)
		x.calls[id] = c
	}
	x.mu.Unlock()
	if closed || c.writing { // the calls of a closed connection are about to end, with its cause
		return
	}
	c, ok := x.removeCall(id)
	if !ok {
		return
	}
	if !c.initialize {
		params := jsonrpc.Object(jsonrpc.NewMember("requestId", strconv.AppendUint(nil, uint64(id), 10)), jsonrpc.NewMember("reason", jsonrpc.String(reason)))
		_ = x.transport.Write(id, core.NewNotification(core.MethodCancelled, params), [2]jsonrpc.Edit{}) // a server that is gone has stopped anyway
	}
	x.failInputRequests(id)
	go x.deliverError(c, core.ErrCancelled) // the caller may be a sink, inside a delivery
}

// failInputRequests responds with errors to the open input requests of a
// cancelled call, so that the server does not wait for them.
func (x *Conn) failInputRequests(call core.CallID) {
	var ids []string
	x.mu.Lock()
	for id, request := range x.inputRequests {
		if request.call == call && request.isCallKnown {
			ids = append(ids, id)
		}
	}
	x.mu.Unlock()
	for _, id := range ids {
		_ = x.Send(core.NewError(core.ErrCancelled).WithID([]byte(id)))
	}
}

// End ends one call with an error, for a backend that knows its response will not
// come. An unknown id is ignored. A sink must not call it.
func (x *Conn) End(id core.CallID, err error) {
	if c, ok := x.removeCall(id); ok {
		x.deliverError(c, err)
	}
}

func (x *Conn) deliverError(c pendingCall, err error) {
	x.deliverMu.Lock()
	defer x.deliverMu.Unlock()
	c.sink.Deliver(core.NewError(err))
}

// Send implements [core.Conn].
func (x *Conn) Send(m *core.Message) error {
	var edit jsonrpc.Edit
	var stale bool
	x.mu.Lock()
	closed := x.closeCause
	switch {
	case m.Kind == jsonrpc.Response:
		request, ok := x.inputRequests[string(m.ID)]
		delete(x.inputRequests, string(m.ID))
		x.activeAt = time.Now()
		edit, stale = jsonrpc.Edit{Old: m.ID, New: request.serverAddress.ID}, !ok
	case m.Is(core.MethodProgress):
		token := x.inputRequests[string(m.ProgressToken)].serverAddress.ProgressToken
		edit, stale = jsonrpc.Edit{Old: m.ProgressToken, New: token}, len(token) == 0
	case m.Is(core.MethodCancelled):
		stale = true // it names the client's id, which here may be another call's
	}
	x.mu.Unlock()
	switch {
	case stale:
		return nil
	case closed != nil:
		return fmt.Errorf("%w: %w", core.ErrClosed, closed)
	}
	return x.transport.Write(0, m, [2]jsonrpc.Edit{edit})
}

// Close implements [core.Conn].
func (x *Conn) Close() {
	if x.markClosed(core.ErrClosedByClient) { // else the calls end with the first cause
		go x.endAllCalls(core.ErrClosedByClient)
	}
	x.transport.Close()
}

// Fail reports that the server is gone: the client is told, unless it closed
// the connection, and each call ends with cause. A sink must not call it.
func (x *Conn) Fail(cause error) {
	// The client comes first, so that a call made on seeing the error finds
	// a new connection.
	if x.markClosed(cause) {
		x.client.Closed(cause)
	}
	x.endAllCalls(cause)
}

// markClosed stops new calls, and reports whether it was the first to do so.
func (x *Conn) markClosed(cause error) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closeCause != nil {
		return false
	}
	x.closeCause = cause
	return true
}

func (x *Conn) endAllCalls(cause error) {
	x.mu.Lock()
	ids := make([]core.CallID, 0, len(x.calls))
	for id := range x.calls {
		ids = append(ids, id)
	}
	x.mu.Unlock()
	for _, id := range ids {
		x.End(id, cause)
	}
}

// IdleSince returns when the server last had anything to do. It reports false
// if there is a call, an open input request, a live task or a waiting client now.
func (x *Conn) IdleSince() (time.Time, bool) {
	waiting := x.client.Waiting()
	x.mu.Lock()
	defer x.mu.Unlock()
	if waiting {
		x.activeAt = time.Now()
	}
	return x.activeAt, !waiting && x.isIdleLocked()
}

// inputRequestTimeout is how long an open input request that belongs to no call
// keeps a server busy. Its client may have left, or have no stream to see it on.
const inputRequestTimeout = 10 * time.Minute

func (x *Conn) isIdleLocked() bool {
	awaitsInput := len(x.inputRequests) > 0 && time.Since(x.activeAt) < inputRequestTimeout
	return x.closeCause == nil && len(x.callCountBySession) == 0 && !awaitsInput && x.tasks.isEmpty()
}

// Retire closes the connection from the server's side, like [Conn.Fail], if it
// has done nothing since the time that [Conn.IdleSince] gave.
func (x *Conn) Retire(idleSince time.Time, cause error) bool {
	x.mu.Lock()
	retire := x.isIdleLocked() && x.activeAt.Equal(idleSince)
	if retire {
		x.closeCause = cause
	}
	x.mu.Unlock()
	if retire {
		x.client.Closed(cause)
		x.endAllCalls(cause)
		x.transport.Close()
	}
	return retire
}

func parseCallID(value []byte) core.CallID {
	// Some servers echo a number as a string. No call has the id 0.
	id, _ := strconv.ParseUint(string(bytes.Trim(value, `"`)), 10, 64)
	return core.CallID(id)
}
