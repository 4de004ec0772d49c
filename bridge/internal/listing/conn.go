package listing

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// conn is a legacy session. At its initialize it either joins a group, or gets a
// direct connection on which the client's own handshake runs.
type conn struct {
	server *server
	caller core.Caller
	client core.Client
	ctx    context.Context // ends at Close
	cancel context.CancelCauseFunc

	backend   atomic.Pointer[core.Conn]     // its own process, once that is ready for calls
	group     atomic.Pointer[group]         // nil before initialize, and on a direct connection
	callCount atomic.Int64                  // stops near 2
	joined    atomic.Pointer[chan struct{}] // set by initialize, and closed once group or backend is
	directMu  sync.Mutex                    // held while a direct connection opens

	// server.mu guards these.
	state session.State
	own   *ownUpstream
}

// ownUpstream is a process that a session owns.
type ownUpstream struct {
	*upstream
	configured chan struct{} // closed once it has the session's log level, or has failed
}

func (c *conn) Call(call core.Call) error {
	request, g := call.Request, c.loadGroup()
	if g != nil && c.callCount.Load() < 2 && !request.IsSetupOrList() {
		c.server.recordCall(g, c.callCount.Add(1))
	}
	if backend := c.backend.Load(); backend != nil {
		return (*backend).Call(call)
	}
	switch pool := c.server.pool; {
	case c.ctx.Err() != nil:
		return core.ErrClosed
	case g != nil:
		return c.callInGroup(g, call)
	case request.Is(core.MethodInitialize) && jsonrpc.IsObject(request.Params) && pool.AllowsSpares(c.caller.Env) && !pool.HasCrashed(c.caller):
		return c.joinGroup(call)
	}
	return c.callDirectly(call)
}

// loadGroup waits for an initialize in progress, since a client on HTTP+SSE may
// send more before it has the response.
func (c *conn) loadGroup() *group {
	if joined := c.joined.Load(); joined != nil && !wait.IsClosed(*joined) {
		<-*joined
	}
	return c.group.Load()
}

// callDirectly makes a call on a connection that has had no handshake of ours.
func (c *conn) callDirectly(call core.Call) error {
	if err := c.connectDirectly(); err != nil {
		return err
	}
	return (*c.backend.Load()).Call(call)
}

func (c *conn) connectDirectly() error {
	c.directMu.Lock()
	defer c.directMu.Unlock()
	if c.backend.Load() != nil {
		return nil
	}
	c.server.closeListingsIfExclusive(c.caller.Env)
	backend, err := c.server.next.Connect(c.ctx, c.caller, c.client)
	if err != nil {
		return err
	}
	c.backend.Store(&backend)
	if c.ctx.Err() != nil {
		backend.Close()
	}
	return nil
}

// joinGroup responds to initialize with the result of the group's listing child.
func (c *conn) joinGroup(call core.Call) error {
	s := c.server
	s.mu.Lock()
	g := s.findGroup(c.caller, call.Request)
	if g.needsClient {
		s.mu.Unlock()
		return c.callDirectly(call)
	}
	g.members[c] = struct{}{}
	u, result := s.ensureListing(g), g.result
	s.mu.Unlock()
	context.AfterFunc(c.ctx, func() { c.leaveGroup(g) }) // c.group is not set until initialize has succeeded
	if err := c.waitForProcess(u, call); err != nil {
		c.leaveGroup(g)
		return err
	}
	joined := make(chan struct{})
	c.joined.Store(&joined)
	err := core.Defer(c.ctx, call, func(ctx context.Context, call core.Call) (err error) {
		defer close(joined)
		if result == nil {
			err = u.waitFor(ctx, u.ready)
		}
		if result == nil && err == nil {
			result = u.result
		}
		s.mu.Lock()
		direct := g.needsClient || errors.Is(err, errListingClosed)
		if err == nil && !direct {
			c.state.Apply(call.Request)
			c.group.Store(g)
		} else {
			delete(g.members, c)
		}
		s.mu.Unlock()
		switch {
		case direct:
			return c.callDirectly(call)
		case err != nil:
			return err
		}
		return core.Respond(call, result)
	})
	if err != nil {
		close(joined)
	}
	return err
}

func (c *conn) leaveGroup(g *group) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	delete(g.members, c)
}

// waitForProcess waits until u has a process, or the call is cancelled. That is
// not deferred, so that the frontend gets [core.ErrBusy] while it can set a status.
func (c *conn) waitForProcess(u *upstream, call core.Call) error {
	ctx, cancel := call.Token.Context(c.ctx)
	defer cancel()
	err := u.waitFor(ctx, u.connected)
	if errors.Is(err, core.ErrCancelled) || errors.Is(err, errListingClosed) {
		return nil // the deferred work meets the same error
	}
	return err
}

// callInGroup serves a request of a session whose own process is not ready.
func (c *conn) callInGroup(g *group, call core.Call) error {
	s, request := c.server, call.Request
	allowsListing := s.pool.AllowsSpares(c.caller.Env)
	s.mu.Lock()
	switch {
	case c.own == nil && request.Is(core.MethodPing):
		s.mu.Unlock()
		return core.Respond(call, core.EmptyObject)
	case c.own == nil && request.Is(core.MethodSetLevel) && g.acceptsLevel(request):
		c.state.Apply(request)
		s.mu.Unlock()
		return core.Respond(call, core.EmptyObject)
	case c.own == nil && request.Is(core.MethodSetLevel) && g.result != nil && !g.supportsLogging():
		s.mu.Unlock()
		return core.Rejectf(call, jsonrpc.CodeMethodNotFound, "the server does not declare the logging capability")
	case c.own == nil && g.canList(request) && (allowsListing || g.listing != nil):
		u := s.ensureListing(g)
		s.mu.Unlock()
		if err := c.waitForProcess(u, call); err != nil {
			return err
		}
		return core.Defer(c.ctx, call, func(ctx context.Context, call core.Call) error { return c.list(ctx, u, call) })
	}
	own := c.ensureOwnUpstream()
	s.mu.Unlock()
	// This waits here, as for any start of a server: to defer would copy the request.
	ctx, cancel := call.Token.Context(c.ctx)
	defer cancel()
	return own.forward(ctx, call)
}

