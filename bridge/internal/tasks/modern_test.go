package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestTaskOutlivesItsClientAndTheProcess(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		sink := f.startCall(core.MethodCallTool, `"name":"slow"`)
		task := fmt.Sprintf(`"taskId":%s`, jsonrpc.Get(sink.Expect(f).Result, "taskId"))
		call, firstConn := f.server.TakeCall(f, core.MethodCallTool), f.server.LastConn()
		sink.Token.Cancel("the client disconnected")
		f.session.Close()
		f.openSession()
		call.Sink.Deliver(core.NewNotification(core.MethodProgress, []byte(`{"progressToken":1,"progress":1,"message":"halfway"}`)))
		f.expectResponse(core.MethodGetTask, task, `"status":"working"`, `"statusMessage":"halfway"`, `"ttlMs":864`)
		if firstConn.IsClosed() || f.server.CountCancelled() != 0 {
			f.Fatal("the running task was closed or cancelled")
		}

		call.Sink.Deliver(newResult(exactResult))
		if !firstConn.IsClosed() || len(f.tasks.running) != 0 {
			f.Error("the finished task still holds its connection or memory")
		}
		before := f.expectResponse(core.MethodGetTask, task, `"status":"completed"`, `"result":`+exactResult, "!halfway")
		f.restartLayer()
		f.expectResponse(core.MethodGetTask, task, string(before.Result))
		f.expectResponse(core.MethodCancelTask, task, `"result":{"resultType":"complete"}`)
	})
}

func TestCallsThatDoNotBecomeTasks(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		for _, early := range []string{exactResult, `{"resultType":"input_required","requestState":"s"}`, `{"resultType":"task","taskId":"theirs"}`} {
			_, response := f.relayCall(core.MethodCallTool, `"name":"quick"`, newResult(early))
			mcptest.ExpectText(f, response, `"result":`+early)
		}
		request, response := f.relayCall(core.MethodGetTask, `"taskId":"theirs"`, newResult(`{"taskId":"theirs"}`))
		mcptest.ExpectText(f, request, `"taskId":"theirs"`)
		mcptest.ExpectText(f, response, `"result":{"taskId":"theirs"}`)

		f.session.Capabilities = "{}"
		undeclared := f.startCall(core.MethodCallTool, `"name":"slow","task":{}`)
		advanceClock(2 * DefaultAfter)
		f.server.TakeCall(f, core.MethodCallTool).Sink.Deliver(newResult(exactResult))
		undeclared.Expect(f, exactResult)
		if f.ends != nil {
			f.Errorf("OnTaskEnd got %q", f.ends)
		}
	})
}

func TestEachOutcomeIsStoredAndReportedOnce(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		const rpcError = `{"code":7,"message":"broke","data":[1.10]}`
		failed, call := f.startTask()
		call.Sink.Deliver(core.NewError(&jsonrpc.Error{Code: 7, Message: "broke", Data: []byte("[1.10]")}))
		f.expectResponse(core.MethodGetTask, failed, `"status":"failed"`, `"error":`+rpcError, `"statusMessage":"broke"`)

		cancelled, _ := f.startTask()
		f.expectResponse(core.MethodCancelTask, cancelled)
		synctest.Wait()
		f.expectResponse(core.MethodGetTask, cancelled, `"status":"cancelled"`)
		if f.server.CountCancelled() != 1 {
			f.Error("the call was not cancelled")
		}

		completed, call := f.startTask()
		call.Sink.Deliver(newResult(exactResult))
		interrupted, _ := f.startTask()
		f.restartLayer()
		f.expectResponse(core.MethodGetTask, interrupted, `"status":"failed"`, "was not run again")
		f.expectCallCount(0)
		want := []string{
			failed + " ann slow " + rpcError, cancelled + " ann slow " + string(core.NewError(core.ErrCancelled).Error),
			completed + " ann slow " + exactResult, interrupted + " ann slow " + string(core.NewError(errInterrupted).Error),
		}
		if !slices.Equal(f.ends, want) {
			f.Errorf("OnTaskEnd got\n%s\nwant\n%s", strings.Join(f.ends, "\n"), strings.Join(want, "\n"))
		}
	})
}

