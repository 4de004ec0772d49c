package workers

import (
	"testing"
	"testing/synctest"
	"time"
)

// The bubble fails if a goroutine remains at its end.
func TestJobsRunConcurrentlyAndIdleGoroutinesExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := make(chan int)
		pool := NewPool(func(job int) { results <- job })
		for range 2 { // on new goroutines, and then on idle ones
			pool.Start(1, nil)
			pool.Start(2, nil)
			if sum := <-results + <-results; sum != 3 {
				t.Errorf("got the sum %d, want 3", sum)
			}
			synctest.Wait()
		}
		time.Sleep(2 * idleTimeout)
	})
}
