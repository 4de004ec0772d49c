package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const tasksCapability = `{"extensions":{"` + core.ExtensionTasks + `":{}}}`

// startSlowTask calls the test server's slow tool, and returns the params that name its task.
func startSlowTask(c *bridgetest.Client, delayMS int, tag string) string {
	c.T.Helper()
	return startSlowTaskOf(c, "count", delayMS, tag)
}

// startSlowTaskOf is [startSlowTask] where the slow tool has another name.
func startSlowTaskOf(c *bridgetest.Client, tool string, delayMS int, tag string) string {
	c.T.Helper()
	var id []byte
	// On a busy machine a call can end before it has been made a task.
	bridgetest.WaitUntil(c.T, "a call becomes a task", func() bool {
		result := c.Modern(core.MethodCallTool, fmt.Sprintf(`{"name":%q,"arguments":{"n":0,"delay_ms":%d,"tag":%q}}`, tool, delayMS, tag), tasksCapability).Result()
		id = jsonrpc.Get(result, "taskId")
		return id != nil
	})
	return fmt.Sprintf(`{"taskId":%s}`, id)
}

// waitForTask polls until a task ends, which it must with the status and the text.
func waitForTask(c *bridgetest.Client, task, status, text string) {
	c.T.Helper()
	var state []byte
	bridgetest.WaitUntil(c.T, "the task ends", func() bool {
		state = c.Modern(core.MethodGetTask, task, tasksCapability).Result()
		return string(jsonrpc.Get(state, "status")) != `"working"`
	})
	if string(jsonrpc.Text(jsonrpc.Get(state, "status"))) != status || !strings.Contains(string(state), text) {
		c.T.Errorf("want %s and %q: %s", status, text, state)
	}
}

func TestTasksAcrossRestarts(t *testing.T) {
	t.Parallel()
	for _, era := range []string{"legacy", "modern"} {
		t.Run(era, func(t *testing.T) {
			t.Parallel()
			p := bridgetest.Start(t, "stdio2http", "--task-after", "10ms", "--drain", "30s", "--", bridgetest.Binary(t), "testserver", "--era", era)
			c := &bridgetest.Client{T: t, URL: p.URL + "/mcp"}
			finished, cut, cancelled := startSlowTask(c, 1000, "finished"), startSlowTask(c, 600_000, ""), startSlowTask(c, 600_000, "")
			c.Modern(core.MethodCancelTask, cancelled, tasksCapability).Result()
			waitForTask(c, finished, "completed", "finished")
			p.Kill()
			p.Restart()
			drained := startSlowTask(c, 1000, "drained")
			p.Stop()
			p.Restart()
			waitForTask(c, finished, "completed", "finished")
			waitForTask(c, drained, "completed", "drained")
			waitForTask(c, cancelled, "cancelled", "")
			waitForTask(c, cut, "failed", "was not run again")
		})
	}
}
