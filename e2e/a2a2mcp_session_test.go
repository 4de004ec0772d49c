package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	sdkrpc "github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestA2A2MCPElicitationSurvivesARestart(t *testing.T) {
	t.Parallel()
	process := bridgetest.Start(t, "a2a2mcp", startRefundsAgent(t))
	session := (&bridgetest.Client{T: t, URL: process.URL + "/mcp"}).Initialize(core.Version20251125, `{"elicitation":{}}`)
	call := session.CallTool("refunds_refund", `{"message":"Refund order 7"}`)
	call.Until(core.MethodElicit)
	process.Kill()
	process.Restart()
	call = session.Resume(call.LastEventID)
	session.Respond(call.Until(core.MethodElicit), `{"action":"accept","content":{"answer":"Too late"}}`)
	if result := string(call.Result()); !strings.Contains(result, `{\"reason\":\"Too late\",\"request\":\"Refund order 7\"}`) {
		t.Errorf("the result is %s", result)
	}
}

func TestA2A2MCPAnnouncesAnAgentThatComesUp(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, `{"name":"late"}`)
	}))
	t.Cleanup(agent.Close)
	client := &bridgetest.Client{T: t, URL: bridgetest.Start(t, "a2a2mcp", agent.URL).URL + "/mcp"}
	session := client.Initialize(core.Version20251125, "{}")
	list := func() string { return string(session.Post(bridgetest.Request(core.MethodListTools, "{}")).Result()) }
	if tools := list(); !strings.Contains(tools, `"tools":[]`) {
		t.Fatalf("the first list is %s", tools)
	}
	old := session.Do(http.MethodGet, "").Expect(http.StatusOK)
	modern := client.Modern(core.MethodListen, `{"notifications":{"toolsListChanged":true}}`, "{}")
	modern.Until(core.MethodAcknowledged)
	up.Store(true)
	old.Until(core.MethodToolsChanged)
	modern.Until(core.MethodToolsChanged)
	if tools := list(); !strings.Contains(tools, `"name":"late"`) {
		t.Errorf("the second list is %s", tools)
	}
}

func TestA2A2MCPOnStdioWithClientCredentials(t *testing.T) {
	t.Parallel()
	agent := newSlowAgent(t)
	close(agent.finish)
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token":"minted","token_type":"Bearer","expires_in":3600}`)
	}))
	t.Cleanup(issuer.Close)
	temporary := t.TempDir()
	cmd := exec.Command(bridgetest.Binary(t), "a2a2mcp", "--client-id", "me", "--client-secret", "s", "--client-token-url", issuer.URL, agent.url)
	cmd.Env = append(os.Environ(), "TMPDIR="+temporary, "TMP="+temporary)
	host := connectHost(t, &mcp.CommandTransport{Command: cmd, TerminateDuration: bridgetest.Timeout}, core.Version20251125, "")
	assertAgentCall(t, host, "slow", map[string]string{"message": "go"}, "before, after")
	if got := agent.credentials.Load(); got != "Bearer minted" {
		t.Errorf("the agent was sent %q", got)
	}
	bridgetest.Must(t, host.Close())
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("the bridge left %v behind", left)
	}
}

func TestA2A2MCPOnStdioRemovesAKilledProcessesStore(t *testing.T) {
	t.Parallel()
	agent, temporary := newSlowAgent(t), t.TempDir()
	start := func() (*exec.Cmd, *mcp.ClientSession) {
		cmd := exec.Command(bridgetest.Binary(t), "a2a2mcp", agent.url)
		cmd.Env = append(os.Environ(), "TMPDIR="+temporary, "TMP="+temporary)
		return cmd, connectHost(t, &mcp.CommandTransport{Command: cmd, TerminateDuration: bridgetest.Timeout}, core.Version20251125, "")
	}
	start()
	killed, host := start()
	bridgetest.Must(t, killed.Process.Kill())
	_ = host.Close() // waits for the process, and reports the signal
	start()
	if left, _ := os.ReadDir(temporary); len(left) != 2 {
		t.Errorf("two copies run, and there are the directories %v", left)
	}
}

