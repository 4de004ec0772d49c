package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// startAgentProcess starts an agent's program, and returns a reader of its lines.
func startAgentProcess(t *testing.T, program string, args ...string) (nextLine func() string) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	bridgetest.Must(t, err)
	bridgetest.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	lines := bufio.NewScanner(stdout)
	return func() string {
		if !lines.Scan() {
			t.Fatalf("%s ended early", program)
		}
		return lines.Text()
	}
}

// startRefundsAgent starts the example agent, and returns its URL.
func startRefundsAgent(t *testing.T) string {
	return strings.TrimPrefix(startAgentProcess(t, bridgetest.Build(t, "./examples/refunds"), "-listen", "127.0.0.1:0")(), "listening on ")
}

// connectHost connects the official client, which accepts each elicitation with response,
// and waits for there to be a tool.
func connectHost(t *testing.T, transport mcp.Transport, version, response string) *mcp.ClientSession {
	options := new(mcp.ClientOptions)
	if response != "" {
		options.ElicitationHandler = func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": response}}, nil
		}
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, options).
		Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	bridgetest.Must(t, err)
	t.Cleanup(func() { _ = session.Close() })
	bridgetest.WaitUntil(t, "a tool", func() bool {
		list, err := session.ListTools(t.Context(), nil)
		bridgetest.Must(t, err)
		return len(list.Tools) > 0
	})
	return session
}

func newA2A2MCPTransport(t *testing.T, args ...string) *mcp.CommandTransport {
	cmd := exec.Command(bridgetest.Binary(t), append([]string{"a2a2mcp"}, args...)...)
	cmd.Env = append(os.Environ(), "XDG_STATE_HOME="+t.TempDir())
	return &mcp.CommandTransport{Command: cmd, TerminateDuration: bridgetest.Timeout}
}

// callAgentTool returns a tool's result, and the last word of its last block, which is a handle.
func callAgentTool(t *testing.T, session *mcp.ClientSession, tool string, arguments map[string]string) (*mcp.CallToolResult, string) {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	bridgetest.Must(t, err)
	last := result.Content[len(result.Content)-1].(*mcp.TextContent).Text
	return result, last[strings.LastIndex(last, " ")+1:]
}

// assertAgentCall is [callAgentTool], and checks the text of the first block.
func assertAgentCall(t *testing.T, session *mcp.ClientSession, tool string, arguments map[string]string, want string) (*mcp.CallToolResult, string) {
	t.Helper()
	result, handle := callAgentTool(t, session, tool, arguments)
	if got := result.Content[0].(*mcp.TextContent).Text; got != want {
		t.Fatalf("%v gave %q, want %q", arguments, got, want)
	}
	return result, handle
}

func TestA2A2MCPRefund(t *testing.T) {
	t.Parallel()
	agent := startRefundsAgent(t)
	listening := bridgetest.Start(t, "a2a2mcp", agent)
	// No session is closed before the end, so the copies on stdio run side by side.
	for _, version := range []string{core.Version20250618, core.Version20251125, core.Version20260728} {
		for _, response := range []string{"It is broken", ""} {
			for _, transport := range []mcp.Transport{newA2A2MCPTransport(t, agent), &mcp.StreamableClientTransport{Endpoint: listening.URL + "/mcp"}} {
				t.Logf("%s, %T, response %q", version, transport, response)
				session := connectHost(t, transport, version, response)
				arguments := map[string]string{"message": "Refund order 1042"}
				if response == "" {
					_, task := assertAgentCall(t, session, "refunds_refund", arguments, "What is the reason for the refund?")
					arguments = map[string]string{"message": "It is broken", "task": task}
				}
				result, _ := assertAgentCall(t, session, "refunds_refund", arguments, "The refund is approved.")
				data := result.Content[1].(*mcp.TextContent).Text
				if data != `{"reason":"It is broken","request":"Refund order 1042"}` || result.StructuredContent != nil {
					t.Fatalf("got the data %s and the structuredContent %v", data, result.StructuredContent)
				}
			}
		}
	}
}

// slowAgent works until it is told to finish.
type slowAgent struct {
	url           string
	runs, cancels atomic.Int32
	finish        chan struct{}
	requestsInput atomic.Bool  // in place of finishing
	credentials   atomic.Value // of the last request
	trace         atomic.Value // the W3C headers of the last POST
}

