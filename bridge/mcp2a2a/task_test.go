package mcp2a2a_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestAResultReadsBackUntouchedAfterARestart(t *testing.T) {
	t.Parallel()
	const data = `{"items":[],"n":9007199254740993,"f":1.10}`
	a := startAgent(t, fixtureOptions{})
	task := a.sendText(`reply {"with":{"content":[],"structuredContent":` + data + `}}`)
	before := string(a.callMethod("GetTask", idParams(task)).Result())
	a.restart()
	if after := string(a.callMethod("GetTask", idParams(task)).Result()); after != before || !strings.Contains(after, `"data":`+data) {
		t.Errorf("before: %s\nafter: %s", before, after)
	}
}

func TestTasksThatARestartInterruptsFailAndAreNotRunAgain(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	tasks := []*a2a.Event{a.startTask("count"), a.sendText("greet")}
	a.restart()
	for _, task := range tasks {
		if got := summarizeEvent(a.getTask(task)); !strings.HasPrefix(got, "failed: The bridge stopped") {
			t.Error(got)
		}
	}
	if next := a.sendText("echo x"); string(next.ID) == string(tasks[0].ID) || len(a.listCalls(core.MethodCallTool)) != 3 {
		t.Errorf("task %s, after %d calls", next.ID, len(a.listCalls(core.MethodCallTool)))
	}
}

func TestFailures(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	a.expectSummary(a.sendText(`reply {"with":{"content":[{"type":"text","text":"no stock"}],"isError":true}}`), "failed: no stock -> no stock")
	a.expectSummary(a.sendText(`reply {"with":{"code":-32001,"message":"broken"}}`), "failed: broken")
	a.expectSummary(a.sendText(`{"tool":"nope"}`), `rejected: There is no tool named "nope".`)
	a.expectSummary(a.sendText(`reply {"with":{"resultType":"input_required","inputRequests":{"a":{"method":"roots/list"}}}}`),
		"failed: The tool asked for roots/list, which A2A cannot pass on.")
}

func TestElicitationsAreSequentialOnOneTask(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	task := a.sendText("hello")
	a.expectSummary(a.sendReply(task, "greet"), "input-required: First name?")
	a.expectSummary(a.sendReply(task, "Ada"), "input-required: Last name?")
	a.expectCode(a.callMethod("SendMessage", sendParams("x", `"contextId":"other","taskId":`+string(task.ID), "")), jsonrpc.CodeInvalidParams)
	done := a.expectSummary(a.sendReply(task, `{"last":"Lovelace"}`), "completed -> Hello, Ada Lovelace")
	if string(done.ID) != string(task.ID) || string(done.ContextID) != string(task.ContextID) || len(done.History) != 7 {
		t.Errorf("task %s in %s, with %d messages", done.ID, done.ContextID, len(done.History))
	}
	last := a.parseEvent(a.callMethod("GetTask", `{"historyLength":2,"id":`+string(task.ID)+`}`).Result()).History
	if len(last) != 2 || a2a.JoinText(last[0].Parts) != "Last name?" || last[1].Role != a2a.User {
		t.Errorf("history: %+v", last)
	}
	a.expectCode(a.callMethod("SendMessage", sendParams("more", `"taskId":`+string(task.ID), "")), a2a.CodeUnsupported)
}

func TestABusyServerLeavesTheElicitationOpen(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	task := a.sendReply(a.sendText("greet"), "Ada")
	a.setCallError(core.ErrBusy)
	a.callMethod("SendMessage", sendParams("Byron", `"taskId":`+string(task.ID), "")).Expect(http.StatusServiceUnavailable)
	a.setCallError(nil)
	a.expectSummary(a.sendReply(task, "Lovelace"), "completed -> Hello, Ada Lovelace")
}

func TestSigningIn(t *testing.T) {
	t.Parallel()
	const link = `{"mode":"url","message":"Sign in.","url":"https://example.com/in"}`
	for name, first := range map[string]string{
		"asked":   `{"resultType":"input_required","inputRequests":{"k":{"method":"elicitation/create","params":` + link + `}}}`,
		"refused": `{"code":-32042,"message":"no","data":{"elicitations":[` + link + `]}}`,
	} {
		a := startAgent(t, fixtureOptions{})
		a.addTool(name, `"properties":{}`, func(c *call) string {
			if len(a.listCalls(core.MethodCallTool)) == 1 {
				return first
			}
			return textResult("in " + getText(c.InputResponses, "k", "action"))
		})
		task := a.expectSummary(a.sendText(name), "auth-required: Sign in.\nhttps://example.com/in")
		a.expectSummary(a.sendReply(task, "done"), map[string]string{"asked": "completed -> in accept", "refused": "completed -> in "}[name])
	}
}

