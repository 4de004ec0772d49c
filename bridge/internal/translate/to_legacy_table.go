package translate

import (
	"fmt"
	"slices"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
)

// sessionTable holds a pool's legacy sessions: one for each [session.CapabilityKey]
// of its clients. The zero value is empty.
type sessionTable struct {
	mu       sync.RWMutex
	sessions []*legacySession // oldest first
	// byCapabilities caches find by capabilities as clients write them.
	byCapabilities map[string]*legacySession
}

const (
	maxLegacySessions     = 16
	maxCachedCapabilities = 64
	maxCachedKeySize      = 4 << 10
)

var errTooManySessions = fmt.Errorf("%w: calls are in flight for %d different sets of client capabilities, which is the limit", core.ErrBusy, maxLegacySessions)

// find returns the open session for a client's capabilities, or nil.
func (t *sessionTable) find(capabilities []byte) *legacySession {
	t.mu.RLock()
	s := t.byCapabilities[string(capabilities)]
	t.mu.RUnlock()
	if s != nil {
		return s
	}
	key := session.CapabilityKey(capabilities)
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.sessions, func(s *legacySession) bool { return s.capabilityKey == key })
	if i < 0 {
		return nil
	}
	if t.byCapabilities == nil || len(t.byCapabilities) >= maxCachedCapabilities {
		t.byCapabilities = map[string]*legacySession{}
	}
	if len(capabilities) < maxCachedKeySize {
		t.byCapabilities[string(capabilities)] = t.sessions[i]
	}
	return t.sessions[i]
}

func (t *sessionTable) add(s *legacySession) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sessions = append(t.sessions, s)
}

func (t *sessionTable) remove(s *legacySession) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sessions = slices.DeleteFunc(t.sessions, func(other *legacySession) bool { return other == s })
	clear(t.byCapabilities)
}

// makeRoom closes an idle session if the table is full. It takes the newest, so
// that a client whose capabilities keep changing does not displace the others.
func (t *sessionTable) makeRoom() error {
	t.mu.RLock()
	sessions := slices.Clone(t.sessions)
	t.mu.RUnlock()
	if len(sessions) < maxLegacySessions {
		return nil
	}
	for _, s := range slices.Backward(sessions) {
		if s.closeIfIdle() {
			return nil
		}
	}
	return errTooManySessions
}
