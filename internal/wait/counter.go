package wait

import (
	"context"
	"sync/atomic"
)

// Counter counts in-flight work, for a drain to wait on. Unlike a
// [sync.WaitGroup], it may be incremented during a wait, and a wait can be
// cancelled. Add neither locks nor allocates. The zero value is ready.
type Counter struct {
	count atomic.Int64
	zero  atomic.Pointer[chan struct{}] // non-nil while there may be a waiter
}

// Add changes the count by delta, and wakes the waiters if it reaches zero.
func (c *Counter) Add(delta int64) {
	if c.count.Add(delta) == 0 && c.zero.Load() != nil {
		if zero := c.zero.Swap(nil); zero != nil {
			close(*zero)
		}
	}
}

// Load returns the count.
func (c *Counter) Load() int64 { return c.count.Load() }

// WaitZero returns nil once it sees a count of zero, or the cause of ctx.
func (c *Counter) WaitZero(ctx context.Context) error {
	for {
		// The channel is published before the count is read, so no wake-up is lost.
		c.zero.CompareAndSwap(nil, new(make(chan struct{})))
		zero := c.zero.Load()
		if c.count.Load() == 0 {
			return nil
		}
		if zero == nil {
			continue
		}
		select {
		case <-*zero:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
