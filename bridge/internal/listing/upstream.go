package listing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// pingTimeout bounds the wait for a server that does not respond to a ping.
const pingTimeout = 2 * time.Second

// upstream is one process with the bridge's own handshake, and its [core.Client]
// and [core.Session]. It is a listing child for as long as it has no owner.
type upstream struct {
	server *server
	group  *group
	owner  atomic.Pointer[conn] // set once, under server.mu
	conn   atomic.Pointer[core.Conn]
	ctx    context.Context // ends when it is closed, by either side
	cancel context.CancelCauseFunc

	connected  chan struct{} // closed once connectErr is set
	connectErr error
	ready      chan struct{} // closed once the handshake has ended, and result and err are set
	result     []byte
	err        error

	// server.mu guards these.
	listsInFlight     int
	rootsRequestCount int // those that got no roots, so that no session can own it
}

// startUpstream opens a process in the background. The caller holds s.mu.
func (s *server) startUpstream(g *group, params []byte, owner *conn) *upstream {
	u := &upstream{server: s, group: g, connected: make(chan struct{}), ready: make(chan struct{})}
	u.ctx, u.cancel = context.WithCancelCause(context.Background())
	u.owner.Store(owner)
	go u.open(params)
	return u
}

func (u *upstream) open(params []byte) {
	s, g := u.server, u.group
	defer close(u.ready)
	if u.owner.Load() != nil {
		s.closeListingsIfExclusive(g.caller.Env)
	}
	u.connectErr = u.connect()
	close(u.connected)
	u.err = u.connectErr
	if u.err == nil {
		u.err = u.initialize(params)
	}
	// The server may allow only one copy, before a spare has shown that.
	mayHoldLock := func(other *group) bool { return other.listing != u && (other == g || len(other.members) == 0) }
	if u.err != nil && u.connectErr == nil && u.ctx.Err() == nil && s.closeListings(mayHoldLock) {
		u.getConn().Close()
		u.err = u.connect()
		if u.err == nil {
			u.err = u.initialize(params)
		}
	}
	if u.err != nil {
		u.close()
	}
	if u.connectErr == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		g.result = u.result
	}
}

func (u *upstream) connect() error {
	caller := u.group.caller
	caller.Session = u
	conn, err := u.server.next.Connect(u.ctx, caller, u)
	if err != nil {
		return err
	}
	u.conn.Store(&conn)
	if u.ctx.Err() != nil {
		conn.Close()
	}
	return nil
}

func (u *upstream) getConn() core.Conn { return *u.conn.Load() }

func (u *upstream) initialize(params []byte) error {
	ctx, cancel := core.WithRequestTimeout(u.ctx)
	defer cancel()
	conn := u.getConn()
	result, err := core.DoForClient(ctx, conn, u, core.NewRequest(core.MethodInitialize, params))
	if err != nil {
		return err
	}
	if err := conn.Send(core.NewNotification(core.MethodInitialized, nil)); err != nil {
		return err
	}
	u.result = result
	if jsonrpc.Get(params, "capabilities", "roots") != nil {
		u.waitForPing() // so that a roots request that follows the handshake is not taken for a list's
	}
	return nil
}

// waitForPing returns once the server has read all that it was sent, and sent
// what that caused at once.
func (u *upstream) waitForPing() {
	ctx, cancel := context.WithTimeout(u.ctx, pingTimeout)
	defer cancel()
	_, _ = core.DoForClient(ctx, u.getConn(), u, core.NewRequest(core.MethodPing, nil)) // an error response will do
}

// waitFor waits for u.connected or u.ready, and returns the error of that stage.
func (u *upstream) waitFor(ctx context.Context, stage chan struct{}) error {
	select {
	case <-stage:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if stage == u.connected {
		return u.connectErr
	}
	return u.err
}

var errListingClosed = errors.New("the listing child was stopped")

// close ends the connection, and makes its group start another listing child when it needs one.
func (u *upstream) close() {
	u.server.mu.Lock()
	if u.group.listing == u {
		u.group.listing = nil
	}
	u.server.mu.Unlock()
	u.disconnect(errListingClosed)
}

// disconnect closes the connection before it returns, so that the pool knows
// that the process is stopping when the next connection arrives.
func (u *upstream) disconnect(cause error) {
	u.cancel(cause)
	if conn := u.conn.Load(); conn != nil {
		(*conn).Close()
	}
}

// Deliver implements [core.Client].
func (u *upstream) Deliver(m *core.Message) {
	s, g := u.server, u.group
	if owner := u.owner.Load(); owner != nil {
		owner.client.Deliver(m)
		return
	}
	s.mu.Lock()
	if u.owner.Load() != nil {
		s.mu.Unlock()
		u.Deliver(m)
		return
	}
	members := slices.Collect(maps.Keys(g.members))
	switch {
	case m.Kind == jsonrpc.Notification:
		members = slices.DeleteFunc(members, func(c *conn) bool { return !c.shouldDeliver(m) })
		s.mu.Unlock()
		for _, c := range members {
			c.client.Deliver(m)
		}
	case m.Is(core.MethodListRoots):
		u.rootsRequestCount++
		g.requestsRoots = true
		s.mu.Unlock()
		response := core.NewResult([]byte(`{"roots":[]}`)).WithID(m.ID)
		go func() {
			if u.waitFor(u.ctx, u.connected) == nil {
				_ = u.getConn().Send(response) // if it is closed, nothing waits
			}
		}()
	default:
		g.needsClient = true
		if g.listing == u {
			g.listing = nil
		}
		for _, c := range members {
			if c.state.Initialize != nil {
				c.ensureOwnUpstream()
			}
		}
		s.mu.Unlock()
		u.disconnect(fmt.Errorf("%w: it sent %s", errListingClosed, m.Method))
	}
}

// Checkpoint implements [core.Client].
func (u *upstream) Checkpoint(state []byte) {
	if owner := u.owner.Load(); owner != nil {
		owner.client.Checkpoint(state)
	}
}

// Waiting implements [core.Client].
func (u *upstream) Waiting() bool {
	owner := u.owner.Load()
	return owner != nil && owner.client.Waiting()
}

// Closed implements [core.Client]. The sessions of a listing child lose nothing,
// and are not told. During the handshake, open handles the failure.
func (u *upstream) Closed(cause error) {
	if !wait.IsClosed(u.ready) {
		return
	}
	u.server.mu.Lock()
	owner := u.owner.Load()
	if u.group.listing == u {
		u.group.listing = nil
	}
	u.server.mu.Unlock()
	if owner != nil {
		owner.client.Closed(cause)
	} else {
		u.close()
	}
}

// ID implements [core.Session].
func (u *upstream) ID() string {
	if owner := u.owner.Load(); owner != nil && owner.caller.Session != nil {
		return owner.caller.Session.ID()
	}
	return ""
}

// IsDisposable implements [core.Session].
func (u *upstream) IsDisposable() bool {
	owner := u.owner.Load()
	return owner == nil || owner.caller.Session != nil && owner.caller.Session.IsDisposable()
}
