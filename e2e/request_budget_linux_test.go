package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestLargeRequestsStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	call := `{"name":"echo","arguments":{"text":"","padding":"` + strings.Repeat("x", largeResultSize) + `"}}`
	mcpRequest := bridgetest.Request(core.MethodCallTool, call)
	a2aRequest := bridgetest.Request("SendMessage",
		`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"data":`+strings.Replace(call, `"name"`, `"tool"`, 1)+`}]},"configuration":{"historyLength":0}}`)
	for _, c := range []struct {
		name, era string
		send      func(*bridgetest.Client)
		// copyCount is how often the request that exceeds the budget is held, its child's stdin queue
		// included. An A2A task's arguments also stay in memory until it ends.
		copyCount int
	}{
		{"MCP", "legacy", func(c *bridgetest.Client) { openSession(c).Post(mcpRequest).Result() }, 2},
		{"translated MCP", "modern", func(c *bridgetest.Client) { openSession(c).Post(mcpRequest).Result() }, 3},
		{"A2A", "modern", func(c *bridgetest.Client) {
			c.URL = strings.TrimSuffix(c.URL, "mcp") + "a2a"
			assertContains(t, string(c.Post(a2aRequest).Result()), "COMPLETED")
		}, 5},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := startWithBudget(t, startOnChild(c.era, "mcp2a2a", "--read-timeout", "1m"))
			before := readPeakMemory(t, p)
			var calls sync.WaitGroup
			for range *largeResultCount {
				calls.Go(func() { c.send(newMCPClient(t, p)) })
			}
			calls.Wait()
			assertAddedMemory(t, fmt.Sprint(*largeResultCount, " requests"), readPeakMemory(t, p)-before, *largeBudgetMiB+64*(c.copyCount+1))
		})
	}
}

// stoppedReaderScript is a server that reads nothing after its handshake.
const stoppedReaderScript = `read -r line; id=${line#*\"id\":}; echo '{"jsonrpc":"2.0","id":'"${id%%,*}"',"result":{"protocolVersion":"2025-11-25"}}'; exec sleep 600`

// Each case keeps two requests in memory, which spends the budget.
func TestKeptRequestsCountAgainstTheBudget(t *testing.T) {
	t.Parallel()
	arguments := fmt.Sprintf(`{"n":1,"delay_ms":600000,"padding":%q}`, strings.Repeat("x", 3<<20))
	callInSession := func(c *bridgetest.Client) *bridgetest.Response {
		return c.Initialize(core.Version20251125, "{}").CallTool("count", arguments)
	}
	modernServer := []string{bridgetest.Binary(t), "testserver", "--era", "modern"}
	for name, c := range map[string]struct {
		server []string
		call   func(*bridgetest.Client) *bridgetest.Response
	}{
		"unread stdin":    {[]string{"sh", "-c", stoppedReaderScript}, callInSession},
		"translated call": {modernServer, callInSession},
		"task": {modernServer, func(c *bridgetest.Client) *bridgetest.Response {
			return c.Modern(core.MethodCallTool, `{"name":"count","arguments":`+arguments+"}", tasksCapability)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := bridgetest.Start(t, append([]string{
				"stdio2http", "--max-in-flight", "4MiB", "--read-timeout", bridgetest.ShortTimeout.String(), "--drain", "1ms", "--task-after", "1ms", "--",
			}, c.server...)...)
			client := newMCPClient(t, p)
			c.call(client).Expect(http.StatusOK)
			c.call(client).Expect(http.StatusOK)
			assertContains(t, c.call(client).Expect(http.StatusServiceUnavailable).Error().Message, "--max-in-flight")
		})
	}
}

func TestChildrenThatStopReadingStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	p := bridgetest.Start(t, "stdio2http", "--max-in-flight", fmt.Sprint(*largeBudgetMiB, "MiB"), "--read-timeout", bridgetest.ShortTimeout.String(),
		"--drain", "1ms", "--", "sh", "-c", stoppedReaderScript)
	request := bridgetest.Request(core.MethodCallTool, `{"name":"x","arguments":{"padding":"`+strings.Repeat("x", largeResultSize)+`"}}`)
	before := readPeakMemory(t, p)
	var calls sync.WaitGroup
	for range 6 {
		s := newMCPClient(t, p).Initialize(core.Version20251125, "{}")
		calls.Go(func() { callUntilHeaders(s, request) })
	}
	calls.Wait()
	// The body that exceeds the budget is also copied to the child's stdin queue.
	assertAddedMemory(t, "6 children", readPeakMemory(t, p)-before, *largeBudgetMiB+128+64)
}

// callUntilHeaders posts a request, which the bridge may reject before it has been sent whole.
func callUntilHeaders(s *bridgetest.Client, body string) {
	if response, err := http.DefaultClient.Do(newStreamRequest(s, body)); err == nil {
		response.Body.Close()
	}
}
