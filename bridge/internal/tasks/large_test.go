package tasks

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
)

func TestLargeResultIsReadBackWholeWithinTheBudget(t *testing.T) {
	content := `"content":["` + strings.Repeat("0123456789abcde", 400_000) + `"]`
	for era, method := range map[core.Era]string{core.Legacy: core.MethodTaskResult, core.Modern: core.MethodGetTask} {
		runWithFakeClock(t, era, func(f *fixture) {
			memory := budget.New(1 << 20)
			f.options.Budget = memory
			f.restartLayer()
			task, call := f.startTask()
			call.Sink.Deliver(newResult("{" + content + "}"))

			var otherResult budget.Reservation
			memory.Reserve(&otherResult, budget.Results, 2<<20, 0, nil)
			done := make(chan struct{})
			go func() {
				defer close(done)
				f.expectResponse(method, task, content, task)
			}()
			synctest.Wait()
			select {
			case <-done:
				f.Errorf("%s did not wait for the budget", method)
			default:
			}
			memory.Release(&otherResult)
			<-done
			f.expectResponse(method, task, content, task)
			synctest.Wait() // the release follows the response
			if memory.Used() != 0 {
				f.Errorf("%d bytes are still reserved after %s", memory.Used(), method)
			}
		})
	}
}
