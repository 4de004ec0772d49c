package stdio2http

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxUnreadBytes is how far a modern client may fall behind before its call is
// cancelled. Its events are in memory, as it cannot resume.
const maxUnreadBytes = 32 << 20

var errSlowReader = errors.New("the client fell more than 32 MiB behind")

// postModern serves a message of 2026-07-28.
func (f *Front) postModern(ctx *fasthttp.RequestCtx, m *core.Message, accepts acceptedTypes) error {
	if err := checkModern(ctx, m); err != nil {
		return httpserve.NewError(fasthttp.StatusBadRequest, m.ID, err)
	}
	if f.draining.Load() && !m.ContinuesWork() {
		return toHTTPError(m.ID, errDraining)
	}
	caller, err := f.acquireModernConn(httpserve.PrincipalOf(ctx))
	if err != nil {
		return toHTTPError(m.ID, err)
	}
	defer caller.release()
	if m.Kind == jsonrpc.Notification {
		if err := caller.backend.Send(m); err != nil {
			return toHTTPError(nil, err)
		}
		ctx.SetStatusCode(fasthttp.StatusAccepted)
		return nil
	}
	if m.Is(core.MethodCallTool) {
		if err := f.checkParamHeaders(ctx, caller, m); err != nil {
			return err
		}
	}
	c, err := caller.startCall(m, accepts.prefersEvents)
	if err != nil {
		return toHTTPError(m.ID, err)
	}
	return c.respond(ctx, accepts)
}

func checkModern(ctx *fasthttp.RequestCtx, m *core.Message) *jsonrpc.Error {
	version := ctx.Request.Header.Peek(mcpheader.Version)
	switch {
	case m.Version == nil && string(version) != core.Version20260728:
		return core.UnsupportedVersion(string(version))
	case m.Kind == jsonrpc.Response:
		return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "under %s a client sends no responses", core.Version20260728)
	case m.Kind == jsonrpc.Notification:
		return nil
	}
	if err := mcpheader.Check(m, ctx.Request.Header.Peek); err != nil {
		return err
	}
	return core.CheckModern(m)
}

// checkParamHeaders compares the Mcp-Param headers that a tool asks for with
// its arguments.
func (f *Front) checkParamHeaders(ctx *fasthttp.RequestCtx, caller *modernConn, m *core.Message) error {
	tool, err := caller.catalog.Lookup(context.Background(), jsonrpc.Text(m.Name), m.Capabilities)
	if _, isServerError := errors.AsType[*jsonrpc.Error](err); err != nil && !isServerError {
		return toHTTPError(m.ID, err)
	}
	if tool == nil {
		return nil // no client can know of any headers
	}
	rules := core.Memoize(&tool.Derived, func() mcpheader.Params {
		parsed, _ := mcpheader.ParseSchema(jsonrpc.Get(tool.Raw, "inputSchema")) // clients hide an invalid tool
		return parsed
	})
	mismatch := rules.Check(m.Arguments, ctx.Request.Header.Peek)
	if mismatch != nil {
		return httpserve.NewError(fasthttp.StatusBadRequest, m.ID, mismatch)
	}
	return nil
}

// modernCall is one request of 2026-07-28: its [core.Sink], and the
// [httpserve.Framer] of its response. It returns to the pool when both are done.
type modernCall struct {
	conn          *modernConn
	token         core.CancelToken
	address       core.Address
	queue         *eventstore.Queue
	carriesEvents bool
	refCount      atomic.Int32

	// Only the sink writes these. The reader may use status once it has read an event.
	parts   eventParts
	sent    bool
	dropped bool
	status  int // set if the first event is the response
}

var modernCallPool = sync.Pool{New: func() any { return new(modernCall) }}

func (conn *modernConn) startCall(request *core.Message, carriesEvents bool) (*modernCall, error) {
	c := modernCallPool.Get().(*modernCall)
	c.conn, c.token, c.queue, c.carriesEvents = conn, c.token.Renew(), eventstore.NewQueue(maxUnreadBytes), carriesEvents
	c.sent, c.dropped, c.status = false, false, 0
	c.address.Set(request)
	c.refCount.Store(2)
	conn.refCount.Add(1)
	c.addInFlight(+1)
	err := conn.backend.Call(core.Call{ID: core.NewCallID(), Request: request, Sink: c, Token: c.token})
	if err != nil {
		c.addInFlight(-1) // c does not return to the pool
		conn.release()
		return nil, err
	}
	return c, nil
}

