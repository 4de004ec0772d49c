package bind

import (
	"fmt"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func connectTwoIdentities(t *testing.T, era core.Era, results map[string]string) (below *mcptest.Server, ann, bob *mcptest.Session) {
	below = &mcptest.Server{Results: results}
	bound := New(below, Options{Key: []byte("key")})
	return below, mcptest.Connect(t, bound, core.Caller{Identity: "ann", Era: era}), mcptest.Connect(t, bound, core.Caller{Identity: "bob", Era: era})
}

func TestBindKeepsRequestStateToOneIdentity(t *testing.T) {
	below, ann, bob := connectTwoIdentities(t, core.Modern, map[string]string{core.MethodCallTool: `{"resultType":"input_required","requestState":"s\u00e9"}`})
	state := jsonrpc.Get(ann.Start(core.MethodCallTool, `{"name":"a"}`).Expect(t).Result, "requestState")
	const retry = `{"name":"a","requestState":%s}`
	bob.Start(core.MethodCallTool, fmt.Sprintf(retry, state)).Expect(t, "requestState is unknown")
	bob.Start(core.MethodCallTool, fmt.Sprintf(retry, `"sé"`)).Expect(t, "requestState is unknown")
	ann.Start(core.MethodCallTool, fmt.Sprintf(retry, state)).Expect(t, "input_required")
	if below.CountReceived("requestState") != 1 || below.CountReceived(`"requestState":"sé"`) != 1 {
		t.Errorf("the server got %s", below.FormatReceived())
	}
}

func TestBindKeepsTasksToOneIdentity(t *testing.T) {
	below, ann, bob := connectTwoIdentities(t, core.Modern, map[string]string{
		core.MethodCallTool: `{"resultType":"task","taskId":"t1"}`, core.MethodGetTask: `{"taskId":"t1","result":{"taskId":"a payload"}}`,
	})
	id := string(jsonrpc.Get(ann.Start(core.MethodCallTool, `{"name":"a"}`).Expect(t).Result, "taskId"))
	for _, guess := range []string{id, `"t1"`} {
		for _, method := range []string{core.MethodGetTask, core.MethodUpdateTask, core.MethodCancelTask} {
			bob.Start(method, `{"taskId":`+guess+`}`).Expect(t, "-32602")
		}
		bob.Start(core.MethodListen, `{"notifications":{"taskIds":[`+guess+`]}}`).Expect(t, "-32602")
		bob.Start(core.MethodListen, `{"notifications":{"taskIds":[],"taskIds":[`+guess+`]}}`).Expect(t, "repeated")
	}
	if below.CountReceived("t1") > 0 {
		t.Errorf("the server got %s", below.FormatReceived())
	}

	ann.Start(core.MethodGetTask, `{"taskId":`+id+`}`).Expect(t, `{"taskId":`+id+`,"result":{"taskId":"a payload"}}`)
	notifications := ann.Start(core.MethodListen, `{"notifications":{"taskIds":[`+id+`]}}`)
	listen := below.TakeCall(t, core.MethodListen)
	listen.Sink.Deliver(core.NewNotification(core.MethodAcknowledged, listen.Request.Params))
	listen.Sink.Deliver(core.NewNotification("notifications/tasks", []byte(`{"taskId":"t1"}`)))
	notifications.Expect(t, `[`+id+`]`)
	notifications.Expect(t, id)
	if below.CountReceived(`"t1"`) != 2 {
		t.Errorf("the server got %s", below.FormatReceived())
	}
}

func TestBindListsOnlyAConnectionsOwnTasks(t *testing.T) {
	_, ann, bob := connectTwoIdentities(t, core.Legacy, map[string]string{
		core.MethodCallTool: `{"task":{"taskId":"t1"}}`, core.MethodListTasks: `{"tasks":[{"taskId":"t0"},{"taskId":"t1"}]}`,
	})
	id := string(jsonrpc.Get(ann.Start(core.MethodCallTool, `{"name":"a","task":{}}`).Expect(t).Result, "task", "taskId"))
	ann.Start(core.MethodListTasks, `{}`).Expect(t, `{"tasks":[{"taskId":`+id+`}]}`)
	bob.Start(core.MethodListTasks, `{}`).Expect(t, `{"tasks":[]}`)
}
