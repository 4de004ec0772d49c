package share

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The sender of an input request is one of the calls that were running when it
// arrived: its candidates. It is delivered once they are all one client's. Until
// then it is held, and a candidate that succeeds without a response to it drops
// out. If that does not decide it, the request is declined and never guessed.

// heldRequest is an input request whose candidates belong to several clients.
type heldRequest struct {
	request    *core.Message
	arrivedAt  time.Time
	candidates []*sharedCall // oldest first; empty once the sender cannot be found
}

// openRequest is an input request that has been delivered to a call.
type openRequest struct {
	call       *sharedCall
	blocksCall bool // the call is certainly its sender
}

const (
	// maxHoldTime leaves a user most of the 60 s that servers commonly wait.
	maxHoldTime = 20 * time.Second
	// maxHeldRequests bounds memory, as each request lists its candidates.
	maxHeldRequests = 256

	ambiguousReason = "several clients share this server, and the request matches no single in-flight call; try again"
)

// routeInputMessage deals with an input request, or with the notification that
// withdraws one. It reports false for any other message.
func (s *scheduler) routeInputMessage(m *core.Message) bool {
	switch {
	case m.Kind == jsonrpc.Request:
		s.routeRequest(m)
	case m.Is(core.MethodCancelled):
		s.withdrawRequest(m)
	default:
		return false
	}
	return true
}

func (s *scheduler) routeRequest(request *core.Message) {
	s.mu.Lock()
	now := time.Now()
	candidates := s.findCandidatesLocked(now)
	var recipient *sharedCall
	switch {
	case belongToOneClient(candidates):
		recipient = s.openRequestLocked(request, candidates, now)
	case len(candidates) == 0, request.Is(core.MethodListRoots), len(s.heldRequests) >= maxHeldRequests:
		// A server may ask for roots on its own, and serve nothing until it has a response.
		s.declineRequestLocked(request, candidates)
	case slices.ContainsFunc(candidates, func(c *sharedCall) bool { return c.cancelled }):
		s.declineRequestLocked(request, candidates) // nothing can rule that one out
	default:
		s.heldRequests = append(s.heldRequests, &heldRequest{request.Clone(), now, candidates})
		s.scheduleLocked()
	}
	s.mu.Unlock()
	if recipient != nil {
		s.deliverRequest(recipient, request)
	}
}

// findCandidatesLocked returns the running calls or, if none is, the blocked ones.
func (s *scheduler) findCandidatesLocked(now time.Time) []*sharedCall {
	candidates := slices.SortedFunc(maps.Values(s.inFlight), func(a, b *sharedCall) int { return cmp.Compare(a.id, b.id) })
	isBlocked := func(c *sharedCall) bool { return !s.isRunningLocked(c, now) }
	if slices.ContainsFunc(candidates, func(c *sharedCall) bool { return !isBlocked(c) }) {
		candidates = slices.DeleteFunc(candidates, isBlocked)
	}
	for _, c := range candidates {
		c.wasCandidate = true
	}
	return candidates
}

func belongToOneClient(calls []*sharedCall) bool {
	return len(calls) > 0 && !slices.ContainsFunc(calls, func(c *sharedCall) bool { return !c.hasSameClient(calls[0]) })
}

// openRequestLocked records a request of one client's candidates, and returns the call to carry it.
func (s *scheduler) openRequestLocked(request *core.Message, candidates []*sharedCall, now time.Time) *sharedCall {
	c := candidates[len(candidates)-1]
	blocksCall := len(candidates) == 1 && !request.Is(core.MethodListRoots)
	s.openRequests[string(request.ID)] = openRequest{c, blocksCall}
	if !blocksCall {
		s.markUncertainLocked(candidates)
		return c
	}
	s.raiseKindLocked(c, interactive)
	if !s.isRunningLocked(c, now) {
		s.raiseKindLocked(c, nonBlocking)
	}
	if c.delayOthersUntil.IsZero() {
		s.guarded = append(s.guarded, c)
	}
	c.blockingCount++
	c.exclusive, c.lastRequestAt, c.delayOthersUntil = true, now, now.Add(burstTime)
	return c
}

// closeRequestLocked returns the call that carried a request, or nil if it is not open.
func (s *scheduler) closeRequestLocked(id []byte, now time.Time) *sharedCall {
	open := s.openRequests[string(id)]
	delete(s.openRequests, string(id))
	if open.blocksCall {
		open.call.blockingCount--
		open.call.delayOthersUntil = now.Add(guardTime)
	}
	return open.call
}

func (s *scheduler) deliverRequest(c *sharedCall, request *core.Message) {
	if !c.deliverToSink(request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.closeRequestLocked(request.ID, time.Now())
		s.group.declineRequest(request, "its call has ended")
	}
}

func (s *scheduler) declineRequestLocked(request *core.Message, candidates []*sharedCall) {
	s.markUncertainLocked(candidates)
	s.group.declineRequest(request, ambiguousReason)
}

func (s *scheduler) markUncertainLocked(candidates []*sharedCall) {
	for _, c := range candidates {
		s.raiseKindLocked(c, maybeInteractive)
	}
}

func (s *scheduler) withdrawRequest(notification *core.Message) {
	s.mu.Lock()
	s.heldRequests = slices.DeleteFunc(s.heldRequests, func(held *heldRequest) bool { return bytes.Equal(held.request.ID, notification.RequestID) })
	c := s.closeRequestLocked(notification.RequestID, time.Now())
	s.mu.Unlock()
	if c != nil {
		c.deliverToSink(notification)
	}
}

// removeCandidateLocked updates the input requests for a call that has ended.
func (s *scheduler) removeCandidateLocked(c *sharedCall, response *core.Message) {
	for id, open := range s.openRequests {
		if open.call != c {
			continue
		}
		s.closeRequestLocked([]byte(id), time.Now())
		if open.blocksCall && response.Cancelled() {
			go s.group.conn.Send(core.NewError(core.ErrCancelled).WithID([]byte(id))) //nolint:errcheck // if the connection is closed, nothing waits
		}
	}
	// A call that failed, or whose tool is interactive, may have stopped waiting for its own request.
	maySend := response.Error != nil || jsonrpc.IsTrue(response.Get(response.Result, "isError")) || s.getKindLocked(c) >= interactive
	for _, held := range s.heldRequests {
		switch i := slices.Index(held.candidates, c); {
		case i < 0:
		case maySend:
			s.markUncertainLocked(held.candidates)
			held.candidates = nil
		default:
			held.candidates = slices.Delete(held.candidates, i, i+1)
		}
	}
	s.resolveHeldRequestsLocked(time.Now())
}

func (s *scheduler) resolveHeldRequestsLocked(now time.Time) {
	heldCount := len(s.heldRequests)
	s.heldRequests = slices.DeleteFunc(s.heldRequests, func(held *heldRequest) bool {
		switch {
		case belongToOneClient(held.candidates):
			go s.deliverRequest(s.openRequestLocked(held.request, held.candidates, now), held.request)
		case len(held.candidates) <= heldCount || now.Sub(held.arrivedAt) >= maxHoldTime:
			// With a request for each candidate, none of them is going to end.
			s.declineRequestLocked(held.request, held.candidates)
		default:
			return false
		}
		return true
	})
}
