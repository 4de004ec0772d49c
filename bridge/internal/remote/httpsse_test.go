package remote_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/remote"
)

// newDetachedScript responds 202 to each POST, and sends the responses on a
// stream. With an endpoint it is an HTTP+SSE server that opens a stream for any
// request to another path; otherwise it is a Streamable HTTP server.
func newDetachedScript(endpoint string, probes *atomic.Int64) script {
	responses := make(chan string, 10)
	return func(r request) bool {
		if r.http.Method == http.MethodPost && (endpoint == "" || r.http.URL.Path == endpoint) {
			r.Header().Set("Mcp-Session-Id", "s1")
			r.WriteHeader(http.StatusAccepted)
			if r.Is("oversized") { // with its id last, as the TypeScript SDK writes it
				responses <- `{"result":{"text":"` + strings.Repeat("x", 100_000) + `"},"jsonrpc":"2.0","id":` + string(r.ID) + `}`
			} else if r.ID != nil {
				responses <- formatResult(r.ID, `{"protocolVersion":"2025-03-26"}`)
			}
			return true
		}
		if r.http.Method == http.MethodDelete {
			return false
		}
		r.writeStream("")
		if endpoint != "" {
			r.writeStream("event: endpoint\ndata: %s\n\n", endpoint)
		}
		if !r.isGet() {
			probes.Add(1)
			r.waitForDisconnect()
			return true
		}
		for {
			select {
			case response := <-responses:
				r.writeStream("event: message\ndata: %s\n\n", response)
			case <-r.http.Context().Done():
				return true
			}
		}
	}
}

func TestResponsesOnASharedStream(t *testing.T) {
	for name, c := range map[string]struct {
		endpoint   string
		sse        bool
		wantProbes int64
	}{
		"endpoint event for a POST": {endpoint: "/message", wantProbes: 1},
		"declared as SSE":           {endpoint: "/message", sse: true},
		"202 to a request":          {},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var probes atomic.Int64
			s := fixture{options: remote.Options{SSE: c.sse, MaxMessage: 10_000}}.openSession(t, newDetachedScript(c.endpoint, &probes))
			oversized, other := s.Start("oversized", "{}"), s.Start("a", "{}")
			oversized.Expect(t, "--max-message")
			other.Expect(t, `"result"`)
			s.Start("a", "{}").Expect(t, `"result"`)
			expectCount(t, "probes", &probes, c.wantProbes)
		})
	}
}

func TestStreamableServerDeclaredAsSSEStillWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fixture{options: remote.Options{SSE: true}}.openSession(t, func(request) bool { return false })
		s.Start("a", "{}").Expect(t, `"session":"s1"`)
	})
}

func TestModernProbeOfAnSSEServerFailsAtOnce(t *testing.T) {
	for _, declared := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := fixture{options: remote.Options{SSE: declared}}.connect(t, core.Modern, newDetachedScript("/message", new(atomic.Int64)))
			s.Start(core.MethodDiscover, "{}").Expect(t, "HTTP+SSE")
		})
	}
}

func TestAcceptedCallFailsWithoutAStream(t *testing.T) {
	for want, get := range map[string]func(request){
		"has no GET stream": func(r request) { r.WriteHeader(http.StatusMethodNotAllowed) },
		"--resume-timeout":  func(r request) { r.writeStream(""); r.abortConnection() },
	} {
		runWithFakeClock(t, want, func(t *testing.T) {
			s := fixture{options: remote.Options{ResumeTimeout: resumeTimeout}}.openSession(t, func(r request) bool {
				if r.isGet() {
					get(r)
				} else if r.Is("a") {
					r.WriteHeader(http.StatusAccepted)
				}
				return r.isGet() || r.Is("a")
			})
			s.Start("a", "{}").Expect(t, "may have run", want)
		})
	}
}

func TestEndpointMustHaveTheSameOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fixture{}.connect(t, core.Legacy, func(r request) bool {
			switch {
			case r.http.URL.Path == "/message":
				t.Error("the other origin was reached")
			case r.isGet():
				r.writeStream("event: endpoint\ndata: http://other.example.com/message\n\n")
			default:
				r.WriteHeader(http.StatusMethodNotAllowed)
			}
			return true
		})
		s.Start(core.MethodInitialize, initializeParams).Expect(t, "names another origin")
	})
}

func TestModernServerIsNotProbedForHTTPSSE(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fixture{}.connect(t, core.Legacy, func(r request) bool {
			if r.isGet() {
				t.Error("the server received a GET")
			}
			r.writeError(http.StatusNotFound, -32601, "no such method")
			return true
		})
		s.Start(core.MethodInitialize, initializeParams).Expect(t, `"code":-32601`)
	})
}
