package translate

import (
	"bytes"
	"context"
	"crypto/rand"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// suspension is the state of a [toLegacyCall] whose server has sent an input
// request. The call's lock guards it.
//
// The client's requestState is only a random key to it. So it reveals nothing,
// cannot be altered, works once, and means nothing in another identity's pool.
type suspension struct {
	openRequests  []*core.Message
	notifications []*core.Message // those that came while the call was suspended
	bufferedBytes int
	response      *core.Message // if it came while the call was suspended
	roundCount    int

	// These are set for each round.
	state      string // empty once it is used or expired
	expiry     *time.Timer
	closeInput context.CancelFunc // ends [core.Annotations.InputClosed]
}

const (
	// statePrefix is in stored A2A tasks, and must not change.
	statePrefix = "parked:"
	// maxBufferedBytes bounds suspension.notifications, of which the oldest are dropped.
	maxBufferedBytes = 1 << 20
)

var digestSeed = maphash.MakeSeed()

// computeDigest identifies what a request asks for, whatever the order of its arguments.
func computeDigest(request *core.Message) uint64 {
	digest := maphash.Bytes(digestSeed, request.Method) ^ maphash.Bytes(digestSeed, jsonrpc.Text(request.Name))<<1
	for key, value := range jsonrpc.Members(request.Arguments) {
		digest += maphash.Bytes(digestSeed, jsonrpc.Text(key)) * (maphash.Bytes(digestSeed, value) | 1)
	}
	return digest
}

func (s *suspension) bufferNotification(m *core.Message) {
	s.notifications, s.bufferedBytes = append(s.notifications, m.Clone()), s.bufferedBytes+len(m.Raw)
	for s.bufferedBytes > maxBufferedBytes && len(s.notifications) > 1 {
		s.bufferedBytes -= len(s.notifications[0].Raw)
		s.notifications[0], s.notifications = nil, s.notifications[1:]
	}
}

// addInputRequest ends the client's request, if one is open, with input_required.
func (c *toLegacyCall) addInputRequest(request *core.Message) {
	c.mu.Lock()
	if c.suspension == nil {
		c.suspension = new(suspension)
	}
	c.suspension.openRequests = append(c.suspension.openRequests, request.Clone())
	c.flushAndUnlock()
}

func (c *toLegacyCall) withdrawInputRequest(id []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.suspension; s != nil {
		s.openRequests = slices.DeleteFunc(s.openRequests, func(request *core.Message) bool { return bytes.Equal(request.ID, id) })
		if c.sink == nil && len(s.openRequests) == 0 {
			s.closeInput()
		}
	}
}

// setResponse keeps the server's response for the client's retry, or delivers it to an open one.
func (c *toLegacyCall) setResponse(response *core.Message) {
	c.mu.Lock()
	c.suspension.response = response // with a sink, it is delivered before this returns
	if c.sink == nil {
		c.suspension.response = response.Clone()
		if response.Cancelled() {
			c.revokeStateLocked()
		}
		c.suspension.closeInput()
	}
	c.flushAndUnlock()
}

// flushAndUnlock ends the client's open request if there is a response or an
// input request for it.
func (c *toLegacyCall) flushAndUnlock() {
	s, sink := c.suspension, c.sink
	if sink == nil || s.response == nil && len(s.openRequests) == 0 {
		c.mu.Unlock()
		return
	}
	c.sink = nil
	switch response := s.response; {
	case response != nil:
		c.mu.Unlock()
		c.deliverResponse(sink, response)
	case s.roundCount >= maxInputRounds:
		c.mu.Unlock()
		c.token.Cancel(errTooManyRounds.Message)
		sink.Deliver(core.NewError(errTooManyRounds))
	default:
		result := c.suspendLocked()
		c.mu.Unlock()
		sink.Deliver(result)
	}
}

// suspendLocked registers the call under a new requestState, and returns its input_required result.
func (c *toLegacyCall) suspendLocked() *core.Message {
	s, pool := c.suspension, c.session.pool
	state := statePrefix + rand.Text() + ":" + pool.options.Node
	s.state = state
	s.roundCount++
	s.expiry = time.AfterFunc(pool.options.InputTimeout, func() { c.expireState(state) })
	pool.suspended.Store(state, c)
	required := inputrequest.Result{State: jsonrpc.String(state)}
	for _, request := range s.openRequests {
		required.Requests = append(required.Requests, buildModernRequest(string(jsonrpc.Text(request.ID)), string(request.Method), request.Params))
	}
	result := core.NewResult(required.Encode())
	result.InputClosed, s.closeInput = context.WithCancel(context.Background())
	return result
}

func (c *toLegacyCall) expireState(state string) {
	c.mu.Lock()
	expired := c.suspension.state == state
	if expired {
		c.revokeStateLocked()
	}
	c.mu.Unlock()
	if expired {
		c.token.Cancel("the client did not respond to the input request in time")
	}
}

func (c *toLegacyCall) revokeStateLocked() {
	s := c.suspension
	s.expiry.Stop()
	c.session.pool.suspended.Delete(s.state)
	s.state = ""
}

// isSuspendedState reports whether a requestState has the form of ours.
func isSuspendedState(state []byte) bool { return bytes.HasPrefix(state, []byte(`"`+statePrefix)) }

// resumeCall serves the retry of a suspended call.
func (p *identityPool) resumeCall(retry core.Call) error {
	request := retry.Request
	state := string(jsonrpc.Text(request.RequestState))
	if parts := strings.SplitN(state, ":", 3); len(parts) == 3 && p.options.Node != "" && parts[2] != p.options.Node {
		return &eventstore.NotOwnerError{Node: parts[2]}
	}
	if request.InputResponses != nil && !jsonrpc.IsObject(request.InputResponses) {
		return core.Rejectf(retry, jsonrpc.CodeInvalidParams, "inputResponses must be an object")
	}
	value, _ := p.suspended.Load(state)
	if c, ok := value.(*toLegacyCall); !ok || c.digest != computeDigest(request) || !c.resume(retry, state) {
		return core.Reject(retry, core.ErrUnknownRequestState)
	}
	return nil
}

// resume reports false if the state has been used meanwhile.
func (c *toLegacyCall) resume(retry core.Call, state string) bool {
	c.mu.Lock()
	s := c.suspension
	if s.state != state {
		c.mu.Unlock()
		return false
	}
	c.revokeStateLocked()
	c.sink, c.minSeverity = retry.Sink, core.LogSeverity(retry.Request.LogLevel)
	for _, m := range s.notifications {
		if c.minSeverity > 0 || !m.Is(core.MethodLog) {
			c.sink.Deliver(m) // under the lock, so that no later one overtakes it
		}
	}
	s.notifications, s.bufferedBytes = nil, 0
	var responses []*core.Message
	s.openRequests = slices.DeleteFunc(s.openRequests, func(request *core.Message) bool {
		result := jsonrpc.Get(retry.Request.InputResponses, string(jsonrpc.Text(request.ID)))
		if jsonrpc.IsObject(result) {
			responses = append(responses, core.NewResult(result).WithID(request.ID))
		}
		return jsonrpc.IsObject(result)
	})
	retry.Token.PropagateTo(c.token)
	c.flushAndUnlock() // the requests that are still open go out again
	for _, m := range responses {
		_ = c.session.conn.Send(m) // if the server has gone, the call has its error
	}
	return true
}
