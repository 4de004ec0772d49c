//go:build peers

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// tasksCommand serves slow tools that know nothing of tasks. Its --task-after is
// halfway between the durations of the quick tools and of the slow ones.
var tasksCommand = []string{"stdio2http", "--task-after", "2s", "--", "node", filepath.Join(bridgetest.Root(), "e2e", "peers", "tasks-server.mjs")}

// runTaskScenarios runs scenarios of the conformance suite against tasksCommand.
func runTaskScenarios(t *testing.T, url string, scenarios ...string) {
	for range 3 { // a child that is starting, on any replica, would make a quick call a task
		(&bridgetest.Client{T: t, URL: url}).Modern(core.MethodListTools, "{}", "{}").Result()
	}
	for _, scenario := range scenarios {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			if output := runClientSuite(t, "server", "--url", url, "--scenario", "tasks-"+scenario); strings.Contains(output, "SKIPPED") {
				t.Error(output)
			}
		})
	}
}

// The suite's tenth tasks scenario, on notifications, has no checks.
func TestTasksPassTheConformanceSuite(t *testing.T) {
	t.Parallel()
	runTaskScenarios(t, bridgetest.Start(t, tasksCommand...).URL+"/mcp", "lifecycle", "capability-negotiation", "wire-fields",
		"request-state-removal", "mrtr-input", "mrtr-composition", "request-headers", "dispatch-and-envelope", "required-task-error")
}
