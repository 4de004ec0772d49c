// Package reconnect is the layer whose connections outlive those of the server
// below it: it connects on demand, and restores a legacy session on a new connection.
package reconnect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Options configures [New]. The zero value is ready.
type Options struct {
	// Stateless says that the server keeps nothing for a session, so that the
	// client needs no warning after a reconnection.
	Stateless bool
	// Resend sends a call again, once, if it ends with [core.ErrNotRun]. It costs
	// a copy of each request.
	Resend bool
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// New returns a server that connects to next at the first call, and again at the
// first call after next has closed the connection.
func New(next core.Server, options Options) core.Server {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	return &server{next, options}
}

type server struct {
	next    core.Server
	options Options
}

func (s *server) Connect(_ context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	c := &conn{server: s, caller: caller, client: client, recorder: stateRecorder{client: client}}
	if err := c.recorder.restore(caller.Checkpoint); err != nil {
		return nil, err
	}
	c.caller.Checkpoint = nil
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.startSubscriptionWatch()
	return c, nil
}

type conn struct {
	*server
	caller   core.Caller
	client   core.Client
	recorder stateRecorder
	ctx      context.Context // ends at Close
	cancel   context.CancelCauseFunc

	connectMu      sync.Mutex
	upstream       atomic.Pointer[upstreamConn] // the latest, perhaps not ready yet or closed
	warningPending atomic.Bool
	watching       atomic.Bool
}

// upstreamConn is one connection to the server, and that connection's [core.Client].
type upstreamConn struct {
	owner         *conn
	conn          core.Conn
	ready, closed atomic.Bool
}

func (u *upstreamConn) isUsable() bool { return u != nil && u.ready.Load() && !u.closed.Load() }

func (u *upstreamConn) Deliver(m *core.Message) { u.owner.client.Deliver(m) }

func (*upstreamConn) Checkpoint([]byte) {}

func (u *upstreamConn) Waiting() bool { return u.owner.awaitsUpdates() }

func (u *upstreamConn) Closed(error) {
	u.closed.Store(true)
	u.owner.startSubscriptionWatch()
}

func (c *conn) awaitsUpdates() bool { return c.recorder.hasSubscriptions.Load() && c.client.Waiting() }

const watchInterval = time.Second / 2

// startSubscriptionWatch reconnects a session that has subscriptions as soon as
// its client listens, without waiting for a call.
func (c *conn) startSubscriptionWatch() {
	if !c.recorder.hasSubscriptions.Load() || !c.watching.CompareAndSwap(false, true) {
		return
	}
	go func() {
		for !c.upstream.Load().isUsable() {
			if wait.Sleep(c.ctx, watchInterval) != nil {
				return
			}
			if !c.awaitsUpdates() {
				continue
			}
			if _, err := c.ensureConnected(); err != nil {
				c.options.Logger.Debug("cannot reconnect a session with subscriptions yet", "error", err)
			}
		}
		c.watching.Store(false)
		if !c.upstream.Load().isUsable() {
			c.startSubscriptionWatch()
		}
	}()
}

// ensureConnected returns a connection that is ready for calls.
func (c *conn) ensureConnected() (*upstreamConn, error) {
	if u := c.upstream.Load(); u.isUsable() {
		return u, nil
	}
	c.connectMu.Lock()
	defer c.connectMu.Unlock()
	previous := c.upstream.Load()
	switch {
	case c.ctx.Err() != nil:
		return nil, core.ErrClosed
	case previous.isUsable():
		return previous, nil
	case previous != nil:
		previous.conn.Close()
	}
	u := &upstreamConn{owner: c}
	var err error
	u.conn, err = c.next.Connect(c.ctx, c.caller, u)
	if err != nil {
		return nil, err
	}
	c.upstream.Store(u) // before the replay, whose input requests need responses
	state := c.recorder.copyState()
	if state.Initialize != nil {
		err = state.Replay(c.ctx, u.conn, c.options.Logger)
	}
	if err := cmp.Or(err, context.Cause(c.ctx)); err != nil {
		u.conn.Close()
		return nil, fmt.Errorf("restore the session: %w", err)
	}
	c.warningPending.Store(state.Initialize != nil && !c.options.Stateless)
	u.ready.Store(true)
	return u, nil
}

var lostStateWarning = core.NewNotification(core.MethodLog, []byte(`{"level":"warning","logger":"agentbridge",`+
	`"data":"The server was restarted for this session. Its handshake, log level and subscriptions were restored; any other state that it held in memory is lost."}`))

func (c *conn) Call(call core.Call) error {
	if c.caller.Era == core.Legacy && session.IsStateChange(call.Request) {
		if err := c.recorder.checkLimits(call.Request); err != nil {
			return core.Reject(call, err)
		}
		call.Sink = c.recorder.wrapSink(call)
	}
	if !c.options.Resend {
		return c.forward(call)
	}
	retryable := &retryableCall{conn: c, call: call, request: core.Retain(call.Request)}
	retryable.call.Request, call.Sink = &retryable.request.Message, retryable
	err := c.forward(call)
	if err != nil {
		retryable.request.Release()
	}
	return err
}

func (c *conn) forward(call core.Call) error {
	for retried := false; ; retried = true {
		u, err := c.ensureConnected()
		if err != nil {
			return err
		}
		if c.warningPending.Load() && c.warningPending.Swap(false) {
			call.Sink.Deliver(lostStateWarning)
		}
		err = u.conn.Call(call)
		if retried || !errors.Is(err, core.ErrClosed) {
			return err
		}
		u.closed.Store(true) // the server never saw the call
	}
}

// retryableCall is the sink of a call that is sent again if it was not run.
type retryableCall struct {
	conn    *conn
	call    core.Call
	request *core.Retained // of call
}

func (r *retryableCall) Checkpoint(resume *core.Message) { r.call.Sink.Checkpoint(resume) }

func (r *retryableCall) Deliver(m *core.Message) {
	if !errors.Is(m.Cause, core.ErrNotRun) {
		if m.Kind == jsonrpc.Response {
			r.request.Release()
		}
		r.call.Sink.Deliver(m)
		return
	}
	go func() {
		defer r.request.Release()
		if err := r.conn.forward(r.call); err != nil {
			r.call.Sink.Deliver(core.NewError(err))
		}
	}()
}

// Send drops what is meant for a closed connection: a new one has no use for it.
func (c *conn) Send(m *core.Message) error {
	u := c.upstream.Load()
	if u == nil || m.Kind != jsonrpc.Response && !u.isUsable() {
		return nil
	}
	if err := u.conn.Send(m); !errors.Is(err, core.ErrClosed) {
		return err
	}
	return nil
}

func (c *conn) Close() {
	c.cancel(core.ErrClosedByClient)
	if u := c.upstream.Load(); u != nil {
		u.conn.Close()
	}
}
