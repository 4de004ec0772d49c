package translate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// legacyConn serves a legacy session. It tries the server in that era, and
// switches to translation if initialize is rejected.
type legacyConn struct {
	server *server
	caller core.Caller
	client core.Client
	relay  *relayClient    // nil if it translates from the start
	ctx    context.Context // ends at Close
	cancel context.CancelCauseFunc
	conn   atomic.Pointer[core.Conn]
	// eraDecided is set by initialize, and closed when conn is final.
	eraDecided atomic.Pointer[chan struct{}]
}

func (s *server) connectLegacy(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	c := &legacyConn{server: s, caller: caller, client: client}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	if s.modernOnly.Load() {
		return c, c.connectModern(ctx)
	}
	c.relay = &relayClient{Client: client}
	conn, err := s.next.Connect(ctx, caller, c.relay)
	if err != nil {
		return nil, err
	}
	c.conn.Store(&conn)
	return c, nil
}

// relayClient can defer reporting the end of a connection that may yet be replaced.
type relayClient struct {
	core.Client
	mu         sync.Mutex
	deferClose bool
	closeCause error
}

func (r *relayClient) Closed(cause error) {
	r.mu.Lock()
	deferred := r.deferClose
	r.closeCause = cause
	r.mu.Unlock()
	if !deferred {
		r.Client.Closed(cause)
	}
}

func (r *relayClient) setDeferClose(deferClose bool) {
	r.mu.Lock()
	cause := r.closeCause
	r.deferClose = deferClose
	r.mu.Unlock()
	if !deferClose && cause != nil {
		r.Client.Closed(cause)
	}
}

func (c *legacyConn) currentConn() core.Conn { return *c.conn.Load() }

// waitForEra returns the connection for what follows initialize.
func (c *legacyConn) waitForEra() core.Conn {
	if decided := c.eraDecided.Load(); decided != nil {
		<-*decided
	}
	return c.currentConn()
}

func (c *legacyConn) Call(call core.Call) error {
	if c.relay == nil || !call.Request.Is(core.MethodInitialize) || c.eraDecided.Load() != nil {
		return c.waitForEra().Call(call)
	}
	decided := make(chan struct{})
	c.eraDecided.Store(&decided)
	initialize := func(ctx context.Context, call core.Call) error {
		defer close(decided)
		return c.initialize(ctx, call)
	}
	if c.caller.Shared { // that handshake asks this client for nothing, and reports a full pool as an error of Call
		return initialize(c.ctx, call)
	}
	err := core.Defer(c.ctx, call, initialize)
	if err != nil {
		close(decided)
	}
	return err
}

func (c *legacyConn) initialize(ctx context.Context, call core.Call) error {
	c.relay.setDeferClose(true)
	result, err := core.DoForClient(ctx, c.currentConn(), c.client, call.Request)
	if err == nil {
		c.relay.setDeferClose(false)
		return core.Respond(call, result)
	}
	c.currentConn().Close() // a process serves one era
	if ctx.Err() == nil && !errors.Is(err, core.ErrBusy) && c.connectModern(ctx) == nil {
		return c.currentConn().Call(call)
	}
	c.client.Closed(err)
	return err
}

func (c *legacyConn) connectModern(ctx context.Context) error {
	translating, err := connectLegacyToModern(ctx, c.server, c.caller, c.client)
	c.server.modernOnly.Store(err == nil && !translating.discovery.offersLegacy)
	if err != nil {
		return fmt.Errorf("%s: %w", core.MethodDiscover, err)
	}
	c.conn.Store(new(core.Conn(translating)))
	if c.ctx.Err() != nil {
		translating.Close()
	}
	return nil
}

func (c *legacyConn) Send(m *core.Message) error {
	if m.Kind == jsonrpc.Response { // initialize may be waiting for it
		return c.currentConn().Send(m)
	}
	return c.waitForEra().Send(m)
}

func (c *legacyConn) Close() {
	c.cancel(core.ErrClosedByClient)
	c.currentConn().Close()
}
