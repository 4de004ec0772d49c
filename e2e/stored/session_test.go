//go:build unix

package stored

import (
	"net/http"
	"strconv"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// sessionScenario has a session's checkpoint, a finished call and an interrupted one.
var sessionScenario = scenario{
	name: "session",
	args: []string{"stdio2http", "--", "fixture", "-era", "legacy"},
	write: func(f *fixture) {
		session := f.openSession("session", "/mcp")
		sendRequest(session, "logging/setLevel", `{"level":"error"}`)
		sendRequest(session, "resources/subscribe", `{"uri":"test://doc"}`)

		finished := session.CallTool("count", `{"n":3,"text":"finished ✓"}`)
		finished.Until("notifications/progress")
		f.save("finished call", finished.LastEventID)
		finished.Result()

		interrupted := session.CallTool("count", `{"n":2,"ms":600000}`)
		interrupted.Until("notifications/progress")
		f.save("interrupted call", interrupted.LastEventID)
		interrupted.Until("notifications/progress")
	},
	verify: func(f *fixture) {
		session := f.rejoinSession("session", "/mcp")
		finished := session.Resume(f.saved["finished call"]).Expect(http.StatusOK)
		for step := 2; step <= 3; step++ {
			progress := finished.Until("notifications/progress").Params
			f.assertEqual("replayed progress", string(jsonrpc.Get(progress, "progress")), strconv.Itoa(step))
		}
		f.assertEqual("replayed result", finished.ToolText(), "finished ✓")

		// After a restart of Redis, no one knows whether an unfinished stream is complete.
		if interrupted := session.Resume(f.saved["interrupted call"]); f.usesRedis {
			interrupted.Expect(http.StatusGone)
		} else {
			f.assertContains("replayed progress", interrupted.Expect(http.StatusOK).Until("notifications/progress").Params, `"progress":2`)
			f.assertContains("the interrupted call's response", interrupted.Until("").Raw, `"id":1`, `"error"`)
		}

		// The new child has been given the log level, the subscription and the capabilities.
		f.assertEqual("subscriptions restored", session.CallTool("seen", `{"text":"resources/subscribe"}`).ToolText(), "1")
		f.assertEqual("log levels restored", session.CallTool("seen", `{"text":"logging/setLevel"}`).ToolText(), "1")
		notifications := session.Do(http.MethodGet, "").Expect(http.StatusOK)
		session.CallTool("change", "{}").Result()
		f.assertContains("the notification", notifications.Until("notifications/resources/updated").Params, "test://doc")
		f.assertContains("the first log message", session.CallTool("log", `{"text":"x"}`).Until("notifications/message").Params, `"level":"error"`)
		call := session.CallTool("ask", `{"text":"Name?"}`)
		session.Respond(call.Until("elicitation/create"), `{"action":"accept","content":{"answer":"Ann"}}`)
		f.assertEqual("the elicited value", call.ToolText(), "Ann")
	},
}

// taskScenario has 2026-07-28 tasks in each status.
var taskScenario = scenario{
	name: "tasks",
	args: []string{"stdio2http", "--task-after", "10ms", "--", "fixture", "-era", "legacy"},
	write: func(f *fixture) {
		c := f.newClient("/mcp")
		f.save("completed", startModernTask(c, "count", `{"ms":500,"text":"completed ✓"}`))
		f.save("completed at", textAt(waitForModernTask(c, f.saved["completed"], "completed"), "lastUpdatedAt"))
		f.save("cancelled", startModernTask(c, "count", `{"ms":600000}`))
		c.Modern("tasks/cancel", `{"taskId":"`+f.saved["cancelled"]+`"}`, tasksCapability).Result()
		waitForModernTask(c, f.saved["cancelled"], "cancelled")
		f.save("input required", startModernTask(c, "ask", `{"ms":500,"text":"Name?"}`))
		waitForModernTask(c, f.saved["input required"], "input_required")
		f.save("working", startModernTask(c, "count", `{"ms":600000}`))
	},
	verify: func(f *fixture) {
		c := f.newClient("/mcp")
		completed := waitForModernTask(c, f.saved["completed"], "completed")
		f.assertContains("the result", jsonrpc.Get(completed, "result"), `"content":[{"type":"text","text":"completed ✓"}]`)
		f.assertEqual("lastUpdatedAt", textAt(completed, "lastUpdatedAt"), f.saved["completed at"])
		waitForModernTask(c, f.saved["cancelled"], "cancelled")
		waitForModernTask(c, f.saved["input required"], "failed")
		waitForModernTask(c, f.saved["working"], "failed")
	},
}
