package stdio2http

import (
	"errors"
	"slices"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// inputRequestTimeout is how long a client may be disconnected while a call waits
// for its response. Such a call would otherwise keep its child for ever.
const inputRequestTimeout = 30 * time.Minute

var errClientAbsent = errors.New("the client disconnected without responding to the server's input request")

func (s *session) recordInputRequest(c *call, request *core.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.inputRequests = append(c.inputRequests, string(request.ID))
	if jsonrpc.Get(request.Meta, core.MetaRelatedTask) == nil { // a task keeps its input requests until the client returns
		s.blockingInputRequests = append(s.blockingInputRequests, string(request.ID))
	}
}

func (s *session) removeInputRequest(id []byte) {
	if id == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	hasID := func(open string) bool { return open == string(id) }
	s.blockingInputRequests = slices.DeleteFunc(s.blockingInputRequests, hasID)
	for _, c := range s.calls {
		c.inputRequests = slices.DeleteFunc(c.inputRequests, hasID)
	}
}

// expireInputRequests cancels the calls with an open input request, if the
// client has been disconnected for timeout. An input request may have been sent on
// the stream of another call than the one that waits for it, so the next sweep
// responds to the remaining ones with an error.
func (s *session) expireInputRequests(timeout time.Duration) {
	var tokens []core.CancelToken
	s.mu.Lock()
	if s.refCount > 0 || time.Since(s.lastUsed) <= timeout {
		s.mu.Unlock()
		return
	}
	for _, c := range s.calls {
		if len(c.inputRequests) > 0 {
			c.clientAbsent.Store(true)
			tokens = append(tokens, c.token)
		}
	}
	var unattributed []string
	if len(tokens) == 0 {
		unattributed, s.blockingInputRequests = s.blockingInputRequests, nil
	}
	s.mu.Unlock()
	for _, id := range unattributed {
		_ = s.conn.Send(core.NewError(errClientAbsent).WithID([]byte(id))) // if it is closed, nothing waits
	}
	for _, token := range tokens {
		token.Cancel(errClientAbsent.Error())
	}
}

// cancelCalls is for a deleted session. Closing its connection would not stop
// work that outlives connections, as an agent's does.
func (s *session) cancelCalls() {
	var tokens []core.CancelToken
	s.mu.Lock()
	for _, c := range s.calls {
		if !c.isInitialize { // which MCP forbids cancelling
			tokens = append(tokens, c.token)
		}
	}
	s.mu.Unlock()
	for _, token := range tokens {
		token.Cancel("the session has ended")
	}
}