func TestAnElicitationTimesOut(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{InputTimeout: time.Millisecond})
	task := a.sendText("greet")
	bridgetest.WaitUntil(t, "the task fails", func() bool { return strings.Contains(summarizeEvent(a.getTask(task)), "failed: No input") })
}

func TestCancel(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	for _, task := range []*a2a.Event{a.startTask("count"), a.sendText("greet")} {
		a.expectSummary(a.parseEvent(a.callMethod("CancelTask", idParams(task)).Result()), "canceled")
		a.expectSummary(a.getTask(task), "canceled")
	}
	a.expectCode(a.callMethod("CancelTask", idParams(a.sendText("echo x"))), a2a.CodeNotCancelable)
}

// startLegacyAgent returns an agent over a legacy server, whose calls the test ends.
func startLegacyAgent(t *testing.T, options bridge.AdaptOptions) (*agent, *mcptest.Server) {
	server := &mcptest.Server{Results: map[string]string{
		core.MethodInitialize: `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`,
		core.MethodListTools:  `{"tools":[{"name":"ask","inputSchema":{"type":"object"}}]}`,
	}}
	server.Handle = func(call core.Call) bool {
		return call.Request.Is(core.MethodDiscover) && core.Rejectf(call, jsonrpc.CodeMethodNotFound, "no such method") == nil
	}
	return startAgent(t, fixtureOptions{server: bridge.Revive(bridge.Adapt(server, options), bridge.ReviveOptions{})}), server
}

// startElicitation starts a task whose legacy call elicits, and returns the id of that request too.
func (a *agent) startElicitation(server *mcptest.Server) (*a2a.Event, core.Call, []byte) {
	a.t.Helper()
	stream := a.callMethod("SendStreamingMessage", sendParams("ask", "", ""))
	call, id := server.TakeCall(a.t, core.MethodCallTool), core.NewInputRequestID()
	call.Sink.Deliver(core.NewRequest(core.MethodElicit, jsonrpc.Get([]byte(formRequest("Who?", "name")), "params")).WithID(id))
	return a.expectEvents(stream, "working", "input-required: Who?"), call, id
}

func (a *agent) waitForState(task *a2a.Event, state a2a.State) *a2a.Event {
	a.t.Helper()
	bridgetest.WaitUntil(a.t, "the task is "+state.String(), func() bool {
		task = a.getTask(task)
		return task.Status.State == state
	})
	return task
}

func TestCancelReachesASuspendedLegacyCall(t *testing.T) {
	t.Parallel()
	a, server := startLegacyAgent(t, bridge.AdaptOptions{})
	task, _, _ := a.startElicitation(server)
	a.expectSummary(a.parseEvent(a.callMethod("CancelTask", idParams(task)).Result()), "canceled")
	bridgetest.WaitUntil(t, "the server's call is cancelled", func() bool { return server.CountCancelled() > 0 })
}

func TestTwoTasksHoldElicitationsOnOneLegacyServer(t *testing.T) {
	t.Parallel()
	a, server := startLegacyAgent(t, bridge.AdaptOptions{})
	first, firstCall, firstID := a.startElicitation(server)
	second, secondCall, secondID := a.startElicitation(server)
	for _, c := range []struct {
		task *a2a.Event
		call core.Call
		id   []byte
		name string
	}{{first, firstCall, firstID, "Ada"}, {second, secondCall, secondID, "Bob"}} {
		a.expectSummary(a.getTask(c.task), "input-required: Who?")
		a.callMethod("SendMessage", sendParams(c.name, `"taskId":`+string(c.task.ID), returnImmediately)).Result()
		bridgetest.WaitUntil(t, "the server gets the response", func() bool { return server.CountReceived(c.name) > 0 })
		mcptest.ExpectText(t, server.Received(c.name)[0], `"id":`+string(c.id))
		c.call.Sink.Deliver(core.NewResult([]byte(textResult(c.name))))
		a.expectSummary(a.waitForState(c.task, a2a.Completed), "completed -> "+c.name)
	}
}

func TestTaskFollowsALegacyCallThatStopsWaitingForInput(t *testing.T) {
	t.Parallel()
	a, server := startLegacyAgent(t, bridge.AdaptOptions{})
	task, call, _ := a.startElicitation(server)
	call.Sink.Deliver(core.NewResult([]byte(textResult("used the default"))))
	a.expectSummary(a.waitForState(task, a2a.Completed), "completed -> used the default")

	task, _, _ = a.startElicitation(server)
	server.LastConn().Fail(errors.New("the server exited"))
	a.waitForState(task, a2a.Failed)
	if count := server.CountReceived(core.MethodCallTool); count != 2 {
		t.Errorf("the server got %d calls", count)
	}
}