func TestTaskFailsIfTheStoreIsFull(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		f.diskOptions.MaxSize = 1 << 20
		f.restartLayer()
		task, call := f.startTask()
		filler, err := f.store.Create("filler", eventstore.Tasks)
		bridgetest.Must(f, err)
		stream, cursor, err := filler.Begin(eventstore.Finite, nil)
		bridgetest.Must(f, err)
		cursor.Close()
		for !errors.Is(filler.Append(stream, make([]byte, 64<<10)), eventstore.ErrFull) {
			advanceClock(time.Millisecond)
		}
		call.Sink.Deliver(newResult(`{"big":"` + strings.Repeat("x", 4<<20) + `"}`))
		f.expectResponse(core.MethodGetTask, task, `"status":"failed"`, "its result was lost")
	})
}

func TestTaskResumesFromItsCheckpoint(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		task, call := f.startTask()
		call.Sink.Checkpoint(core.NewRequest(core.MethodCallTool, []byte(`{"name":"resume"}`)))
		f.restartLayer()
		f.expectResponse(core.MethodGetTask, task, `"status":"working"`)
		call = f.server.TakeCall(f, core.MethodCallTool)
		mcptest.ExpectText(f, call.Request, "resume")
		call.Sink.Deliver(newResult(exactResult))
		f.expectResponse(core.MethodGetTask, task, exactResult)
		f.expectCallCount(1)
	})
}

func TestTaskRequestsInput(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		const requests = `{"a":{"method":"m","params":{"q":1}},"b":{"method":"m","params":{"q":2}}}`
		task, call := f.startTask()
		seenKeys := map[string]bool{}
		for round := range 2 {
			call.Sink.Deliver(newResult(fmt.Sprintf(`{"resultType":"input_required","requestState":"s%d","inputRequests":%s}`, round, requests)))
			state := f.expectResponse(core.MethodGetTask, task, `"status":"input_required"`, "!requestState")
			for key, request := range jsonrpc.Members(jsonrpc.Get(state.Result, "inputRequests")) {
				if seenKeys[string(key)] {
					f.Fatalf("the key %s was used before", key)
				}
				seenKeys[string(key)] = true
				f.expectCallCount(round + 1)
				f.expectResponse(core.MethodUpdateTask, fmt.Sprintf(`%s,"inputResponses":{"a":0,%s:%s,%[2]s:"twice"}`, task, key, request))
				f.expectResponse(core.MethodGetTask, task, "!"+string(key))
			}
			call = f.server.TakeCall(f, core.MethodCallTool)
			mcptest.ExpectText(f, call.Request, `"name":"slow"`, declaresTasks, fmt.Sprintf(`"requestState":"s%d","inputResponses":%s`, round, requests))
		}
		call.Sink.Deliver(newResult(`{"resultType":"input_required","requestState":"later"}`))
		call = f.server.TakeCall(f, core.MethodCallTool)
		mcptest.ExpectText(f, call.Request, `"requestState":"later"`, "!inputResponses")
		call.Sink.Deliver(newResult(exactResult))
		f.expectResponse(core.MethodGetTask, task, `"status":"completed"`, "!inputRequests")
	})
}

func TestTaskEndsWhenTheServerStopsWaitingForInput(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		task, call := f.startTask()
		response := newResult(`{"resultType":"input_required","requestState":"s","inputRequests":{"a":{}}}`)
		var closeInput context.CancelFunc
		response.InputClosed, closeInput = context.WithCancel(f.Context())
		call.Sink.Deliver(response)
		f.expectResponse(core.MethodGetTask, task, `"status":"input_required"`)
		closeInput()
		retry := f.server.TakeCall(f, core.MethodCallTool)
		mcptest.ExpectText(f, retry.Request, `"requestState":"s"`, "!inputResponses")
		retry.Sink.Deliver(newResult(exactResult))
		f.expectResponse(core.MethodGetTask, task, exactResult, "!inputRequests")
	})
}

func TestTaskWithoutAResponseExpires(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		f.options.Retention = time.Hour
		f.restartLayer()
		task, call := f.startTask()
		call.Sink.Deliver(newResult(`{"resultType":"input_required","inputRequests":{"a":{}},"_meta":{"` + inputrequest.MetaAbandon + `":"abandon"}}`))
		advanceClock(time.Hour - time.Second)
		f.expectResponse(core.MethodGetTask, task, `"status":"input_required"`)
		advanceClock(time.Second)
		f.expectResponse(core.MethodGetTask, task, `"status":"failed"`)
		if !call.Token.Cancelled() {
			f.Error("the suspended call was not cancelled")
		}
		mcptest.ExpectText(f, f.server.TakeCall(f, core.MethodCallTool).Request, `"requestState":"abandon"`)
	})
}

