package roots

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// awaitTimeout bounds each wait, since a client may have no stream to get the request on.
	awaitTimeout = 2 * time.Second
	// applyDelay lets the server apply its roots, which MCP gives no way to observe.
	applyDelay = 50 * time.Millisecond
)

// Await returns a server that holds the calls that follow a legacy handshake, if next
// then asks for roots, until it has them. They would otherwise run against its default directories.
func Await(next core.Server) core.Server { return awaitServer{next} }

type awaitServer struct{ next core.Server }

func (s awaitServer) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	c := &awaitConn{ready: make(chan struct{}), responded: make(chan struct{})}
	c.client = awaitClient{client, c}
	var err error
	c.Conn, err = s.next.Connect(ctx, caller, c.client)
	if err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

type awaitConn struct {
	core.Conn
	client core.Client
	ctx    context.Context // ends with Close
	cancel context.CancelFunc

	declaresRoots atomic.Bool
	isHolding     atomic.Bool
	awaitOnce     sync.Once
	ready         chan struct{} // closed when the held calls may start

	requestID   atomic.Pointer[string] // of the server's first roots/list
	respondOnce sync.Once
	responded   chan struct{}
}

func (c *awaitConn) Call(call core.Call) error {
	if call.Request.Is(core.MethodInitialize) {
		c.declaresRoots.Store(jsonrpc.Get(call.Request.Params, "capabilities", "roots") != nil)
	}
	if !c.isHolding.Load() {
		return c.Conn.Call(call)
	}
	return core.Defer(c.ctx, call, func(ctx context.Context, call core.Call) error {
		select {
		case <-c.ready:
			return c.Conn.Call(call)
		case <-ctx.Done():
			return core.ErrClosed
		}
	})
}

func (c *awaitConn) Send(m *core.Message) error {
	err := c.Conn.Send(m)
	switch id := c.requestID.Load(); {
	case m.Is(core.MethodInitialized) && c.declaresRoots.Load():
		c.awaitOnce.Do(func() {
			c.isHolding.Store(true)
			go c.awaitRoots()
		})
	case m.Kind == jsonrpc.Response && id != nil && *id == string(m.ID):
		c.respondOnce.Do(func() { close(c.responded) })
	}
	return err
}

func (c *awaitConn) Close() {
	c.cancel()
	c.Conn.Close()
}

func (c *awaitConn) awaitRoots() {
	defer close(c.ready)
	defer c.isHolding.Store(false)
	c.waitForPing()
	if c.requestID.Load() == nil {
		return
	}
	select {
	case <-c.responded:
		c.waitForPing()
		_ = wait.Sleep(c.ctx, applyDelay)
		c.waitForPing()
	case <-time.After(awaitTimeout):
	case <-c.ctx.Done():
	}
}

// waitForPing returns once the server has read all that it was sent, and sent
// what that caused at once.
func (c *awaitConn) waitForPing() {
	ctx, cancel := context.WithTimeout(c.ctx, awaitTimeout)
	defer cancel()
	_, _ = core.DoForClient(ctx, c.Conn, c.client, core.NewRequest(core.MethodPing, nil)) // an error response will do
}

type awaitClient struct {
	core.Client
	conn *awaitConn
}

func (c awaitClient) Deliver(m *core.Message) {
	if m.Kind == jsonrpc.Request && m.Is(core.MethodListRoots) {
		c.conn.requestID.CompareAndSwap(nil, new(string(m.ID)))
	}
	c.Client.Deliver(m)
}