func newSlowAgent(t *testing.T) *slowAgent {
	agent := &slowAgent{finish: make(chan struct{})}
	rpc := a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(agent))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		agent.credentials.Store(r.Header.Get("Authorization") + r.Header.Get("X-Key"))
		if r.Method == http.MethodPost {
			agent.trace.Store(r.Header.Get("Traceparent") + " " + r.Header.Get("Tracestate"))
			rpc.ServeHTTP(w, r)
			return
		}
		fmt.Fprint(w, `{"name":"slow","capabilities":{"streaming":true},"supportedInterfaces":[{"url":"/","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]}`)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	agent.url = server.URL
	return agent
}

func (a *slowAgent) Execute(ctx context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	a.runs.Add(1)
	return func(yield func(a2a.Event, error) bool) {
		first := a2a.NewArtifactEvent(task, a2a.NewTextPart("before, "))
		yield(a2a.NewSubmittedTask(task, task.Message), nil)
		yield(first, nil)
		for yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateWorking, a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("Working"))), nil) {
			select {
			case <-time.After(100 * time.Millisecond):
			case <-a.finish:
				if a.requestsInput.Load() {
					yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateInputRequired, nil), nil)
					return
				}
				yield(a2a.NewArtifactUpdateEvent(task, first.Artifact.ID, a2a.NewTextPart("after")), nil)
				yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil), nil)
				return
			case <-ctx.Done():
				return
			}
		}
	}
}

func (a *slowAgent) Cancel(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	a.cancels.Add(1)
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCanceled, nil), nil)
	}
}

const (
	slowCallParams       = `"name":"slow","arguments":{"message":"go"}`
	agentTasksCapability = `{"extensions":{"io.modelcontextprotocol/tasks":{}}}`
)

// Each way to start a call returns once the bridge knows the agent's task, with a
// function that fetches the result.
var agentCallModes = map[string]func(*testing.T, *bridgetest.Client) func() []byte{
	"resume": func(_ *testing.T, client *bridgetest.Client) func() []byte {
		session := client.Initialize(core.Version20251125, "{}")
		call := session.CallTool("slow", `{"message":"go"}`)
		call.Until(core.MethodProgress)
		return func() []byte { return session.Resume(call.LastEventID).Result() }
	},
	"task of 2025": func(t *testing.T, client *bridgetest.Client) func() []byte {
		session := client.Initialize(core.Version20251125, "{}")
		sendRequest := func(method, params string) []byte { return session.Post(bridgetest.Request(method, params)).Result() }
		id := `{"taskId":` + string(jsonrpc.Get(sendRequest(core.MethodCallTool, `{`+slowCallParams+`,"task":{}}`), "task", "taskId")) + `}`
		bridgetest.WaitUntil(t, "the task's status", func() bool { return strings.Contains(string(sendRequest(core.MethodGetTask, id)), `"Working"`) })
		return func() []byte { return sendRequest(core.MethodTaskResult, id) }
	},
	"task of 2026": func(t *testing.T, client *bridgetest.Client) func() []byte {
		id := `{"taskId":` + string(jsonrpc.Get(client.Modern(core.MethodCallTool, `{`+slowCallParams+`}`, agentTasksCapability).Result(), "taskId")) + `}`
		wait := func(key string) (value []byte) {
			bridgetest.WaitUntil(t, "the task's "+key, func() bool {
				value = jsonrpc.Get(client.Modern(core.MethodGetTask, id, agentTasksCapability).Result(), key)
				return value != nil
			})
			return value
		}
		wait("statusMessage")
		return func() []byte { return wait("result") }
	},
}

func TestA2A2MCPCallSurvivesARestart(t *testing.T) {
	t.Parallel()
	for mode, start := range agentCallModes {
		for end, stop := range map[string]func(*bridgetest.Process){
			"killed":  (*bridgetest.Process).Kill,
			"stopped": func(p *bridgetest.Process) { p.Stop() },
		} {
			t.Run(mode+" "+end, func(t *testing.T) {
				t.Parallel()
				agent := newSlowAgent(t)
				process := bridgetest.Start(t, "a2a2mcp", "--drain", "10ms", "--task-after", "10ms", agent.url)
				fetch := start(t, &bridgetest.Client{T: t, URL: process.URL + "/mcp"})
				stop(process)
				close(agent.finish)
				process.Restart()
				if result := string(fetch()); !strings.Contains(result, `[{"type":"text","text":"before, after"}`) || strings.Contains(result, "isError") {
					t.Errorf("the result is %s", result)
				}
				if agent.runs.Load() != 1 || agent.cancels.Load() != 0 {
					t.Errorf("the agent ran %d times, and was cancelled %d times", agent.runs.Load(), agent.cancels.Load())
				}
			})
		}
	}
}