func TestTaskIsAnAliasOfTheServersOwn(t *testing.T) {
	created := newResult(`{"resultType":"task","taskId":"theirs","status":"working"}`)
	expectAlias := func(f *fixture, task string) {
		f.restartLayer()
		request, response := f.relayCall(core.MethodGetTask, task, newResult(`{"taskId":"theirs","status":"completed","result":`+exactResult+`}`))
		mcptest.ExpectText(f, request, `"taskId":"theirs"`)
		mcptest.ExpectText(f, response, task, "!theirs")
		f.expectResponse(core.MethodGetTask, task, exactResult)
	}
	for name, test := range map[string]func(*fixture){
		"created late": func(f *fixture) {
			task, call := f.startTask()
			call.Sink.Deliver(created)
			expectAlias(f, task)
		},
		"lost by the server": func(f *fixture) {
			task, call := f.startTask()
			call.Sink.Deliver(created)
			f.restartLayer()
			_, response := f.relayCall(core.MethodGetTask, task, core.NewError(core.ErrUnknownTask))
			mcptest.ExpectText(f, response, task, `"status":"failed"`, "was not run again")
			f.expectResponse(core.MethodGetTask, task, task, `"status":"failed"`)
		},
		"on a replica": func(f *fixture) {
			f.isShared = true
			f.restartLayer()
			_, response := f.relayCall(core.MethodCallTool, `"name":"own"`, created)
			expectAlias(f, fmt.Sprintf(`"taskId":%s`, jsonrpc.Get(mcptest.ExpectText(f, response, "!theirs").Result, "taskId")))
		},
	} {
		t.Run(name, func(t *testing.T) { runWithFakeClock(t, core.Modern, test) })
	}
}

func TestInvalidTaskRequestsAreRejected(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		task, _ := f.startTask()
		f.expectResponse(core.MethodUpdateTask, task, "-32602")
		f.expectResponse(core.MethodListTasks, "", "-32601")
		unsupported := core.NewError(jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "no"))
		for _, other := range []string{"", `"taskId":7`, `"taskId":""`, strings.Replace(task, `:"`, `:"A`, 1)} {
			_, response := f.relayCall(core.MethodCancelTask, other, unsupported)
			mcptest.ExpectText(f, response, "-32602")
		}

		f.session.Capabilities = "{}"
		for _, method := range []string{core.MethodGetTask, core.MethodUpdateTask, core.MethodCancelTask} {
			f.expectResponse(method, task, "-32021", "requiredCapabilities")
		}
		f.expectResponse(core.MethodListen, `"notifications":{"taskIds":[]}`, "-32021")

		f.caller.Identity = "bob"
		f.openSession()
		_, response := f.relayCall(core.MethodGetTask, task, unsupported)
		mcptest.ExpectText(f, response, "-32602")
	})
}

func TestDiscoverOffersTheExtension(t *testing.T) {
	f := newFixture(t, core.Modern)
	_, response := f.relayCall(core.MethodDiscover, "", newResult(`{"capabilities":{"tools":{},"extensions":{"x":1}}}`))
	mcptest.ExpectText(t, response, `{"tools":{},"extensions":{"x":1,"`+core.ExtensionTasks+`":{}}}`)
}

func TestDrainWaitsOnlyForWorkingTasks(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		_, call := f.startTask()
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		f.tasks.Drain(ctx)
		if ctx.Err() == nil {
			f.Error("the drain did not wait")
		}
		ctx, cancel = context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		time.AfterFunc(time.Second, func() { call.Sink.Deliver(newResult(`{"resultType":"input_required","inputRequests":{"a":{}}}`)) })
		f.tasks.Drain(ctx)
		if ctx.Err() != nil {
			f.Error("the drain waited for a task that needs input")
		}
	})
}

// A response that coincides with the timer is delivered once: directly, or through the task.
func TestResponseRacesWithPromotion(t *testing.T) {
	runWithFakeClock(t, core.Modern, func(f *fixture) {
		for n := range 300 {
			sink := f.startCall(core.MethodCallTool, `"name":"near"`)
			call := f.server.TakeCall(f, core.MethodCallTool)
			time.Sleep(DefaultAfter)
			call.Sink.Deliver(newResult(fmt.Sprintf(`{"n":%d}`, n)))
			response := sink.Expect(f)
			if id := jsonrpc.Get(response.Result, "taskId"); id != nil {
				response = f.expectResponse(core.MethodGetTask, `"taskId":`+string(id))
			}
			mcptest.ExpectText(f, response, fmt.Sprintf(`{"n":%d}`, n))
			synctest.Wait()
			if len(sink.Messages)+f.server.CountCancelled() != 0 {
				f.Fatal("a second response, or a cancellation")
			}
		}
	})
}
