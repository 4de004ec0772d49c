package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

func TestCounterWakesItsWaitersAtZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var counter Counter
		counter.Add(2)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		time.AfterFunc(time.Second/2, func() { counter.Add(-1) })
		if err := counter.WaitZero(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with work in flight: got %v", err)
		}
		time.AfterFunc(time.Second, func() { counter.Add(-1) })
		if err := counter.WaitZero(t.Context()); err != nil || counter.Load() != 0 {
			t.Errorf("got %v at a count of %d", err, counter.Load())
		}
	})
}

func TestBackoffDoublesUpToItsMaximum(t *testing.T) {
	backoff := NewBackoff(time.Second, 4*time.Second)
	for _, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 4 * time.Second} {
		if got := backoff.Next(); (got - want).Abs() > want/4 {
			t.Errorf("got %v, want about %v", got, want)
		}
	}
}
