package translate

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// identityPool serves all the modern connections of one identity. It detects
// which era the server speaks, and connects again when the server has gone.
type identityPool struct {
	*server
	caller   core.Caller
	refCount int             // server.poolsMu guards it
	ctx      context.Context // ends when refCount reaches zero
	cancel   context.CancelFunc

	connectMu sync.Mutex
	direct    atomic.Pointer[directConn] // set if the server is modern
	sessions  sessionTable               // used if it is legacy
	suspended sync.Map                   // *toLegacyCall by requestState
}

// poolConn is one reference to a pool.
type poolConn struct {
	*identityPool
	closed atomic.Bool
}

func (s *server) acquirePool(caller core.Caller) core.Conn {
	s.poolsMu.Lock()
	defer s.poolsMu.Unlock()
	p := s.pools[caller.Identity]
	if p == nil {
		p = &identityPool{server: s, caller: caller}
		p.ctx, p.cancel = context.WithCancel(context.Background())
		s.pools[caller.Identity] = p
	}
	p.refCount++
	return &poolConn{identityPool: p}
}

func (c *poolConn) Close() {
	if c.closed.Swap(true) {
		return
	}
	c.poolsMu.Lock()
	defer c.poolsMu.Unlock()
	c.refCount--
	if c.refCount == 0 {
		delete(c.pools, c.caller.Identity)
		c.cancel()
	}
}

func (c *poolConn) Call(call core.Call) error {
	if c.closed.Load() {
		return core.ErrClosed
	}
	err := c.routeCall(call)
	if errors.Is(err, core.ErrClosed) { // the server had gone, and never saw the call
		err = c.routeCall(call)
	}
	return err
}

func (c *poolConn) Send(m *core.Message) error {
	if d := c.direct.Load(); d != nil {
		return d.conn.Send(m)
	}
	return nil
}

// upstream is where a pool sends calls: a [directConn] or a [legacySession].
type upstream interface {
	forward(call core.Call) error
}

func (p *identityPool) routeCall(call core.Call) error {
	if isSuspendedState(call.Request.RequestState) && p.direct.Load() == nil {
		return p.resumeCall(call)
	}
	u := p.findUpstream(call.Request.Capabilities)
	if u == nil {
		var err error
		u, err = p.connectUpstream(call.Request.Capabilities)
		if err != nil {
			return err
		}
	}
	return u.forward(call)
}

// findUpstream returns the open connection for a client's capabilities, or nil.
func (p *identityPool) findUpstream(capabilities []byte) upstream {
	if d := p.direct.Load(); d != nil {
		return d
	}
	if s := p.sessions.find(capabilities); s != nil {
		return s
	}
	return nil
}

// directConn is a pool's connection to a modern server, and its [core.Client].
type directConn struct {
	pool          *identityPool
	conn          core.Conn
	stopAutoClose func() bool
	listenCount   atomic.Int64
}

func (p *identityPool) dialModern() (*directConn, error) {
	d := &directConn{pool: p}
	conn, err := p.next.Connect(p.ctx, p.caller, d)
	if err != nil {
		return nil, err
	}
	d.conn, d.stopAutoClose = conn, context.AfterFunc(p.ctx, conn.Close)
	return d, nil
}

func (d *directConn) close() {
	d.stopAutoClose()
	d.conn.Close()
}

func (d *directConn) forward(call core.Call) error {
	listens := call.Request.Is(core.MethodListen)
	if listens {
		d.listenCount.Add(1)
		call.Sink = core.ObserveResponse(call.Sink, func(*core.Message) { d.listenCount.Add(-1) })
	}
	if call.Request.Is(core.MethodDiscover) {
		call.Sink = core.EditResponse(call.Sink, offerAllVersions)
	}
	err := d.conn.Call(call)
	if err != nil && listens {
		d.listenCount.Add(-1)
	}
	if errors.Is(err, core.ErrClosed) {
		d.Closed(err)
	}
	return err
}

// offerAllVersions makes a server offer every revision that the bridge can serve.
func offerAllVersions(response *core.Message) *core.Message {
	if response.Result == nil {
		return response
	}
	return new(core.Builder).With(response, jsonrpc.NewMember("supportedVersions", []byte(core.SupportedVersions)))
}

func (d *directConn) Deliver(m *core.Message) {
	if m.Kind == jsonrpc.Request && d.pool.direct.Load() == d {
		core.Decline(d.conn, m, "under "+core.Version20260728+" a server asks through input_required results")
		return
	}
	d.pool.options.Stats.Drops.Add(1)
}

func (*directConn) Checkpoint([]byte) {}

func (d *directConn) Waiting() bool { return d.listenCount.Load() > 0 }

func (d *directConn) Closed(error) {
	if d.pool.direct.CompareAndSwap(d, nil) { // else its probe or its first call fails
		d.close()
	}
}
