package remote_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/agentbridge/agentbridge/bridge/internal/remote"
	"github.com/agentbridge/agentbridge/internal/budget"
)

func TestLargeResultsWaitForTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, callCount = 600 << 10, 6
		memory, finish := budget.New(size), make(chan struct{})
		s := fixture{options: remote.Options{Budget: memory}}.openSession(t, func(r request) bool {
			if r.Is("large") {
				r.writeStream(`data: {"jsonrpc":"2.0","id":%s,"result":"%s`, r.ID, strings.Repeat("x", size))
				<-finish
				r.writeStream("end\"}\n\n")
			}
			return r.Is("large")
		})
		calls := startCalls(s, "large", callCount)
		synctest.Wait()
		if used := memory.Used(); used < size/2 || used > 2*size { // one message may exceed the limit
			t.Errorf("%d bytes are reserved, with a limit of %d", used, size)
		}
		s.Start("small", "{}").Expect(t, `"result"`)
		close(finish)
		for _, call := range calls {
			call.Expect(t, `xend"`)
		}
		synctest.Wait()
		if used := memory.Used(); used != 0 {
			t.Errorf("%d bytes are still reserved", used)
		}
	})
}
