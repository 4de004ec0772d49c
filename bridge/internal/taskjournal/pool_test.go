package taskjournal

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// slowCloser takes a second to close.
type slowCloser struct {
	*Ref
	closeCount int
}

func newSlowCloser(ref *Ref) *slowCloser { return &slowCloser{Ref: ref} }

func (c *slowCloser) Close() {
	time.Sleep(time.Second)
	c.closeCount++
}

func TestPoolClosesAValueAfterItsIdleTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool[*slowCloser](time.Minute)
		first, _ := pool.Acquire("key", newSlowCloser)
		time.Sleep(time.Hour + 30*time.Second)
		first.Release()
		time.Sleep(time.Minute - time.Millisecond)
		if again, _ := pool.Acquire("key", newSlowCloser); again != first {
			t.Fatal("the value was replaced before its idle timeout")
		}
		first.Release()

		time.Sleep(time.Minute + time.Millisecond) // it is now closing
		second, _ := pool.Acquire("key", newSlowCloser)
		if second == first || first.closeCount != 1 {
			t.Fatalf("a successor was returned after %d closes of the idle value", first.closeCount)
		}
		pool.Close()
		time.Sleep(time.Hour)
		if _, err := pool.Acquire("key", newSlowCloser); !errors.Is(err, ErrShuttingDown) || first.closeCount != 1 || second.closeCount != 1 {
			t.Errorf("after Close: %v, with %d and %d closes", err, first.closeCount, second.closeCount)
		}
	})
}
