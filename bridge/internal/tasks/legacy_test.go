package tasks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestLegacyTasksAreOfferedByRevision(t *testing.T) {
	f := newFixture(t, core.Legacy)
	_, response := f.relayCall(core.MethodInitialize, "", newResult(`{"protocolVersion":"2025-11-25","capabilities":{}}`))
	mcptest.ExpectText(t, response, `"requests":{"tools":{"call":{}}}`)
	_, response = f.relayCall(core.MethodListTools, "", newResult(`{"tools":[{"name":"a"},{"name":"b"}]}`))
	mcptest.ExpectText(t, response, `[{"name":"a","execution":{"taskSupport":"optional"}},{"name":"b","execution":{"taskSupport":"optional"}}]`)
	f.openSession()
	_, response = f.relayCall(core.MethodInitialize, "", newResult(`{"protocolVersion":"2025-06-18","capabilities":{}}`))
	mcptest.ExpectText(t, response, "!tasks")

	f.options.Legacy = false
	f.restartLayer()
	if f.session.Conn != core.Conn(f.server.LastConn()) {
		t.Error("without Options.Legacy, a legacy client does not get the server's own connection")
	}
}

// requestInput sends an elicitation on a call, and returns the server's id for it.
func requestInput(call core.Call, message string) []byte {
	id := core.NewInputRequestID()
	call.Sink.Deliver(core.NewRequest(core.MethodElicit, fmt.Appendf(nil, `{"message":%q}`, message)).WithID(id))
	return id
}

func TestLegacyTaskLifecycle(t *testing.T) {
	runWithFakeClock(t, core.Legacy, func(f *fixture) {
		task, call := f.startTask()
		related := `"` + core.MetaRelatedTask + `":{` + task + `}`
		mcptest.ExpectText(f, call.Request, `!"task"`)
		if !call.Request.RunsAsTask {
			f.Error("RunsAsTask is not set")
		}
		call.Sink.Deliver(core.NewNotification(core.MethodProgress, []byte(`{"progressToken":9,"progress":1}`)))
		f.session.Unrelated.Expect(f, `"progressToken":"mine"`, related)

		serverID := requestInput(call, "sure?")
		f.expectResponse(core.MethodGetTask, task, `"status":"input_required"`, `"ttl":`, `"pollInterval":`)
		result := f.startCall(core.MethodTaskResult, task)
		request := result.Expect(f, "sure?", related)
		bridgetest.Must(f, f.session.Send(newResult(`{"action":"accept"}`).WithID(request.ID)))
		mcptest.ExpectText(f, f.server.Received("accept")[0], `"id":`+string(serverID))
		f.expectResponse(core.MethodGetTask, task, `"status":"working"`)

		cancelled := f.startCall(core.MethodTaskResult, task)
		cancelled.Token.Cancel("")
		if !cancelled.Expect(f).Cancelled() || f.server.CountCancelled() != 0 {
			f.Error("cancelling tasks/result did not end it, or reached the task")
		}
		call.Sink.Deliver(newResult(exactResult))
		result.Expect(f, exactResult[:len(exactResult)-1], related)
		f.restartLayer()
		f.expectResponse(core.MethodGetTask, task, `"status":"failed"`, "statusMessage") // by isError
		f.expectResponse(core.MethodTaskResult, task, "9007199254740993", related)
		f.expectResponse(core.MethodCancelTask, task, "-32602")

		task, _ = f.startTask()
		f.expectResponse(core.MethodCancelTask, task, `"status":"cancelled"`)
		f.expectResponse(core.MethodTaskResult, task, `"error"`, "cancelled")
		f.expectResponse(core.MethodGetTask, `"taskId":"unknown"`, "-32602")
	})
}

// A client may disconnect from tasks/result, which does not end that call, and repeat it.
func TestInputRequestsGoToTheNewestResultWaiter(t *testing.T) {
	runWithFakeClock(t, core.Legacy, func(f *fixture) {
		task, call := f.startTask()
		older := f.startCall(core.MethodTaskResult, task)
		requestInput(call, "first")
		older.Expect(f, "first")
		newest := f.startCall(core.MethodTaskResult, task)
		first := newest.Expect(f, "first")
		withdrawnID := requestInput(call, "second")
		second := newest.Expect(f, "second")

		call.Sink.Deliver(core.NewNotification(core.MethodCancelled, fmt.Appendf(nil, `{"requestId":%s}`, withdrawnID)))
		f.session.Unrelated.Expect(f, `"requestId":`+string(second.ID))
		f.expectResponse(core.MethodGetTask, task, `"status":"input_required"`)
		for _, request := range []*core.Message{first, first, second} {
			bridgetest.Must(f, f.session.Send(newResult(`{"action":"accept"}`).WithID(request.ID)))
		}
		f.expectResponse(core.MethodGetTask, task, `"status":"working"`)
		if count := f.server.CountReceived("accept"); count != 1 {
			f.Errorf("the server got %d responses to its one open request", count)
		}
		older.Token.Cancel("")
		if !older.Expect(f).Cancelled() {
			f.Error("an input request went to two streams")
		}
		call.Sink.Deliver(newResult(`{"n":1}`))
		newest.Expect(f, `"n":1`)
	})
}

func TestLegacyTasksAreListedBySession(t *testing.T) {
	runWithFakeClock(t, core.Legacy, func(f *fixture) {
		f.session.ID = "one"
		var tasks []string
		for n := range pageSize + 1 {
			task, call := f.startTask()
			tasks = append(tasks, task)
			if n%2 == 0 {
				call.Sink.Deliver(newResult("{}"))
			}
		}
		first := f.expectResponse(core.MethodListTasks, "", append(tasks[1:], "!"+tasks[0])...)
		cursor := fmt.Sprintf(`"cursor":%s`, jsonrpc.Get(first.Result, "nextCursor"))
		f.expectResponse(core.MethodListTasks, cursor, tasks[0], "!"+tasks[1], "!nextCursor")
		f.expectResponse(core.MethodListTasks, `"cursor":"x"`, "-32602")
		f.session.ID = "two"
		f.expectResponse(core.MethodListTasks, "", `{"tasks":[]}`)
		f.expectResponse(core.MethodListTasks, cursor, "-32602")
	})
}

func TestListShowsWhatGetShowsAndReadsNoResult(t *testing.T) {
	runWithFakeClock(t, core.Legacy, func(f *fixture) {
		responses := []*core.Message{newResult("{}"), newResult(exactResult), core.NewError(core.ErrBusy)}
		var want []string
		for n := range 20 {
			task, call := f.startTask()
			advanceClock(pollInterval)
			call.Sink.Deliver(responses[min(n, len(responses))%len(responses)])
			want = append([]string{string(f.expectResponse(core.MethodGetTask, task).Result)}, want...)
		}
		f.restartLayer()
		f.expectResponse(core.MethodListTasks, "", `{"tasks":[`+strings.Join(want, ",")+`]}`)
		// The index's chunk, two probes for expiry, and the task that has an error.
		if count := f.store.readCount.Load(); count > 4 {
			f.Errorf("the list opened %d streams", count)
		}
	})
}