func TestA2A2MCPCancellationReachesTheAgent(t *testing.T) {
	t.Parallel()
	agent := newSlowAgent(t)
	client := &bridgetest.Client{T: t, URL: bridgetest.Start(t, "a2a2mcp", agent.url).URL + "/mcp"}
	session := client.Initialize(core.Version20251125, "{}")
	session.CallTool("slow", `{"message":"go"}`).Until(core.MethodProgress)
	session.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`).Expect(http.StatusAccepted)
	bridgetest.WaitUntil(t, "the cancellation", func() bool { return agent.cancels.Load() == 1 })
}

func TestA2A2MCPCancellationDuringElicitation(t *testing.T) {
	t.Parallel()
	const elicits = `{"elicitation":{}}`
	// cancelTask lets the agent request input once there is an MCP task, and then cancels that.
	cancelTask := func(t *testing.T, agent *slowAgent, id []byte, sendRequest func(method, params string) []byte) {
		close(agent.finish)
		params := `{"taskId":` + string(id) + `}`
		bridgetest.WaitUntil(t, "the input request", func() bool {
			return strings.Contains(string(sendRequest(core.MethodGetTask, params)), `"input_required"`)
		})
		sendRequest(core.MethodCancelTask, params)
	}
	for mode, cancel := range map[string]func(*testing.T, *slowAgent, *bridgetest.Client){
		"call": func(_ *testing.T, agent *slowAgent, client *bridgetest.Client) {
			close(agent.finish)
			session := client.Initialize(core.Version20251125, elicits)
			session.CallTool("slow", `{"message":"go"}`).Until(core.MethodElicit)
			session.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`).Expect(http.StatusAccepted)
		},
		"deleted session": func(_ *testing.T, agent *slowAgent, client *bridgetest.Client) {
			close(agent.finish)
			session := client.Initialize(core.Version20251125, elicits)
			session.CallTool("slow", `{"message":"go"}`).Until(core.MethodElicit)
			session.Do(http.MethodDelete, "")
		},
		"deleted session, before the input request": func(_ *testing.T, _ *slowAgent, client *bridgetest.Client) {
			session := client.Initialize(core.Version20251125, elicits)
			session.CallTool("slow", `{"message":"go"}`).Until(core.MethodProgress)
			session.Do(http.MethodDelete, "")
		},
		"task of 2025": func(t *testing.T, agent *slowAgent, client *bridgetest.Client) {
			session := client.Initialize(core.Version20251125, elicits)
			sendRequest := func(method, params string) []byte { return session.Post(bridgetest.Request(method, params)).Result() }
			cancelTask(t, agent, jsonrpc.Get(sendRequest(core.MethodCallTool, `{`+slowCallParams+`,"task":{}}`), "task", "taskId"), sendRequest)
		},
		"task of 2026": func(t *testing.T, agent *slowAgent, client *bridgetest.Client) {
			sendRequest := func(method, params string) []byte {
				return client.Modern(method, params, `{"elicitation":{},`+agentTasksCapability[1:]).Result()
			}
			cancelTask(t, agent, jsonrpc.Get(sendRequest(core.MethodCallTool, `{`+slowCallParams+`}`), "taskId"), sendRequest)
		},
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			agent := newSlowAgent(t)
			agent.requestsInput.Store(true)
			cancel(t, agent, &bridgetest.Client{T: t, URL: bridgetest.Start(t, "a2a2mcp", "--task-after", "10ms", agent.url).URL + "/mcp"})
			bridgetest.WaitUntil(t, "the cancellation", func() bool { return agent.cancels.Load() == 1 })
			if runs := agent.runs.Load(); runs != 1 {
				t.Errorf("the agent ran %d times", runs)
			}
		})
	}
}

func TestCancellingAnInputRequiredTaskReachesTheAgent(t *testing.T) {
	t.Parallel()
	agent := newSlowAgent(t)
	agent.requestsInput.Store(true)
	close(agent.finish)
	p := bridgetest.Start(t, "serve", "--config", writeServeConfig(t, `{"servers": {"slow": {"type": "a2a", "url": "`+agent.url+`", "bridge": {"a2a": true}}}}`))
	var inputRequired string
	bridgetest.WaitUntil(t, "the input request", func() bool { // the card may be late
		inputRequired = callServedSkill(t, p, "/slow/a2a", "slow", `{"message":"go"}`)
		return strings.Contains(inputRequired, "TASK_STATE_INPUT_REQUIRED")
	})
	id := jsonrpc.Get([]byte(inputRequired), "result", "task", "id")
	newServeClient(t, p, "/slow/a2a").Post(bridgetest.Request("CancelTask", `{"id":`+string(id)+`}`)).Result()
	bridgetest.WaitUntil(t, "the cancellation", func() bool { return agent.cancels.Load() == 1 })
	assertEqual(t, "runs", agent.runs.Load(), 1)
}

