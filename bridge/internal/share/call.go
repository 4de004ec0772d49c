package share

import (
	"bytes"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// sharedCall is a call on a shared server, and the sink for it there.
type sharedCall struct {
	scheduler *scheduler
	member    *member
	id        core.CallID
	session   string
	token     core.CancelToken
	// tool is the name of the tool or prompt, or else the method. It is empty for
	// a list request, which is never delayed: any other call may be waiting for it.
	tool []byte

	deliverMu sync.Mutex // an input request for this call may arrive on another
	sink      core.Sink  // nil after the response

	// The scheduler's lock guards the rest.
	startedAt time.Time
	// exclusive is set if the call may send an input request, and so runs beside
	// no such call of another client.
	exclusive bool
	// delayOthersUntil is when other clients' calls stop waiting for its next input request.
	delayOthersUntil time.Time
	// blockingCount is the number of open input requests that are certainly its own.
	blockingCount int
	lastRequestAt time.Time
	cancelled     bool // it has ended so, and is in its grace period
	// wasCandidate is set once it has been in flight at an input request. It may
	// then be referenced after its end, and is not released to the pool.
	wasCandidate bool
}

var callPool = sync.Pool{New: func() any { return new(sharedCall) }}

func acquireCall(s *scheduler, m *member, call core.Call) *sharedCall {
	c := callPool.Get().(*sharedCall)
	*c = sharedCall{
		scheduler: s, member: m, id: call.ID, session: call.Session, sink: call.Sink,
		token: c.token.Renew(), tool: append(c.tool[:0], getToolName(call.Request)...),
	}
	call.Token.PropagateTo(c.token)
	return c
}

func releaseCall(c *sharedCall) {
	c.scheduler, c.member, c.sink = nil, nil, nil
	callPool.Put(c)
}

func getToolName(request *core.Message) []byte {
	switch {
	case request.Is(core.MethodCallTool), request.Is(core.MethodGetPrompt):
		return request.Name
	case bytes.HasSuffix(request.Method, []byte("/list")):
		return nil
	}
	return request.Method
}

func (c *sharedCall) buildUpstreamCall(request *core.Message) core.Call {
	return core.Call{ID: c.id, Session: c.session, Request: request, Sink: c, Token: c.token}
}

// hasSameClient reports whether a message for one call may go to the other.
// Each call without a session is a client of its own.
func (c *sharedCall) hasSameClient(other *sharedCall) bool {
	return c == other || c.session != "" && c.session == other.session
}

func (c *sharedCall) Checkpoint(resume *core.Message) {
	c.deliverMu.Lock()
	defer c.deliverMu.Unlock()
	c.sink.Checkpoint(resume)
}

// Deliver does not trust that an input request or a log message belongs to the
// call on which it came: a proxy puts its child's messages on any stream.
func (c *sharedCall) Deliver(m *core.Message) {
	s := c.scheduler
	switch {
	case m.Kind == jsonrpc.Response:
		reusable := s.finishCall(c, m)
		c.deliverToSink(m)
		if reusable {
			releaseCall(c)
		}
	case s.routeInputMessage(m):
	case !m.Is(core.MethodLog):
		c.deliverToSink(m)
	case !s.isOnlyClient(c):
		s.group.server.options.Stats.Drops.Add(1)
	case c.member.acceptsLog(m):
		c.deliverToSink(m)
	}
}

// deliverToSink reports false if the call has had its response.
func (c *sharedCall) deliverToSink(m *core.Message) bool {
	c.deliverMu.Lock()
	defer c.deliverMu.Unlock()
	sink := c.sink
	if sink == nil {
		return false
	}
	if m.Kind == jsonrpc.Response {
		c.sink = nil
	}
	sink.Deliver(m)
	return true
}
