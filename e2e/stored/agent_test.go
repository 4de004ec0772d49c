//go:build unix

package stored

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// agentScenario has what a2a2mcp gives out: MCP tasks of both eras, calls that
// follow an agent's task, signed handles and sealed request state.
var agentScenario = scenario{
	name: "agent",
	args: []string{"a2a2mcp", "--task-after", "200ms", "shop=" + peerURL + "/agent"},
	write: func(f *fixture) {
		c := f.newClient("/mcp")
		waitForAgentTool(c)
		writeHandles(f, c)
		f.save("modern task", startModernTask(c, agentTool, `{"message":"slow-modern"}`))

		session := f.openSession("session", "/mcp")
		for _, message := range []string{"quick", "slow-legacy"} {
			created := sendRequest(session, "tools/call", `{"name":%q,"arguments":{"message":%q},"task":{}}`, agentTool, message)
			f.save("legacy task "+message, textAt(created, "task", "taskId"))
		}
		sendRequest(session, "tasks/result", `{"taskId":%q}`, f.saved["legacy task quick"])

		call := session.CallTool(agentTool, `{"message":"slow-call"}`)
		call.Until("notifications/progress")
		f.save("call in flight", call.LastEventID)
		f.peer.waitForPolls("slow-modern", "slow-legacy", "slow-call")
	},
	verify: func(f *fixture) {
		c := f.newClient("/mcp")
		waitForAgentTool(c)
		verifyHandles(f, c)
		f.assertContains("the modern task", waitForModernTask(c, f.saved["modern task"], "completed"), "result of slow-modern")

		session := f.rejoinSession("session", "/mcp")
		for _, message := range []string{"quick", "slow-legacy"} {
			id := f.saved["legacy task "+message]
			f.assertContains("the legacy task", sendRequest(session, "tasks/result", `{"taskId":%q}`, id), "result of "+message)
			f.assertContains("tasks/list", sendRequest(session, "tasks/list", "{}"), id)
		}
		if !f.usesRedis { // where an unfinished stream gets 410 after a restart of Redis
			f.assertEqual("the resumed call", session.Resume(f.saved["call in flight"]).Expect(http.StatusOK).ToolText(), "result of slow-call")
		}
	},
}

const agentTool = "shop_order"

func waitForAgentTool(c *bridgetest.Client) {
	bridgetest.WaitUntil(c.T, agentTool+" is listed", func() bool {
		return strings.Contains(string(c.Modern("tools/list", "{}", "{}").Result()), `"`+agentTool+`"`)
	})
}

var handlePattern = regexp.MustCompile(`context-\w+(:[\w-]+)+`)

func writeHandles(f *fixture, c *bridgetest.Client) {
	f.save("context handle", string(handlePattern.Find(callModernTool(c, "{}", agentTool, `{"message":"quick"}`, ""))))
	f.save("task handle", string(handlePattern.Find(callModernTool(c, "{}", agentTool, `{"message":"input_handle"}`, ""))))
	result := callModernTool(c, elicitationCapability, agentTool, `{"message":"input_state"}`, "")
	f.save("request state", textAt(result, "requestState"))
	f.save("input key", firstKey(result, "inputRequests"))
}

func verifyHandles(f *fixture, c *bridgetest.Client) {
	f.assertContains("the call with a context handle",
		callModernTool(c, "{}", agentTool, fmt.Sprintf(`{"message":"more","context":%q}`, f.saved["context handle"]), ""),
		"result of more in context-quick")
	f.assertContains("the call with a task handle",
		callModernTool(c, "{}", agentTool, fmt.Sprintf(`{"message":"red","task":%q}`, f.saved["task handle"]), ""),
		"result of input_handle with red")
	f.assertContains("the call with request state",
		callModernTool(c, elicitationCapability, agentTool, `{"message":"input_state"}`, formatRetryParams(f.saved["request state"], f.saved["input key"], "blue")),
		"result of input_state with blue")
}

func formatRetryParams(requestState, inputKey, value string) string {
	return fmt.Sprintf(`,"requestState":%q,"inputResponses":{%q:{"action":"accept","content":{"answer":%q}}}`, requestState, inputKey, value)
}

// firstKey returns the first key of the object in a result's member.
func firstKey(result []byte, member string) string {
	match := regexp.MustCompile(`"` + member + `":\{"([^"]+)"`).FindSubmatch(result)
	if match == nil {
		return ""
	}
	return string(match[1])
}
