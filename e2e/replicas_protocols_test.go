//go:build peers && unix

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestReplicasPassTheConformanceSuite(t *testing.T) {
	s := startReplicas(t, "stdio2http", "--roots", "client", "--", bridgetest.Build(t, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server"))
	for _, revision := range []string{core.Version20251125, core.Version20260728} {
		t.Run(revision, func(t *testing.T) { runClientSuite(t, "server", "--url", s.URL+"/mcp", "--requirements", revision) })
	}
}

func TestReplicasPassTheTasksScenarios(t *testing.T) {
	t.Parallel()
	runTaskScenarios(t, startReplicas(t, tasksCommand...).URL+"/mcp", "lifecycle", "mrtr-input")
}

func TestReplicasForwardResponsesAndIdentities(t *testing.T) {
	t.Parallel()
	tokens := servetest.WriteFile(t, "tokens", "ann: "+annToken+"\nbob: "+bobToken+"\n")
	s := startReplicas(t, appendWhoamiCommand(t, "stdio2http", "--token-file", tokens, "--user-env", "KEY=header:X-Key")...)
	ann := s.newClient(0)
	ann.Headers = []string{"Authorization: Bearer " + annToken, "X-Key: anns-own-key"}
	session := ann.Initialize(core.Version20251125, canRespond)

	interactiveCall := s.newClient(1, session).CallTool("ask", "{}")
	s.newClient(2, session).Respond(interactiveCall.Until(core.MethodElicit), responseFromAnn)
	assertContains(t, interactiveCall.ToolText(), "Ann")
	s.newClient(1, session).CallTool("ask", "{}", "Authorization: Bearer "+bobToken).Expect(http.StatusNotFound)
	s.newClient(1, session).CallTool("ask", "{}", "Authorization: ", `Bridge-Principal: {"Identity":"ann"}`).Expect(http.StatusUnauthorized)

	roundTrip := func() (retry string) {
		inputRequired := ann.Modern(core.MethodCallTool, `{"name":"ask"}`, canRespond).Result()
		for key := range jsonrpc.Members(jsonrpc.Get(inputRequired, "inputRequests")) {
			retry = fmt.Sprintf(`{"name":"ask","requestState":%s,"inputResponses":{%s:%s}}`, jsonrpc.Get(inputRequired, "requestState"), key, responseFromAnn)
		}
		return retry
	}
	assertContains(t, s.newClient(2, ann).Modern(core.MethodCallTool, roundTrip(), canRespond).ToolText(), "Ann")
	orphan := roundTrip()
	s.nodes[0].Stop()
	assertContains(t, s.newClient(2, ann).Modern(core.MethodCallTool, orphan, canRespond).Error().Message, "has no live lease")

	written, _ := filepath.Glob(filepath.Join(s.redis.Dir, "*", "*.aof"))
	var stored []byte
	for _, name := range written {
		data, err := os.ReadFile(name)
		bridgetest.Must(t, err)
		stored = append(stored, data...)
	}
	if text := string(stored); !strings.Contains(text, "Who?") || strings.Contains(text, annToken) || strings.Contains(text, "anns-own-key") {
		t.Error("Redis stored no event, or a credential")
	}
}

func TestReplicasShareA2ATasks(t *testing.T) {
	t.Parallel()
	s := startReplicas(t, "mcp2a2a", "--", bridgetest.Binary(t), "testserver")
	a, b, c := publishedAgent{s.nodes[0], t}, publishedAgent{s.nodes[1], t}, publishedAgent{s.nodes[2], t}
	finished, other := a.sendText("echo kept", false), b.sendText("echo other", false)
	cut, cancelled := a.sendText("count n=1 delay_ms=600000", true), a.sendText("count n=1 delay_ms=600000", true)
	c.assertTask(cut, a2a.Working, "")
	b.requestTask("CancelTask", `{"id":`+string(cancelled.ID)+`}`)
	list := c.newClient("/a2a").Post(bridgetest.Request("ListTasks", "{}")).Result()
	assertContains(t, string(list), string(finished.ID), string(other.ID), string(cut.ID), string(cancelled.ID))

	s.killNode(0)
	c.assertTask(finished, a2a.Completed, "kept")
	b.assertTask(cut, a2a.Failed, "")
	b.assertTask(cancelled, a2a.Canceled, "")
}

func TestReplicasResumeCallsToAgents(t *testing.T) {
	t.Parallel()
	agent := publishAgent(t, "--name", "agent", "--", bridgetest.Binary(t), "testserver")
	s := startReplicas(t, "a2a2mcp", "--task-after", "10ms", agent.URL)
	const arguments = `{"n":100,"delay_ms":60,"tag":"whole"}`
	created := s.newClient(0).Modern(core.MethodCallTool, `{"name":"agent_count","arguments":`+arguments+`}`, tasksCapability).Result()
	task := fmt.Sprintf(`{"taskId":%s}`, jsonrpc.Get(created, "taskId"))
	bridgetest.WaitUntil(t, "the agent has the task", func() bool {
		return strings.Contains(string(s.newClient(0).Modern(core.MethodGetTask, task, tasksCapability).Result()), "whole")
	})
	// Once this call's progress is stored, so are both checkpoints.
	call := s.newClient(0).Initialize(core.Version20251125, "{}")
	stream := call.CallTool("agent_count", arguments)
	stream.Until(core.MethodProgress)

	s.killNode(0)
	assertContains(t, s.newClient(1, call).Resume(stream.LastEventID).ToolText(), "counted 100 for whole")
	waitForTask(s.newClient(2), task, "completed", "counted 100 for whole")
	assertContains(t, string(agent.newClient("/a2a").Post(bridgetest.Request("ListTasks", "{}")).Result()), `"totalSize":2`)
}

// legacyTaskClient makes the requests about tasks of a 2025-11-25 session.
type legacyTaskClient struct{ *bridgetest.Client }

// startTask returns the id of a new task.
func (c legacyTaskClient) startTask(tool, arguments string) string {
	c.T.Helper()
	created := c.Post(bridgetest.Request(core.MethodCallTool, fmt.Sprintf(`{"name":%q,"arguments":%s,"task":{}}`, tool, arguments))).Result()
	return string(jsonrpc.Get(created, "task", "taskId"))
}

func (c legacyTaskClient) requestTask(method, task string) *bridgetest.Response {
	c.T.Helper()
	return c.Post(bridgetest.Request(method, `{"taskId":`+task+`}`))
}

func TestReplicasKeepLegacyTasksThroughADrain(t *testing.T) {
	t.Parallel()
	wait, finish := newWaitArguments(t) // first, so that its file outlasts the nodes
	defer finish()
	// The input request needs a child of its own, to be attributed to that task.
	agent, interactiveClient := publishAgent(t, appendWhoamiCommand(t, "--name", "agent")...), publishAgent(t, appendWhoamiCommand(t, "--name", "asker")...)
	s := startReplicas(t, "a2a2mcp", "--drain", bridgetest.Timeout.String(), agent.URL, interactiveClient.URL)
	moving := legacyTaskClient{s.newClient(0).Initialize(core.Version20251125, canRespond)}
	working, victim, interactiveCall := moving.startTask("agent_wait", wait), moving.startTask("agent_wait", wait), moving.startTask("asker_ask", "{}")
	// A request that waits keeps its session on the node.
	held := legacyTaskClient{s.newClient(0).Initialize(core.Version20251125, "{}")}
	awaited := held.startTask("agent_wait", wait)
	holding := held.requestTask(core.MethodTaskResult, awaited)

	s.nodes[0].Signal(syscall.SIGTERM)
	probe := &bridgetest.Client{T: t, URL: s.nodes[0].URL + "/readyz"}
	bridgetest.WaitUntil(t, "the drain begins", func() bool { return probe.Do(http.MethodGet, "").StatusCode != http.StatusOK })
	assertContains(t, string(legacyTaskClient{s.newClient(1, held.Client)}.requestTask(core.MethodCancelTask, awaited).Result()), `"status":"cancelled"`)
	assertContains(t, holding.Error().Message, "cancelled")

	// The session moves to b, and its first tasks stay behind.
	b, c := legacyTaskClient{s.newClient(1, moving.Client)}, legacyTaskClient{s.newClient(2, moving.Client)}
	later := b.startTask("agent_wait", wait)
	assertContains(t, string(c.Post(bridgetest.Request(core.MethodListTasks, "{}")).Result()), working, victim, interactiveCall, later)

	result := c.requestTask(core.MethodTaskResult, interactiveCall)
	inputRequest := result.Until(core.MethodElicit)
	assertContains(t, string(b.requestTask(core.MethodGetTask, interactiveCall).Result()), `"status":"input_required"`)
	c.Respond(inputRequest, responseFromAnn)
	assertContains(t, result.ToolText(), "Ann")

	assertContains(t, string(c.requestTask(core.MethodCancelTask, victim).Result()), `"status":"cancelled"`)
	result = b.requestTask(core.MethodTaskResult, working)
	finish()
	assertContains(t, result.ToolText(), "waited")
}