func TestTaskFailsWhenItsLegacyCallTimesOut(t *testing.T) {
	t.Parallel()
	a, server := startLegacyAgent(t, bridge.AdaptOptions{InputTimeout: time.Millisecond})
	task, _, _ := a.startElicitation(server)
	if got := summarizeEvent(a.waitForState(task, a2a.Failed)); !strings.Contains(got, "--input-timeout") {
		t.Error(got)
	}
}

func TestCancelAsAReplyRunsNoTool(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	a.expectSummary(a.sendReply(a.sendText("echo"), "cancel"), "canceled: No tool was called.")
	if calls := a.listCalls(core.MethodCallTool); calls != nil {
		t.Errorf("called %s", calls[0].Raw)
	}
}

func TestContextPartsAreNotArguments(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	const params = `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"echo hello"},{"text":"For context:"},{"text":"[root] handed over"}]}}`
	a.expectSummary(a.parseEvent(a.callMethod("SendMessage", params).Result()), "completed -> hello")
}

func TestASentenceIsConfirmedBeforeItsToolRuns(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	task := a.expectSummary(a.sendText("Please run echo on /data"), `input-required: Call echo with {"text":"/data"}? Answer yes or no.`)
	a.expectSummary(a.sendReply(task, "yes"), "completed -> /data")
}

func TestRepliesToElicitations(t *testing.T) {
	t.Parallel()
	const (
		field = `{"message":"?","requestedSchema":{"type":"object","properties":{"name":{"type":"string"}}}}`
		empty = `{"message":"?","requestedSchema":{"type":"object","properties":{}}}`
		link  = `{"message":"?","mode":"url","url":"https://example.com/"}`
	)
	a := startAgent(t, fixtureOptions{})
	a.addTool("elicit", `"properties":{"params":{}}`, func(c *call) string {
		if c.InputResponses != nil {
			return textResult(getText(c.InputResponses, "k"))
		}
		return `{"resultType":"input_required","inputRequests":{"k":{"method":"elicitation/create","params":` + getText(c.Arguments, "params") + `}}}`
	})
	for _, c := range []struct{ params, reply, want string }{
		{field, "no", `{"action":"accept","content":{"name":"no"}}`},
		{field, "Decline", `{"action":"decline"}`},
		{field, "Cancel.", `{"action":"cancel"}`},
		{empty, "ok", `{"action":"accept","content":{}}`},
		{empty, "no", `{"action":"decline"}`},
		{link, "done", `{"action":"accept"}`},
		{link, "no", `{"action":"decline"}`},
	} {
		a.expectSummary(a.sendReply(a.sendText(`elicit {"params":`+c.params+`}`), c.reply), "completed -> "+c.want)
	}
}

func TestAStreamResumesFromLastEventID(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	stream := a.callMethod("SendStreamingMessage", sendParams("count", "", ""))
	a.allowSteps(1)
	task := a.expectEvents(stream, "working", "working: 1 of 3")
	stream.Cut()
	resumeAt := "Last-Event-ID: " + stream.LastEventID

	a.allowSteps(1)
	bridgetest.WaitUntil(t, "the tool continues", func() bool { return summarizeEvent(a.getTask(task)) == "working: 2 of 3" })
	fresh := a.callMethod("SubscribeToTask", idParams(task))
	a.expectEvents(fresh, "working: 2 of 3")
	a.allowSteps(1)
	a.expectEvents(fresh, "working: 3 of 3", "artifact counted", "completed")
	a.expectEnd(fresh)

	a.restart()
	resumed := a.callMethod("SubscribeToTask", idParams(task), resumeAt)
	a.expectEvents(resumed, "working: 1 of 3", "working: 2 of 3", "working: 3 of 3", "artifact counted", "completed")
	a.expectEnd(resumed)

	a.expectCode(a.callMethod("SubscribeToTask", idParams(task)), a2a.CodeUnsupported)
	a.expectCode(a.callMethod("SubscribeToTask", idParams(task), "Last-Event-ID: "+resumed.LastEventID), a2a.CodeUnsupported)
	a.expectCode(a.callMethod("SubscribeToTask", idParams(task), "Last-Event-ID: x"), jsonrpc.CodeInvalidParams)
	a.expectCode(a.callMethod("SendStreamingMessage", sendParams("count", "", ""), resumeAt), a2a.CodeUnsupported)
	if n := len(a.listCalls(core.MethodCallTool)); n != 1 {
		t.Errorf("the tool ran %d times", n)
	}
}

