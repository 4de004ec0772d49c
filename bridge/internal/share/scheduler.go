package share

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// scheduler orders the calls of a shared legacy server so that its input
// requests, which name no call, can be routed; see routing.go. A call that is
// blocked on its own input request counts as not running, so any number of
// requests can be open at once. The rules are:
//
//   - A call of a tool that is known to send input requests is exclusive. It
//     starts once the other clients' calls that it found running have ended, and
//     no exclusive call of another client is running.
//   - A response to an input request unblocks its call, so it too waits for an
//     exclusive call of another client, for at most maxResponseDelay.
//   - Other calls wait for at most guardTime, while an exclusive call or the
//     first call of a tool has just started and has sent no input request yet.
type scheduler struct {
	group *group
	// probesTools is set if the clients take elicitation or sampling at all.
	probesTools bool

	mu           sync.Mutex // methods whose names end in Locked need it held
	toolKinds    map[string]toolKind
	inFlight     map[core.CallID]*sharedCall
	guarded      []*sharedCall // those in flight that are exclusive, or a tool's first call
	queue        []queueEntry  // responses, then calls; each oldest first
	timerSet     bool
	openRequests map[string]openRequest // delivered and without a response, by id
	heldRequests []*heldRequest
}

// toolKind is what is known about a tool's input requests.
type toolKind uint8

const (
	unknownTool toolKind = iota // it has not been called
	plainTool
	// maybeInteractive tools were running at an input request whose sender is not
	// known. They are exclusive until a call of theirs runs without one.
	maybeInteractive
	interactive
	// nonBlocking tools have sent an input request while another of theirs was
	// open, so their calls always count as running.
	nonBlocking
)

// queueEntry is a call that waits to start, or a response that waits to go to one.
type queueEntry struct {
	call     *sharedCall
	message  *core.Message
	queuedAt time.Time
}

const (
	guardTime      = time.Second
	firstCallGuard = guardTime / 2
	// burstTime is how long a call still counts as running after an input
	// request, since it may send several at once.
	burstTime        = 100 * time.Millisecond
	maxResponseDelay = 5 * time.Second
	// maxStartDelay is how long an interactive call waits to start before it fails.
	maxStartDelay = 2 * time.Minute
	// maxUncertainDelay is how long a maybeInteractive call waits before it starts
	// anyway. It is less than the 60 s timeout of most clients.
	maxUncertainDelay = 30 * time.Second
	// cancelGracePeriod is how long a cancelled call may still send a message.
	cancelGracePeriod = 250 * time.Millisecond
	scheduleInterval  = burstTime / 4
	maxKnownTools     = 4096
)

var errStartTimeout = fmt.Errorf("the call was not run: its tool sends input requests, and other clients' calls kept the shared server busy for %v", maxStartDelay)

func newScheduler(g *group) *scheduler {
	capabilities := []byte(g.key.capabilities)
	return &scheduler{
		group:       g,
		probesTools: jsonrpc.Get(capabilities, "elicitation") != nil || jsonrpc.Get(capabilities, "sampling") != nil,
		toolKinds:   map[string]toolKind{}, inFlight: map[core.CallID]*sharedCall{}, openRequests: map[string]openRequest{},
	}
}

// submitCall starts a call now if it may, and queues it otherwise.
func (s *scheduler) submitCall(m *member, call core.Call) error {
	c, now := acquireCall(s, m, call), time.Now()
	s.mu.Lock()
	if len(s.queue) > 0 && s.getKindLocked(c) > plainTool || !s.mayStartLocked(c, now, now) {
		defer s.mu.Unlock()
		s.queue = append(s.queue, queueEntry{c, call.Request.Clone(), now})
		if !c.token.OnCancel(s, c.id) {
			go s.CancelCall(c.id, "")
		}
		s.setTimerLocked()
		return nil
	}
	s.registerCallLocked(c, now)
	s.mu.Unlock()
	err := s.group.conn.Call(c.buildUpstreamCall(call.Request))
	if err != nil {
		s.finishCall(c, core.NewError(err))
		c.deliverMu.Lock()
		defer c.deliverMu.Unlock()
		c.sink = nil
	}
	return err
}