func (c *modernCall) addInFlight(n int64) {
	if !c.address.Listen {
		c.conn.frontend.inFlight.Add(n)
	}
}

// Deliver implements [core.Sink].
func (c *modernCall) Deliver(m *core.Message) {
	c.conn.catalog.Observe(m)
	switch {
	case m.Kind == jsonrpc.Response:
		c.finish(m)
	case m.Kind == jsonrpc.Request:
		core.Decline(c.conn.backend, m, "this client accepts it only in input_required results")
	case c.carriesEvents && !c.dropped:
		if event := c.parts.readdress(&c.address, m); event != nil {
			c.sent, c.dropped = true, c.queue.Append(event...) != nil
		}
		c.parts.reset()
		if c.dropped {
			c.token.Cancel("the client is not reading")
		}
	}
}

func (c *modernCall) finish(response *core.Message) {
	if c.dropped {
		response = core.NewError(newDeliveryError(errSlowReader))
	}
	if !c.sent {
		c.status = getHTTPStatus(response)
	}
	if len(response.Raw) <= budget.SmallMessage {
		c.queue.Finish(c.parts.readdress(&c.address, response)...)
	} else {
		// The queue may outlive c, and so must not refer to c.address.
		address := core.Address{ID: bytes.Clone(c.address.ID), Listen: c.address.Listen}
		c.queue.FinishShared(c.conn.frontend.options.Budget.Retain(c.parts.readdress(&address, response)))
	}
	c.parts.reset()
	c.addInFlight(-1)
	c.release()
}

func getHTTPStatus(response *core.Message) int {
	if response.Error == nil {
		return fasthttp.StatusOK
	}
	switch response.Err().Code {
	case jsonrpc.CodeMethodNotFound:
		return fasthttp.StatusNotFound
	case core.CodeHeaderMismatch, core.CodeMissingCapability, core.CodeUnsupportedVersion:
		return fasthttp.StatusBadRequest
	}
	return fasthttp.StatusOK
}

// Checkpoint implements [core.Sink]. No client could resume this call.
func (*modernCall) Checkpoint(*core.Message) {}

// respond holds the headers until the first message or keep-alive, since the
// status depends on the response.
func (c *modernCall) respond(ctx *fasthttp.RequestCtx, accepts acceptedTypes) error {
	timeout := time.Duration(noTimeout)
	if c.carriesEvents {
		timeout = httpserve.KeepAliveInterval
	}
	stream := httpserve.NewStream(ctx, c.queue)
	stream.InMemory = true
	event, err := stream.Next(timeout)
	switch {
	case errors.Is(err, eventstore.ErrPending):
		stream.Send(ctx, c, 0)
	case err != nil:
		err = httpserve.NewError(fasthttp.StatusBadGateway, c.address.ID, newDeliveryError(err))
		stream.Close()
		c.Done(false)
		return err
	case c.status == 0 || c.status == fasthttp.StatusOK && !accepts.json:
		stream.Buffer = c.AppendEvent(stream.Buffer, event)
		stream.Send(ctx, c, 0)
	default:
		ctx.SetStatusCode(c.status)
		ctx.SetContentType(contentTypeJSON)
		stream.Buffer = buffer.Append(stream.Buffer, event.Data)
		stream.SendBuffer(ctx)
		c.Done(true)
	}
	return nil
}

// AppendEvent implements [httpserve.Framer].
func (*modernCall) AppendEvent(dst []byte, event eventstore.Event) []byte {
	return httpserve.AppendSSE(dst, eventName, nil, event)
}

// AppendEnd implements [httpserve.Framer]. A subscription ends with a result.
func (c *modernCall) AppendEnd(dst []byte, cause error) []byte {
	response := core.NewError(newDeliveryError(cause))
	if c.address.Listen {
		response = core.NewListenResult()
	}
	return sse.AppendEvent(dst, eventName, nil, c.address.Append(nil, response))
}

// Done implements [httpserve.Framer]. To close the stream is to cancel the call.
func (c *modernCall) Done(complete bool) {
	if !complete {
		c.token.Cancel("the client closed the connection")
	}
	c.release()
}

func (c *modernCall) release() {
	if c.refCount.Add(-1) == 0 {
		c.conn.release()
		c.conn, c.queue = nil, nil
		modernCallPool.Put(c)
	}
}