func TestA2A2MCPPropagatesTraceContext(t *testing.T) {
	t.Parallel()
	const trace, span = "00-0af7651916cd43dd8448eb211c80319c-", "00f067aa0ba902b7-01"
	agent := newSlowAgent(t)
	close(agent.finish)
	// sent returns the trace context that a call brought the agent.
	sent := func(call *bridgetest.Response) string {
		call.Result()
		return agent.trace.Load().(string)
	}

	plain := &bridgetest.Client{T: t, URL: bridgetest.Start(t, "a2a2mcp", agent.url).URL + "/mcp"}
	params := `{` + slowCallParams + `,"_meta":{"traceparent":"` + trace + span + `","tracestate":"a=b"}}`
	if got := sent(plain.Modern(core.MethodCallTool, params, "{}")); got != trace+span+" a=b" {
		t.Errorf("with no collector, the agent was sent %q", got)
	}
	if got := sent(plain.Modern(core.MethodCallTool, `{`+slowCallParams+`}`, "{}")); got != " " {
		t.Errorf("after a call with no trace, the agent was sent %q", got)
	}

	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(collector.Close)
	process := bridgetest.StartWithEnv(t, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}, "a2a2mcp", agent.url)
	session := (&bridgetest.Client{T: t, URL: process.URL + "/mcp"}).Initialize(core.Version20251125, "{}")
	got := sent(session.CallTool("slow", `{"message":"go"}`, "Traceparent: "+trace+span, "Tracestate: a=b"))
	if !strings.HasPrefix(got, trace) || strings.Contains(got, span) || !strings.HasSuffix(got, " a=b") {
		t.Errorf("the agent was sent %q, want a span of the bridge's in the host's trace", got)
	}
}

// startA2A2MCPPipe starts a bridge on stdio, and returns a way to get a request's result.
func startA2A2MCPPipe(t *testing.T, args ...string) (sendRequest func(method, params string) []byte) {
	conn, err := newA2A2MCPTransport(t, args...).Connect(t.Context())
	bridgetest.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return func(method, params string) []byte {
		ctx, cancel := context.WithTimeout(t.Context(), bridgetest.Timeout)
		defer cancel()
		request, err := sdkrpc.DecodeMessage([]byte(bridgetest.Request(method, params)))
		bridgetest.Must(t, err)
		bridgetest.Must(t, conn.Write(ctx, request))
		for {
			message, err := conn.Read(ctx)
			bridgetest.Must(t, err)
			if response, ok := message.(*sdkrpc.Response); ok {
				bridgetest.Must(t, response.Error)
				return response.Result
			}
		}
	}
}

func TestA2A2MCPTasksOnStdio(t *testing.T) {
	t.Parallel()
	for era, c := range map[string]struct{ handshake, meta, task, fetch string }{
		"2025": {
			handshake: `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"host","version":"1"}}`,
			meta:      `"_meta":{}`, task: `"task":{},`, fetch: core.MethodTaskResult,
		},
		"2026": {
			meta:  fmt.Sprintf(`"_meta":{%q:%q,%q:%s}`, core.MetaVersion, core.Version20260728, core.MetaCapabilities, agentTasksCapability),
			fetch: core.MethodGetTask,
		},
	} {
		t.Run(era, func(t *testing.T) {
			t.Parallel()
			agent := newSlowAgent(t)
			sendRequest := startA2A2MCPPipe(t, "--task-after", "10ms", agent.url)
			if c.handshake != "" {
				sendRequest(core.MethodInitialize, c.handshake)
			}
			wait := func(method, members, want string) {
				bridgetest.WaitUntil(t, want, func() bool { return strings.Contains(string(sendRequest(method, `{`+members+c.meta+`}`)), want) })
			}
			wait(core.MethodListTools, "", `"slow"`)
			start := func() string {
				created := sendRequest(core.MethodCallTool, `{`+slowCallParams+`,`+c.task+c.meta+`}`)
				id := `"taskId":` + cmp.Or(string(jsonrpc.Get(created, "taskId")), string(jsonrpc.Get(created, "task", "taskId"))) + `,`
				wait(core.MethodGetTask, id, `"statusMessage":"Working"`)
				return id
			}
			kept, dropped := start(), start()
			sendRequest(core.MethodCancelTask, `{`+dropped+c.meta+`}`)
			bridgetest.WaitUntil(t, "the cancellation", func() bool { return agent.cancels.Load() == 1 })
			close(agent.finish)
			wait(c.fetch, kept, `"text":"before, after"`)
			wait(core.MethodGetTask, dropped, `"status":"cancelled"`)
		})
	}
}