// submitResponse passes on the response to an input request when its call may run again.
func (s *scheduler) submitResponse(response *core.Message) error {
	s.mu.Lock()
	open, known := s.openRequests[string(response.ID)]
	if known && open.blocksCall {
		defer s.mu.Unlock()
		firstCall := slices.IndexFunc(s.queue, func(entry queueEntry) bool { return entry.message.Kind == jsonrpc.Request })
		if firstCall < 0 {
			firstCall = len(s.queue)
		}
		s.queue = slices.Insert(s.queue, firstCall, queueEntry{open.call, response.Clone(), time.Now()})
		s.scheduleLocked()
		return nil
	}
	delete(s.openRequests, string(response.ID))
	s.mu.Unlock()
	return s.group.conn.Send(response)
}

func (s *scheduler) getKindLocked(c *sharedCall) toolKind {
	kind := s.toolKinds[string(c.tool)]
	if kind == unknownTool && (!s.probesTools || len(c.tool) == 0 || len(s.toolKinds) >= maxKnownTools) {
		return plainTool
	}
	return kind
}

// raiseKindLocked records that the tool of c is at least of the given kind.
func (s *scheduler) raiseKindLocked(c *sharedCall, kind toolKind) {
	known := s.toolKinds[string(c.tool)]
	if len(c.tool) > 0 && kind > known && (known != unknownTool || len(s.toolKinds) < maxKnownTools) {
		s.toolKinds[string(c.tool)] = kind
	}
}

// isRunningLocked reports whether a call in flight may send an input request now.
func (s *scheduler) isRunningLocked(c *sharedCall, now time.Time) bool {
	return c.blockingCount == 0 || now.Sub(c.lastRequestAt) < burstTime || s.getKindLocked(c) == nonBlocking
}

// hasGuardedConflictLocked reports whether a guarded call of another client than
// that of c is running and matches.
func (s *scheduler) hasGuardedConflictLocked(c *sharedCall, now time.Time, matches func(other *sharedCall) bool) bool {
	for _, other := range slices.Backward(s.guarded) { // the older ones are likely blocked
		if !other.hasSameClient(c) && matches(other) && s.isRunningLocked(other, now) {
			return true
		}
	}
	return false
}

func isExclusive(c *sharedCall) bool { return c.exclusive }

func (s *scheduler) mayStartLocked(c *sharedCall, queuedAt, now time.Time) bool {
	kind, delay := s.getKindLocked(c), now.Sub(queuedAt)
	if kind <= plainTool || kind == maybeInteractive && delay > maxUncertainDelay {
		return len(c.tool) == 0 || delay >= guardTime ||
			!s.hasGuardedConflictLocked(c, now, func(other *sharedCall) bool { return now.Before(other.delayOthersUntil) })
	}
	if s.hasGuardedConflictLocked(c, now, isExclusive) {
		return false
	}
	for _, other := range s.inFlight {
		if !other.hasSameClient(c) && !other.startedAt.After(queuedAt) && s.isRunningLocked(other, now) {
			return false
		}
	}
	return true
}

func (s *scheduler) registerCallLocked(c *sharedCall, now time.Time) {
	s.inFlight[c.id], c.startedAt = c, now
	switch s.getKindLocked(c) {
	case plainTool:
		return
	case unknownTool:
		s.raiseKindLocked(c, plainTool)
		c.delayOthersUntil = now.Add(firstCallGuard)
	default:
		c.exclusive, c.delayOthersUntil = true, now.Add(guardTime)
	}
	s.guarded = append(s.guarded, c)
}

// scheduleLocked dispatches what may go now, and ends what has waited too long.
func (s *scheduler) scheduleLocked() {
	if len(s.queue) == 0 && len(s.heldRequests) == 0 {
		return
	}
	now := time.Now()
	s.queue = slices.DeleteFunc(s.queue, func(entry queueEntry) bool { return s.dispatchLocked(entry, now) })
	s.resolveHeldRequestsLocked(now)
	s.setTimerLocked()
}

