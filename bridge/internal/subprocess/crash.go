package subprocess

import (
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// A crash delays the next start for the same session, and each further crash
// within crashResetInterval doubles the delay.
const (
	minCrashDelay      = 50 * time.Millisecond
	maxCrashDelay      = 2 * time.Second
	crashResetInterval = 30 * time.Second
	maxCrashHistories  = 4096
)

// crashKey names those who wait after a crash. An identity's connections that
// serve no single session have one history.
type crashKey struct{ identity, session string }

type crashHistory struct {
	backoff            wait.Backoff
	crashedAt, retryAt time.Time
}

func newCrashKey(caller core.Caller) crashKey {
	if caller.Session == nil {
		return crashKey{identity: caller.Identity}
	}
	return crashKey{caller.Identity, caller.Session.ID()}
}

// recordCrash extends the caller's backoff. The caller holds p.mu.
func (p *Pool) recordCrash(caller core.Caller) {
	key, now := newCrashKey(caller), time.Now()
	history, ok := p.crashes.Get(key)
	if !ok || now.Sub(history.crashedAt) > crashResetInterval {
		history = &crashHistory{backoff: wait.NewBackoff(minCrashDelay, maxCrashDelay)}
		p.crashes.Add(key, history)
	}
	history.crashedAt, history.retryAt = now, now.Add(history.backoff.Next())
}

func (p *Pool) getCrashDelay(caller core.Caller) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if history, ok := p.crashes.Peek(newCrashKey(caller)); ok {
		return time.Until(history.retryAt)
	}
	return 0
}

// HasCrashed reports whether a child of the caller's session crashed lately.
func (p *Pool) HasCrashed(caller core.Caller) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	history, ok := p.crashes.Peek(newCrashKey(caller))
	return ok && time.Since(history.crashedAt) <= crashResetInterval
}
