package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
)

// The tool "slow" runs in a session that the server expires at the next call,
// and ends once that call has been made again.
func TestCallsSurviveExpiryOfASharedRemoteSession(t *testing.T) {
	t.Parallel()
	for _, frontend := range []string{"modern", "shared"} {
		t.Run(frontend, func(t *testing.T) {
			t.Parallel()
			var sessions atomic.Int64
			running, resent := make(chan struct{}), make(chan struct{})
			remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var m core.Message
				body, _ := io.ReadAll(r.Body)
				result := `{"content":[{"type":"text","text":"done"}]}`
				switch {
				case m.Parse(body) != nil || m.Is(core.MethodDiscover):
					w.WriteHeader(http.StatusMethodNotAllowed)
					return
				case m.ID == nil:
					return
				case m.Is(core.MethodInitialize):
					w.Header().Set("Mcp-Session-Id", strconv.FormatInt(sessions.Add(1), 10))
					result = `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`
				case m.Is(core.MethodListTools):
					result = `{"tools":[]}`
				case string(m.Name) == `"slow"`:
					close(running)
					select {
					case <-resent:
					case <-r.Context().Done():
					}
				case r.Header.Get("Mcp-Session-Id") == "1":
					w.WriteHeader(http.StatusNotFound)
					return
				default:
					close(resent)
				}
				w.Header().Set("Content-Type", "application/json")
				fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, result)
			}))
			t.Cleanup(remote.Close)
			c := publishAgent(t, "--shared", remote.URL).newClient("/mcp")
			call := func(tool string) string { return callModernTool(c, tool, "{}", "").Text() }
			if frontend == "shared" {
				session := openSession(c)
				call = func(tool string) string { return session.CallTool(tool, "{}").Text() }
			}
			slow := make(chan string, 1)
			go func() {
				defer close(slow)
				slow <- call("slow")
			}()
			<-running
			assertContains(t, call("quick"), `"done"`)
			if got := <-slow; !strings.Contains(got, `"done"`) && !strings.Contains(got, "may have run") { // the latter on a slow machine
				t.Errorf("the call in flight ended with %q", got)
			}
		})
	}
}

// That the request for a task's result was not run says nothing of the tool.
func TestToolIsNotRunAgainWhenItsRemoteTaskExpires(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var m core.Message
		body, _ := io.ReadAll(r.Body)
		result := ""
		switch {
		case m.Parse(body) != nil || m.Is(core.MethodDiscover):
			w.WriteHeader(http.StatusMethodNotAllowed)
		case m.Is(core.MethodInitialize):
			w.Header().Set("Mcp-Session-Id", "s")
			result = `{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"tasks":{"requests":{"tools":{"call":{}}}}}}`
		case m.Is(core.MethodListTools):
			result = `{"tools":[{"name":"pay","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}}]}`
		case m.Is(core.MethodCallTool):
			runs.Add(1)
			result = `{"task":{"taskId":"t","status":"working"}}`
		case m.Is(core.MethodTaskResult):
			w.WriteHeader(http.StatusNotFound)
		}
		if result != "" {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, result)
		}
	}))
	t.Cleanup(remote.Close)
	status := publishAgent(t, remote.URL).sendText("pay {}", false).Status
	assertEqual(t, "runs", runs.Load(), 1)
	assertEqual(t, "state", status.State, a2a.Failed)
	assertContains(t, a2a.JoinText(status.Message.Parts), "may have run")
}