func TestA2A2MCPCancelsAfterTheInputTimeout(t *testing.T) {
	t.Parallel()
	agent := newSlowAgent(t)
	agent.requestsInput.Store(true)
	close(agent.finish)
	client := &bridgetest.Client{T: t, URL: bridgetest.Start(t, "a2a2mcp", "--retention", "100ms", agent.url).URL + "/mcp"}
	client.Modern(core.MethodCallTool, `{`+slowCallParams+`}`, `{"elicitation":{}}`).Result()
	bridgetest.WaitUntil(t, "the cancellation", func() bool { return agent.cancels.Load() == 1 })
}

func TestA2A2MCPKilledBeforeTheTaskHasAnID(t *testing.T) {
	t.Parallel()
	var messages atomic.Int32
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			_, _ = io.Copy(io.Discard, r.Body) // or the server would not see the bridge go
			messages.Add(1)
			<-r.Context().Done()
		}
		fmt.Fprint(w, `{"name":"slow","url":"/","protocolVersion":"0.3.0"}`)
	}))
	t.Cleanup(agent.Close)
	process := bridgetest.Start(t, "a2a2mcp", agent.URL)
	session := (&bridgetest.Client{T: t, URL: process.URL + "/mcp"}).Initialize(core.Version20251125, "{}")
	call := session.CallTool("slow", `{"message":"go"}`)
	call.Event()
	bridgetest.WaitUntil(t, "the message", func() bool { return messages.Load() == 1 })
	process.Kill()
	process.Restart()
	if err := session.Resume(call.LastEventID).Error(); !strings.Contains(err.Message, "may have run") || messages.Load() != 1 {
		t.Errorf("after %d messages: %v", messages.Load(), err)
	}
}

func TestA2A2MCPCredentials(t *testing.T) {
	t.Parallel()
	a, b, c := newSlowAgent(t), newSlowAgent(t), newSlowAgent(t)
	process := bridgetest.Start(t, "a2a2mcp", "-H", "a=X-Key: for a=", "-H", b.url+"=Authorization: Bearer b", "a="+a.url, "b="+b.url+"/rpc", "c="+c.url)
	client := &bridgetest.Client{T: t, URL: process.URL + "/mcp", Headers: []string{"Authorization: Bearer host"}}
	session := client.Initialize(core.Version20251125, "{}")
	for tool, want := range map[string]struct {
		agent       *slowAgent
		credentials string
	}{"a": {a, "for a="}, "b": {b, "Bearer b"}, "c": {c, ""}} {
		close(want.agent.finish)
		text := session.CallTool(tool, `{"message":"go"}`).ToolText()
		if got := want.agent.credentials.Load(); text != "before, after" || got != want.credentials {
			t.Errorf("%s gave %q and was sent %q, want %q", tool, text, got, want.credentials)
		}
	}

	for errorText, args := range map[string][]string{
		"which agent it is for": {"-H", "X-Key: secret", a.url, b.url},
		"no agent's":            {"-H", "z=X-Key: secret", a.url},
		"for one origin":        {"--client-id", "me", "--client-secret", "secret", a.url, b.url},
		"http:// or https://":   {"agent.example"},
		"named twice":           {a.url, a.url},
		"--verify-card":         {"--verify-card", os.DevNull, a.url},
		"an agent's URL":        {},
	} {
		output, err := exec.CommandContext(t.Context(), bridgetest.Binary(t), append([]string{"a2a2mcp"}, args...)...).CombinedOutput()
		if err == nil || !strings.Contains(string(output), errorText) || strings.Contains(string(output), "secret") {
			t.Errorf("%q: error %v, output %s", args, err, output)
		}
	}
}

func TestA2A2MCPMakesNoTaskForARevisionWithoutThem(t *testing.T) {
	t.Parallel()
	agent := newSlowAgent(t)
	close(agent.finish)
	session := (&bridgetest.Client{T: t, URL: bridgetest.Start(t, "a2a2mcp", agent.url).URL + "/mcp"}).Initialize(core.Version20250618, "{}")
	assertEqual(t, "result", session.Post(bridgetest.Request(core.MethodCallTool, `{`+slowCallParams+`,"task":{}}`)).ToolText(), "before, after")
}
