package wait

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Backoff yields delays that double up to a maximum, each with up to 20% of
// jitter. It is not safe for concurrent use.
type Backoff struct{ delays backoff.ExponentialBackOff }

// NewBackoff returns a backoff whose first delay is about initial.
func NewBackoff(initial, maximum time.Duration) Backoff {
	return Backoff{backoff.ExponentialBackOff{InitialInterval: initial, MaxInterval: maximum, Multiplier: 2, RandomizationFactor: 0.2}}
}

// Next returns the next delay.
func (b *Backoff) Next() time.Duration { return b.delays.NextBackOff() }

// Sleep waits for the next delay; see [Sleep].
func (b *Backoff) Sleep(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Reset makes the next delay the initial one.
func (b *Backoff) Reset() { b.delays.Reset() }
