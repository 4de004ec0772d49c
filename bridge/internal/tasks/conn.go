package tasks

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// conn is a connection through a [Server].
type conn struct {
	server    *Server
	next      core.Conn
	client    core.Client
	identity  string
	era       core.Era
	ctx       context.Context // ends when the client closes the connection
	cancel    context.CancelCauseFunc
	closeOnce sync.Once
	// lacksTasks says that the session's revision is older than 2025-11-25.
	lacksTasks atomic.Bool

	mu            sync.Mutex
	refCount      int                         // the client until it closes, each running task, and each wait for one
	resultWaiters map[taskRef][]*resultWaiter // oldest first
}

func (c *conn) Call(call core.Call) error {
	if c.ctx.Err() != nil {
		return core.ErrClosed
	}
	if c.era == core.Legacy {
		return c.callLegacy(call)
	}
	return c.callModern(call)
}

func (c *conn) Send(m *core.Message) error {
	if c.era == core.Legacy && m.Kind == jsonrpc.Response {
		taskID, _ := splitInputRequestID(m.ID)
		if ref, ok := c.parseTaskID(taskID); ok {
			return c.server.sendCommand(c.ctx, ref, m.Raw)
		}
	}
	return c.next.Send(m)
}

// Close closes the next connection once the last task on it has ended.
func (c *conn) Close() {
	c.closeOnce.Do(func() {
		c.cancel(core.ErrClosed)
		c.release()
	})
}

func (c *conn) retain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A task that starts as the connection closes must not close it again.
	if c.refCount > 0 {
		c.refCount++
	}
}

func (c *conn) release() {
	c.mu.Lock()
	c.refCount--
	isLast := c.refCount == 0
	c.mu.Unlock()
	if isLast {
		c.next.Close()
	}
}

// forwardCall passes a call on, and its response through edit.
func (c *conn) forwardCall(call core.Call, edit func(response *core.Message) *core.Message) error {
	call.Sink = core.EditResponse(call.Sink, edit)
	return c.next.Call(call)
}

// setCapability returns a response to initialize or server/discover with a capability set.
func setCapability(response *core.Message, capability jsonrpc.Member) *core.Message {
	capabilities := jsonrpc.AppendObject(nil, jsonrpc.Get(response.Result, "capabilities"), capability)
	return new(core.Builder).With(response, jsonrpc.NewMember("capabilities", capabilities))
}
