package share

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// member is one session's [core.Conn] to a shared server.
type member struct {
	server *server
	caller core.Caller
	client core.Client
	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	group  atomic.Pointer[group] // nil until it has joined one
	tasks  session.TaskSet
	state  session.State // its log level and subscriptions; the group's lock guards it
}

// joinGroup joins the group for a capability key, and waits until that is ready.
func (m *member) joinGroup(capabilities string) (*group, error) {
	g := m.server.addMember(m, capabilities)
	context.AfterFunc(m.ctx, func() {
		unusedURIs := g.removeMember(m)
		// The calls of a closed connection end by themselves, and say whether they ran.
		if m.group.Load() != g || g.ctx.Err() != nil {
			return
		}
		g.scheduler.cancelMemberCalls(m)
		for _, uri := range unusedURIs {
			g.unsubscribeIfUnused(uri)
		}
	})
	select {
	case <-g.ready:
	case <-m.ctx.Done():
		return nil, core.ErrClosed
	}
	if g.err != nil {
		return nil, g.err
	}
	m.group.Store(g)
	return g, nil
}

func (m *member) Call(call core.Call) error {
	g, request := m.group.Load(), call.Request
	legacy := m.caller.Era == core.Legacy
	switch {
	case m.ctx.Err() != nil:
		return core.ErrClosed
	case legacy && request.Is(core.MethodPing):
		return core.Respond(call, core.EmptyObject)
	case legacy && request.Is(core.MethodInitialize) != (g == nil):
		return core.Rejectf(call, jsonrpc.CodeInvalidRequest, "initialize must come first, and only once")
	case g == nil:
		return m.initialize(call)
	case g.ctx.Err() != nil:
		return core.ErrClosed
	case !legacy && request.Is(core.MethodListen):
		return g.conn.Call(call) // it sends no input request, and never ends
	case request.Is(core.MethodSetLevel):
		// The server logs everything, and each member takes what it asked for.
		if core.LogSeverity(request.Get(request.Params, "level")) > 0 {
			m.applyChange(g, request)
			call.Request = new(core.Builder).With(request, jsonrpc.NewMember("level", []byte(`"debug"`)))
		}
	case request.Is(core.MethodSubscribe):
		m.applyChange(g, request) // now, as an update may come before the result
	case request.Is(core.MethodUnsubscribe):
		m.applyChange(g, request)
		if g.isSubscribed(string(jsonrpc.Text(request.Name))) {
			return core.Respond(call, core.EmptyObject)
		}
	}
	call.Sink = m.tasks.WrapSink(call)
	err := g.scheduler.submitCall(m, call)
	if errors.Is(err, core.ErrClosed) {
		g.Closed(err) // ahead of the connection's own report, as the caller now closes m
	}
	return err
}

// initialize responds with the result of the group's handshake.
func (m *member) initialize(call core.Call) error {
	g, err := m.joinGroup(session.CapabilityKey(call.Request.Get(call.Request.Params, "capabilities")))
	if err != nil {
		return err
	}
	version := core.NegotiateVersion(call.Request.Params, string(jsonrpc.Text(jsonrpc.Get(g.initializeResult, "protocolVersion"))))
	return core.Respond(call, jsonrpc.AppendObject(nil, g.initializeResult, jsonrpc.NewMember("protocolVersion", version)))
}

func (m *member) applyChange(g *group, request *core.Message) {
	g.mu.Lock()
	defer g.mu.Unlock()
	m.state.Apply(request)
}

// acceptsLog reports whether a log message is at or above the member's level.
func (m *member) acceptsLog(log *core.Message) bool {
	g := m.group.Load()
	g.mu.Lock()
	defer g.mu.Unlock()
	return core.LogSeverity(log.Get(log.Params, "level")) >= core.LogSeverity(m.state.LogLevel())
}

func (m *member) Send(message *core.Message) error {
	switch g := m.group.Load(); {
	case g == nil || message.Is(core.MethodInitialized):
		return nil
	case message.Kind == jsonrpc.Response:
		return g.scheduler.submitResponse(message)
	default:
		return g.conn.Send(message)
	}
}

func (m *member) Close() { m.cancel() }
