package a2a2mcp

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/a2aclient"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// conn is one identity's connection.
type conn struct {
	server     *Server
	identity   string
	unregister func() bool // removes endCalls from the server's context

	mu    sync.Mutex
	calls map[core.CallID]*call // nil once closed
}

func (c *conn) Call(in core.Call) error {
	started := &call{conn: c, id: in.ID, sink: in.Sink}
	started.ctx, started.stop = context.WithCancelCause(context.Background())
	started.retainRequest(in.Request)
	err := c.startCall(started, in.Token)
	if err != nil {
		started.releaseRequest()
	}
	return err
}

func (c *conn) startCall(started *call, token core.CancelToken) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		return core.ErrClosed
	}
	// Only tool calls count: each legacy session has a subscription for its lifetime.
	if started.request.Is(core.MethodCallTool) && !c.server.callSlots.TryAcquire(1) {
		return fmt.Errorf("%w: %d calls are in flight (--max-calls)", core.ErrBusy, c.server.options.MaxCalls)
	}
	c.calls[started.id] = started
	if !token.OnCancel(c, started.id) {
		started.cancel()
	}
	c.server.workers.Start(started, c.server.ctx.Done())
	return nil
}

// CancelCall implements [core.CancelHandler].
func (c *conn) CancelCall(id core.CallID, _ string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if running := c.calls[id]; running != nil {
		running.cancel()
	}
}

// Send drops the message: input requests are results, and their responses are calls.
func (c *conn) Send(*core.Message) error { return nil }

func (c *conn) Close() {
	c.unregister()
	c.endCalls()
}

func (c *conn) endCalls() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, running := range c.calls {
		if !running.cancelled.Load() { // a cancelled call may still be waiting for its task's id
			running.stop(core.ErrClosed)
		}
	}
	c.calls = nil
}

func (c *conn) removeCall(id core.CallID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, id)
}

// call is one request, which has a goroutine of its own.
type call struct {
	*conn
	id   core.CallID
	ctx  context.Context
	stop context.CancelCauseFunc

	// Only the call's goroutine uses these.
	request     *core.Retained // nil once released
	reservation budget.Reservation

	cancelled     atomic.Bool
	taskIDPending atomic.Bool // see [a2aclient.Observer]

	sinkMu sync.Mutex
	sink   core.Sink // nil after the response
}

func (c *call) retainRequest(request *core.Message) {
	c.request = core.Retain(request)
	if len(request.Raw) > budget.SmallMessage {
		c.server.options.Budget.Charge(&c.reservation, budget.Requests, len(request.Raw))
	}
}

func (c *call) releaseRequest() {
	if c.request != nil {
		c.request.Release()
		c.server.options.Budget.Release(&c.reservation)
		c.request = nil
	}
}

func (c *call) run() {
	switch string(c.request.Method) {
	case core.MethodCallTool:
		c.callTool()
	case core.MethodListTools:
		c.respond(c.listTools())
	case core.MethodListen:
		c.respond(nil, c.streamToolChanges())
	case core.MethodDiscover:
		c.respond(c.server.buildDiscoverResult(), nil)
	default:
		c.respond(nil, jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "method not found: %.100s", c.request.Method))
	}
	c.releaseRequest()
	c.stop(nil)
	c.removeCall(c.id)
}

// cancel ends the call's context, but first waits for a pending task id.
func (c *call) cancel() {
	if c.cancelled.Swap(true) {
		return
	}
	if c.taskIDPending.Load() {
		time.AfterFunc(a2aclient.CancelTimeout, func() { c.stop(core.ErrCancelled) })
		go c.respond(nil, core.ErrCancelled) // the sink itself may be our caller
		return
	}
	c.stop(core.ErrCancelled)
}

// SetTaskIDPending implements [a2aclient.Observer]. It completes a cancellation
// that was waiting for the id.
func (c *call) SetTaskIDPending(pending bool) {
	c.taskIDPending.Store(pending)
	if c.cancelled.Load() {
		c.stop(core.ErrCancelled)
	}
}

var builders = sync.Pool{New: func() any { return new(core.Builder) }}

// useSink calls use with the sink and a builder, unless the call has ended.
func (c *call) useSink(use func(core.Sink, *core.Builder)) {
	c.sinkMu.Lock()
	defer c.sinkMu.Unlock()
	if c.sink != nil {
		b := builders.Get().(*core.Builder)
		use(c.sink, b)
		b.Reset()
		builders.Put(b)
	}
}

// deliverResponse delivers the message that build returns, unless the call has
// had a response.
func (c *call) deliverResponse(build func(*core.Builder) *core.Message) {
	c.useSink(func(sink core.Sink, b *core.Builder) {
		c.sink = nil
		sink.Deliver(build(b))
	})
}

func (c *call) respond(result []byte, err error) {
	c.deliverResponse(func(b *core.Builder) *core.Message {
		if err != nil {
			return core.NewError(err)
		}
		return b.Result(result)
	})
}

func (c *call) notify(method string, params []byte) {
	c.useSink(func(sink core.Sink, b *core.Builder) { sink.Deliver(b.Notification(method, params)) })
}

func (s *Server) buildDiscoverResult() []byte {
	return fmt.Appendf(nil, `{"resultType":"complete","supportedVersions":[%q],"capabilities":{"tools":{"listChanged":true}},`+
		`"ttlMs":0,"cacheScope":"private","_meta":{%q:{"name":"agentbridge-a2a2mcp","version":%s}}}`,
		core.Version20260728, core.MetaServerInfo, jsonrpc.String(s.options.Version))
}

func (c *call) listTools() ([]byte, error) {
	if cursor := jsonrpc.Get(c.request.Params, "cursor"); len(jsonrpc.Text(cursor)) > 0 {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown cursor: the list has one page")
	}
	if err := c.waitForStartup(); err != nil {
		return nil, err
	}
	return c.server.catalog.Load().list, nil
}

func (c *call) waitForStartup() error {
	if c.server.startup.Err() == nil {
		select {
		case <-c.server.startup.Done():
		case <-c.ctx.Done():
		}
	}
	return context.Cause(c.ctx)
}

// streamToolChanges serves subscriptions/listen until the call is ended.
func (c *call) streamToolChanges() error {
	meta := jsonrpc.NewMember("_meta", jsonrpc.Object(jsonrpc.NewMember(core.MetaSubscriptionID, c.request.ID)))
	var changed <-chan struct{}
	acknowledged := "{}"
	if jsonrpc.IsTrue(jsonrpc.Get(c.request.Params, "notifications", "toolsListChanged")) {
		changed, acknowledged = c.server.catalog.Load().replaced, `{"toolsListChanged":true}`
	}
	c.notify(core.MethodAcknowledged, jsonrpc.Object(meta, jsonrpc.NewMember("notifications", []byte(acknowledged))))
	for {
		select {
		case <-changed:
			changed = c.server.catalog.Load().replaced
			c.notify(core.MethodToolsChanged, jsonrpc.Object(meta))
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
}
