// Package wait has the ways to wait under a context: sleeps, tickers, backoff and in-flight counters.
package wait

import (
	"context"
	"time"
)

// Sleep waits for the given time, and returns the context's cause if it has ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// Every calls do after each interval, and returns when the context ends.
func Every(ctx context.Context, interval time.Duration, do func()) {
	for tick := time.Tick(interval); ; do() {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// IsClosed reports, without blocking, whether a channel that is only ever closed has been.
func IsClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
