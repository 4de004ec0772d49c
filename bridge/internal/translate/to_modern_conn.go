package translate

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// legacyToModernConn is a legacy session with a modern server. It keeps the
// session's state, and repeats it in the _meta of each request.
type legacyToModernConn struct {
	conn      core.Conn
	client    core.Client
	budget    *budget.Budget
	discovery discovery
	ready     atomic.Bool
	ctx       context.Context // ends with the connection
	cancel    context.CancelCauseFunc
	meta      atomic.Pointer[[]jsonrpc.Member] // derived from state; nil until initialize

	mu    sync.Mutex
	state session.State // the handshake and the log level
	// openRequests has the channel that waits for each input request's response, by id.
	openRequests  map[string]chan<- *core.Message
	subscriptions map[string]*subscription // by uri; "" is for changes of lists
}

func connectLegacyToModern(ctx context.Context, s *server, caller core.Caller, client core.Client) (*legacyToModernConn, error) {
	c := &legacyToModernConn{client: client, budget: s.options.Budget, openRequests: map[string]chan<- *core.Message{}, subscriptions: map[string]*subscription{}}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	caller.Era = core.Modern
	var err error
	c.conn, err = s.next.Connect(ctx, caller, toModernClient{c})
	if err != nil {
		return nil, err
	}
	c.discovery, err = discoverServer(ctx, c.conn)
	if err != nil {
		c.Close()
		return nil, err
	}
	c.ready.Store(true)
	return c, nil
}

// toModernClient is the [core.Client] of the modern connection.
type toModernClient struct{ owner *legacyToModernConn }

func (c toModernClient) Deliver(m *core.Message) { c.owner.client.Deliver(m) }

func (toModernClient) Checkpoint([]byte) {}

func (c toModernClient) Waiting() bool {
	c.owner.mu.Lock()
	hasOpenRequests := len(c.owner.openRequests) > 0
	c.owner.mu.Unlock()
	return hasOpenRequests || c.owner.client.Waiting()
}

func (c toModernClient) Closed(cause error) {
	if c.owner.ready.Load() {
		c.owner.client.Closed(cause)
	}
	c.owner.cancel(cause)
}

func (c *legacyToModernConn) Call(call core.Call) error {
	request := call.Request
	switch {
	case c.ctx.Err() != nil:
		return core.ErrClosed
	case request.Is(core.MethodPing):
		return core.Respond(call, core.EmptyObject)
	case request.Is(core.MethodInitialize) != (c.meta.Load() == nil):
		return core.Rejectf(call, jsonrpc.CodeInvalidRequest, "initialize must come first, and only once")
	case request.Is(core.MethodInitialize):
		return c.initialize(call)
	case request.Is(core.MethodSetLevel):
		if level := jsonrpc.Get(request.Params, "level"); core.LogSeverity(level) == 0 {
			return core.Rejectf(call, jsonrpc.CodeInvalidParams, "%.40s is not a log level", level)
		}
		c.applyChange(request)
		return core.Respond(call, core.EmptyObject)
	case request.Is(core.MethodSubscribe), request.Is(core.MethodUnsubscribe):
		return c.changeSubscription(call)
	}
	return c.forward(call)
}

// applyChange records a request in the session's state, and rebuilds meta.
func (c *legacyToModernConn) applyChange(request *core.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state.Apply(request)
	level := c.state.LogLevel()
	if level == nil && jsonrpc.Get(c.discovery.result, "capabilities", "logging") != nil {
		level = []byte(`"info"`) // a modern server sends no logs without a level
	}
	c.meta.Store(&[]jsonrpc.Member{
		jsonrpc.NewMember(core.MetaLogLevel, level),
		jsonrpc.NewMember(core.MetaVersion, jsonrpc.String(core.Version20260728)),
		jsonrpc.NewMember(core.MetaClientInfo, jsonrpc.Get(c.state.Initialize, "clientInfo")),
		jsonrpc.NewMember(core.MetaCapabilities, session.RemoveTaskCapabilities(jsonrpc.Get(c.state.Initialize, "capabilities"))),
	})
}

func (c *legacyToModernConn) initialize(call core.Call) error {
	params := call.Request.Params
	if !jsonrpc.IsString(jsonrpc.Get(params, "protocolVersion")) {
		return core.Rejectf(call, jsonrpc.CodeInvalidParams, "initialize needs a protocolVersion")
	}
	c.applyChange(call.Request)
	capabilities := session.RemoveTaskCapabilities(jsonrpc.Get(c.discovery.result, "capabilities"))
	var filter []jsonrpc.Member
	for _, change := range core.ListChanges {
		if change.IsOfferedBy(capabilities) {
			filter = append(filter, jsonrpc.NewMember(change.FilterKey, []byte("true")))
		}
	}
	if filter != nil {
		c.startSubscription("", jsonrpc.Object(filter...), nil)
	}
	info := jsonrpc.Get(c.discovery.result, "_meta", core.MetaServerInfo)
	if info == nil {
		info = []byte(core.ImplementationInfo)
	}
	return core.Respond(call, jsonrpc.Object(
		jsonrpc.NewMember("protocolVersion", core.NegotiateVersion(params, core.Version20251125)),
		jsonrpc.NewMember("capabilities", capabilities),
		jsonrpc.NewMember("serverInfo", info),
		jsonrpc.NewMember("instructions", jsonrpc.Get(c.discovery.result, "instructions"))))
}

// Send passes a response to the round of input that waits for it. A modern
// server takes no other message from a client.
func (c *legacyToModernConn) Send(m *core.Message) error {
	if m.Kind != jsonrpc.Response {
		return nil
	}
	c.mu.Lock()
	responses := c.openRequests[string(m.ID)]
	delete(c.openRequests, string(m.ID))
	c.mu.Unlock()
	if responses == nil {
		return c.conn.Send(m) // the server may have sent a legacy request all the same
	}
	responses <- m.Clone() // it has capacity for every response
	return nil
}

func (c *legacyToModernConn) Close() {
	c.cancel(core.ErrClosedByClient)
	c.conn.Close()
}
