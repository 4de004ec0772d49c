//go:build unix

package stored

import (
	"fmt"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// a2aTaskScenario has A2A tasks in each state, and an undelivered push
// notification in each dialect.
var a2aTaskScenario = scenario{
	name: "a2a",
	args: []string{"mcp2a2a", "--allow-private-webhooks", "--", "fixture", "-era", "legacy"},
	write: func(f *fixture) {
		c := f.newClient("/a2a")
		stream := c.Post(bridgetest.Request("SendStreamingMessage", formatMessageParams(`count {"n":2,"ms":100,"text":"streamed ✓"}`, "{}")))
		f.save("completed", textAt(stream.Result(), "task", "id"))
		f.save("first event", stream.LastEventID)
		for stream.Next() != nil { //nolint:revive // reads to the end of the task
		}
		f.save("completed task", string(sendRequest(c, "GetTask", `{"id":%q}`, f.saved["completed"])))

		f.save("canceled", sendMessage(c, `count {"ms":600000}`, `{"returnImmediately":true}`))
		sendRequest(c, "CancelTask", `{"id":%q}`, f.saved["canceled"])
		f.save("input required", sendMessage(c, `ask {"text":"Name?"}`, "{}"))

		f.save("pushed", sendMessage(c, `count {"text":"pushed 1.0"}`, fmt.Sprintf(
			`{"taskPushNotificationConfig":{"url":"%s/webhook/1.0","token":"token 1.0","authentication":{"scheme":"Bearer","credentials":"secret"}}}`, peerURL)))
		sendRequest(c, "message/send", `{"message":{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"count {\"text\":\"pushed 0.3\"}"}]},
			"configuration":{"blocking":true,"pushNotificationConfig":{"url":"%s/webhook/0.3","token":"token 0.3"}}}`, peerURL)
		sendRequest(c, "tasks/send", `{"id":"chosen-by-client","message":{"role":"user","parts":[{"type":"text","text":"count {\"text\":\"pushed draft\"}"}]},
			"pushNotification":{"url":"%s/webhook/draft","token":"token draft"}}`, peerURL)
		f.save("working", sendMessage(c, `count {"ms":600000}`, `{"returnImmediately":true}`))
	},
	verify: func(f *fixture) {
		// No request is needed for these to be sent.
		f.assertContains("the 1.0 notification", f.peer.waitForNotification("1.0"),
			`{"task":`, f.saved["pushed"], "TASK_STATE_COMPLETED", "pushed 1.0", "token 1.0", "Bearer secret")
		f.assertContains("the 0.3 notification", f.peer.waitForNotification("0.3"), `"kind":"task"`, `"state":"completed"`, "pushed 0.3", "token 0.3")
		f.assertContains("the draft notification", f.peer.waitForNotification("draft"), `"chosen-by-client"`, `"type":"text"`, "pushed draft", "token draft")

		c := f.newClient("/a2a")
		completed, recorded := sendRequest(c, "GetTask", `{"id":%q}`, f.saved["completed"]), []byte(f.saved["completed task"])
		for _, member := range []string{"id", "contextId", "status", "artifacts", "history"} {
			f.assertEqual("the completed task's "+member, string(jsonrpc.Get(completed, member)), string(jsonrpc.Get(recorded, member)))
		}
		f.assertContains("the completed task", jsonrpc.Get(completed, "artifacts"), "streamed ✓")
		replay := c.Post(bridgetest.Request("SubscribeToTask", fmt.Sprintf(`{"id":%q}`, f.saved["completed"])), "Last-Event-ID: "+f.saved["first event"])
		f.assertContains("the replayed events", []byte(replay.Text()), "TASK_STATE_WORKING", "artifactUpdate", "TASK_STATE_COMPLETED")
		f.assertContains("the task with a client's id", sendRequest(c, "tasks/get", `{"id":"chosen-by-client"}`), "pushed draft")

		for key, state := range map[string]string{"canceled": "CANCELED", "input required": "FAILED", "working": "FAILED"} {
			f.assertEqual(key, textAt(sendRequest(c, "GetTask", `{"id":%q}`, f.saved[key]), "status", "state"), "TASK_STATE_"+state)
		}
		f.assertContains("ListTasks", sendRequest(c, "ListTasks", "{}"),
			`"totalSize":7`, f.saved["completed"], f.saved["canceled"], f.saved["input required"], f.saved["pushed"], f.saved["working"])
		inContext := sendRequest(c, "ListTasks", `{"contextId":%q}`, textAt(completed, "contextId"))
		f.assertContains("ListTasks of one context", inContext, `"totalSize":1`, f.saved["completed"])
	},
}

func formatMessageParams(text, configuration string) string {
	return fmt.Sprintf(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":%s}]},"configuration":%s}`, jsonrpc.String(text), configuration)
}

// sendMessage starts an A2A 1.0 task, and returns its id.
func sendMessage(c *bridgetest.Client, text, configuration string) string {
	c.T.Helper()
	return textAt(sendRequest(c, "SendMessage", "%s", formatMessageParams(text, configuration)), "task", "id")
}
