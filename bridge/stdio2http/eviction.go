package stdio2http

import (
	"fmt"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
)

// evictionRetryDelay is how long a scan that found every session in use stands,
// so that a burst of rejected requests does not repeat it.
const evictionRetryDelay = 100 * time.Millisecond

// makeRoom ensures that one more session may be in memory.
func (f *Front) makeRoom() error {
	for !f.draining.Load() {
		s, full := f.findEvictableSession()
		switch {
		case !full:
			return nil
		case s == nil:
			return fmt.Errorf("%w: %d sessions are in use; raise --max-sessions", core.ErrBusy, f.options.MaxSessions)
		case s.unloadIf(func() bool { return s.isUnusedSince(time.Now()) }, stateStored):
			return nil
		}
	}
	return errDraining
}

// findEvictableSession approximates the least recently used session by the
// second-chance algorithm. That takes amortized constant time, and a request
// only sets a flag, where an exact order would need a shared lock.
func (f *Front) findEvictableSession() (_ *session, full bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.sessions) < f.options.MaxSessions {
		return nil, false
	}
	if time.Since(f.allInUseAt) < evictionRetryDelay {
		return nil, true
	}
	now := time.Now()
	for range 2 * f.evictionOrder.Len() { // the first pass may only clear the flags
		element := f.evictionOrder.Front()
		f.evictionOrder.MoveToBack(element)
		s := element.Value.(*session)
		s.mu.Lock()
		evictable := s.state == stateActive && !s.recentlyUsed && s.isUnusedSince(now)
		s.recentlyUsed = false
		s.mu.Unlock()
		if evictable {
			return s, true
		}
	}
	f.allInUseAt = now
	return nil, true
}
