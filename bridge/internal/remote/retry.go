package remote

import (
	"context"
	"time"

	"github.com/agentbridge/agentbridge/internal/wait"
)

const (
	initialRetryDelay = 25 * time.Millisecond
	maxRetryDelay     = 2 * time.Second
)

// retryBackoff delays the attempts at one operation, and ends them when they
// have failed for its timeout.
type retryBackoff struct {
	delays   wait.Backoff
	timeout  time.Duration
	deadline time.Time // zero until an attempt fails
}

func newRetryBackoff(timeout time.Duration) retryBackoff {
	return retryBackoff{delays: wait.NewBackoff(initialRetryDelay, maxRetryDelay), timeout: timeout}
}

// sleep waits after an attempt that failed with cause, for at least minDelay and
// any Retry-After, and reports whether to make another.
func (b *retryBackoff) sleep(ctx context.Context, cause error, minDelay time.Duration) bool {
	if b.deadline.IsZero() {
		// The delay that the server asked for is not an outage.
		b.deadline = time.Now().Add(minDelay + b.timeout)
	}
	delay := max(minDelay, b.delays.Next())
	if e := asHTTPError(cause); e != nil {
		delay = max(delay, e.retryAfter)
	}
	remaining := time.Until(b.deadline)
	return wait.Sleep(ctx, min(delay, remaining)) == nil && delay < remaining
}

// recordConnection takes account of one connection of a stream. Response headers
// alone are no progress: a broken proxy can send them for ever.
func (b *retryBackoff) recordConnection(c connectionSummary) {
	const healthyLifetime = time.Second
	switch {
	case c.hadMessage || c.lifetime > healthyLifetime:
		b.deadline = time.Time{}
		b.delays.Reset()
	case c.hadEvent && c.endedCleanly: // the server wants to be polled
		b.deadline = time.Time{}
	}
}