// list runs a list request on a listing child or, if that cannot give the
// session's result, on the session's own process. A list is safe to repeat.
func (c *conn) list(ctx context.Context, u *upstream, call core.Call) error {
	s := c.server
	err := u.waitFor(ctx, u.ready)
	if err != nil && !errors.Is(err, errListingClosed) {
		return err
	}
	s.mu.Lock()
	rootsRequestCount := u.rootsRequestCount
	usable := err == nil && u.owner.Load() == nil && u.group.canList(call.Request)
	if usable {
		u.listsInFlight++
	}
	s.mu.Unlock()
	if !usable {
		return c.Call(call)
	}
	response, err := core.RoundTrip(ctx, u.getConn(), u, call.Request)
	if errors.Is(err, core.ErrClosed) {
		u.close()
	}
	s.mu.Lock()
	u.listsInFlight--
	if ctx.Err() == nil && (u.rootsRequestCount != rootsRequestCount || err != nil && u.ctx.Err() != nil) {
		own := c.ensureOwnUpstream()
		s.mu.Unlock()
		return own.forward(ctx, call)
	}
	s.mu.Unlock()
	if err == nil {
		call.Sink.Deliver(response)
	}
	return err
}

// ensureOwnUpstream gives the session a process: the listing child if no other
// session's list is running on it and it has had no roots request. The caller holds server.mu.
func (c *conn) ensureOwnUpstream() *ownUpstream {
	if c.own != nil {
		return c.own
	}
	s, g := c.server, c.group.Load()
	delete(g.members, c)
	u := g.listing
	if u != nil && u.listsInFlight == 0 && u.rootsRequestCount == 0 {
		u.owner.Store(c)
		g.listing = nil
		g.claimCount++
		if g.claimCount > 1 || len(g.members) > 0 {
			go s.replaceListing(g)
		}
	} else {
		u = s.startUpstream(g, c.state.Initialize, c)
	}
	c.own = &ownUpstream{u, make(chan struct{})}
	go c.configure(c.own, c.state.Level)
	return c.own
}

// configure makes own ready for calls or, if it fails to start, returns the session to its group.
func (c *conn) configure(own *ownUpstream, levelParams []byte) {
	defer close(own.configured)
	if c.ctx.Err() != nil { // Close may have missed it
		own.disconnect(core.ErrClosedByClient)
	}
	<-own.ready
	if own.err != nil {
		c.server.mu.Lock()
		defer c.server.mu.Unlock()
		c.own = nil
		if c.ctx.Err() == nil {
			own.group.members[c] = struct{}{}
		}
		return
	}
	backend := own.getConn()
	if levelParams != nil {
		ctx, cancel := core.WithRequestTimeout(own.ctx)
		defer cancel()
		if _, err := core.DoForClient(ctx, backend, own, core.NewRequest(core.MethodSetLevel, levelParams)); err != nil && ctx.Err() == nil {
			c.server.options.Logger.Warn("the server rejected the session's log level", "error", err)
		}
	}
	c.backend.Store(&backend)
}

func (o *ownUpstream) forward(ctx context.Context, call core.Call) error {
	switch err := o.waitFor(ctx, o.configured); {
	case errors.Is(err, core.ErrCancelled):
		return core.Reject(call, err)
	case err != nil:
		return err
	}
	return o.getConn().Call(call)
}

func (c *conn) Send(m *core.Message) error {
	g := c.group.Load()
	if m.Kind != jsonrpc.Response { // which initialize may be waiting for
		g = c.loadGroup()
	}
	backend := c.backend.Load()
	switch {
	case g != nil && m.Is(core.MethodInitialized): // our handshake has sent it
		return nil
	case backend != nil:
		return (*backend).Send(m)
	case g == nil:
		return nil
	}
	c.server.mu.Lock()
	own := c.own
	// A later process asks for the roots anyway, and the other two name a message of a process.
	if m.Kind == jsonrpc.Notification && !m.Is(core.MethodRootsChanged) && !m.Is(core.MethodProgress) && !m.Is(core.MethodCancelled) {
		own = c.ensureOwnUpstream()
	}
	c.server.mu.Unlock()
	if own == nil {
		return nil
	}
	stage := own.configured
	if m.Kind == jsonrpc.Response { // the handshake may be waiting for it
		stage = own.connected
	}
	if err := own.waitFor(c.ctx, stage); err != nil {
		return err
	}
	return own.getConn().Send(m)
}

// shouldDeliver applies the session's log level to a listing child's
// notification. The caller holds server.mu.
func (c *conn) shouldDeliver(m *core.Message) bool {
	return !m.Is(core.MethodLog) || core.LogSeverity(jsonrpc.Get(m.Params, "level")) >= core.LogSeverity(c.state.LogLevel())
}

func (c *conn) Close() {
	c.cancel(core.ErrClosedByClient)
	c.server.mu.Lock()
	own := c.own
	if g := c.group.Load(); g != nil {
		delete(g.members, c)
	}
	c.server.mu.Unlock()
	if own != nil {
		own.disconnect(core.ErrClosedByClient)
	} else if backend := c.backend.Load(); backend != nil {
		(*backend).Close()
	}
}