func TestStreamsEndAtAnElicitationAndContinueAfterIt(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	stream := a.callMethod("SendStreamingMessage", sendParams("greet", "", ""))
	task := a.expectEvents(stream, "working", "input-required: First name?")
	a.expectEnd(stream)
	a.sendReply(task, "Ada")
	watcher := a.callMethod("SubscribeToTask", idParams(task))
	a.expectEvents(watcher, "input-required: Last name?")
	for _, stream := range []*bridgetest.Response{a.callMethod("SendStreamingMessage", sendParams("L", `"taskId":`+string(task.ID), "")), watcher} {
		a.expectEvents(stream, "working", "artifact Hello, Ada L", "completed")
		a.expectEnd(stream)
	}
}

func TestAServerThatRequiresTasksIsPolled(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	a.addTool("job", `"properties":{}`, func(c *call) string {
		if !c.DeclaresTasks() {
			return `{"code":-32021,"message":"no","data":{"requiredCapabilities":{"extensions":{"` + core.ExtensionTasks + `":{}}}}}`
		}
		return `{"resultType":"task","taskId":"job-1","status":"working"}`
	})
	a.handlers["job-1"] = func(*call) string {
		const asking = `{"status":"input_required","pollIntervalMs":1,"inputRequests":{"q":%s}}`
		switch updates, gets := a.listCalls(core.MethodUpdateTask), len(a.listCalls(core.MethodGetTask)); gets {
		case 1:
			return `{"status":"working","statusMessage":"queued","pollIntervalMs":1}`
		case 4:
			return `{"status":"completed","result":` + textResult(getText(updates[0].InputResponses, "q", "content", "size")) + `}`
		default: // the third poll does not show the response yet
			return fmt.Sprintf(asking, formRequest("Size?", "size"))
		}
	}
	task := a.expectEvents(a.callMethod("SendStreamingMessage", sendParams("job", "", "")), "working", "working: queued", "input-required: Size?")
	a.expectSummary(a.sendReply(task, "L"), "completed -> L")

	a.callMethod("CancelTask", idParams(a.sendText("job"))).Result()
	bridgetest.WaitUntil(t, "the server's task is cancelled", func() bool { return len(a.listCalls(core.MethodCancelTask)) == 1 })
}

func TestTheToolIsGivenTheIDsAndTheTrace(t *testing.T) {
	t.Parallel()
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	a := startAgent(t, fixtureOptions{})
	task := a.parseEvent(a.callMethod("SendMessage", sendParams("echo x", `"referenceTaskIds":["t"]`, ""), "traceparent: "+trace).Result())
	meta := a.listCalls(core.MethodCallTool)[0].Meta
	want := fmt.Sprintf(`{"taskId":%s,"contextId":%s,"messageId":"m","referenceTaskIds":["t"]}`, task.ID, task.ContextID)
	if getText(meta, mcp2a2a.MetaKey) != want || getText(meta, "traceparent") != trace {
		t.Errorf("_meta is %s", meta)
	}
}

func TestConcurrentSendsGetTheirOwnResults(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	var senders sync.WaitGroup
	for i := range 16 {
		senders.Go(func() {
			for j := range 20 {
				words := fmt.Sprint(i, "-", j, strings.Repeat("x", j*j*j*10))
				if got := summarizeEvent(a.sendText("echo " + words)); got != "completed -> "+words {
					t.Errorf("%.20s: got %.40s", words, got)
				}
			}
		})
	}
	senders.Wait()
}

func TestRetentionRemovesOldTasksAndTheirIDsNameNoOthers(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{store: eventstore.DiskOptions{MaxSize: 1 << 20}})
	oldest := a.sendText("echo first")
	for range 100 {
		a.sendText("echo " + strings.Repeat("x", 20_000))
	}
	a.expectCode(a.callMethod("GetTask", idParams(oldest)), a2a.CodeTaskNotFound)
}

func TestATaskWhoseResultFindsTheStoreFullFailsAndSaysSo(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{store: eventstore.DiskOptions{MaxSize: 1 << 20}})
	a.addTool("flood", `"properties":{}`, func(c *call) string {
		large := strings.Repeat("x", 100_000)
		for range 20 {
			c.sendProgress(`{"progress":1,"message":"` + large + `"}`)
		}
		return textResult(large)
	})
	if got := summarizeEvent(a.sendText("flood")); !strings.HasPrefix(got, "failed: The outcome could not be stored") || !strings.Contains(got, "--store-size") {
		t.Errorf("%.200s", got)
	}
	a.expectSummary(a.sendText("echo hi"), "completed -> hi")
}