// dispatchLocked reports whether it has dealt with the entry.
func (s *scheduler) dispatchLocked(entry queueEntry, now time.Time) bool {
	c, delay := entry.call, now.Sub(entry.queuedAt)
	switch {
	case entry.message.Kind == jsonrpc.Response:
		if delay < maxResponseDelay && s.hasGuardedConflictLocked(c, now, isExclusive) {
			return false
		}
		s.closeRequestLocked(entry.message.ID, now)
		go s.group.conn.Send(entry.message) //nolint:errcheck // if the connection is closed, the call ends too
	case s.mayStartLocked(c, entry.queuedAt, now):
		s.registerCallLocked(c, now)
		go func() {
			if err := s.group.conn.Call(c.buildUpstreamCall(entry.message)); err != nil {
				c.Deliver(core.NewError(err))
			}
		}()
	case delay > maxStartDelay:
		go c.deliverToSink(core.NewError(errStartTimeout))
	default:
		return false
	}
	return true
}

func (s *scheduler) setTimerLocked() {
	if s.timerSet || len(s.queue) == 0 && len(s.heldRequests) == 0 {
		return
	}
	s.timerSet = true
	time.AfterFunc(scheduleInterval, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timerSet = false
		s.scheduleLocked()
	})
}

// finishCall takes a call out of flight, and reports whether nothing refers to it
// any more. A cancelled call stays for a while, as its server may not have stopped.
func (s *scheduler) finishCall(c *sharedCall, response *core.Message) (reusable bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.wasCandidate {
		s.removeCandidateLocked(c, response)
	} else if c.exclusive && !response.Cancelled() && s.getKindLocked(c) == maybeInteractive {
		s.toolKinds[string(c.tool)] = plainTool
	}
	if response.Cancelled() {
		c.cancelled = true
		time.AfterFunc(cancelGracePeriod, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.unregisterCallLocked(c)
		})
		return false
	}
	s.unregisterCallLocked(c)
	return !c.wasCandidate
}

func (s *scheduler) unregisterCallLocked(c *sharedCall) {
	delete(s.inFlight, c.id)
	if !c.delayOthersUntil.IsZero() {
		s.guarded = slices.DeleteFunc(s.guarded, func(other *sharedCall) bool { return other == c })
	}
	if c.exclusive || len(s.heldRequests) > 0 || len(s.queue) < maxEagerQueue {
		s.scheduleLocked()
	}
}

// maxEagerQueue is the queue length from which the end of a plain call leaves
// scheduling to the timer, since each pass costs the length of the queue.
const maxEagerQueue = 64

// CancelCall implements [core.CancelHandler] for the calls in the queue.
func (s *scheduler) CancelCall(id core.CallID, _ string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.queue, func(entry queueEntry) bool { return entry.message.Kind == jsonrpc.Request && entry.call.id == id })
	if i >= 0 {
		go s.queue[i].call.deliverToSink(core.NewError(core.ErrCancelled))
		s.queue = slices.Delete(s.queue, i, i+1)
	}
}

func (s *scheduler) cancelMemberCalls(m *member) {
	var tokens []core.CancelToken
	s.mu.Lock()
	for _, c := range s.inFlight {
		if c.member == m {
			tokens = append(tokens, c.token)
		}
	}
	for _, entry := range s.queue {
		if entry.call.member == m {
			tokens = append(tokens, entry.call.token)
		}
	}
	s.mu.Unlock()
	for _, token := range tokens {
		token.Cancel(core.ErrClosedByClient.Error())
	}
}

// isOnlyClient reports whether no other client than that of c has a call in flight.
func (s *scheduler) isOnlyClient(c *sharedCall) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.inFlight {
		if !other.hasSameClient(c) {
			return false
		}
	}
	return true
}
