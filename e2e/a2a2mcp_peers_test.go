//go:build peers

package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

var skillDuration = flag.Duration("skill-duration", 0, "run a skill of this length with the default timeouts, such as 75s (default: scaled down)")

func startJavaScriptAgent(t *testing.T, arguments string) (nextLine func() string) {
	return startAgentProcess(t, "node", append([]string{filepath.Join(bridgetest.Root(), "e2e", "peers", "a2a2mcp-agent.mjs")}, strings.Fields(arguments)...)...)
}

// The official client times out before the skill has finished.
func TestSlowSkillWithTheTypeScriptClient(t *testing.T) {
	t.Parallel()
	nextLine := startJavaScriptAgent(t, "0.3 JSONRPC streaming")
	duration, timeout, bridgeArgs := *skillDuration, "default", []string{bridgetest.Binary(t), "a2a2mcp", nextLine()}
	if duration == 0 {
		duration, timeout, bridgeArgs = 5*time.Second, "4500", append(bridgeArgs, "--detach-after", "500ms")
	}
	nextLine() // the key, which is empty
	host := exec.CommandContext(t.Context(), "node", slices.Concat(
		[]string{filepath.Join(bridgetest.Root(), "e2e", "peers", "slow-skill-host.mjs"), fmt.Sprint(duration.Milliseconds()), timeout}, bridgeArgs)...)
	host.Env, host.Stderr = append(os.Environ(), "XDG_STATE_HOME="+t.TempDir()), t.Output()
	output, err := host.Output()
	bridgetest.Must(t, err)
	t.Logf("%s", output)
	assertContains(t, string(output), "The agent is still working. Latest status: Sleeping\nAwake\n")

	// The host's last call makes the agent print "cancelled", after each "started".
	if got := nextLine() + " " + nextLine(); got != "started cancelled" {
		t.Errorf("the agent printed %q", got)
	}
}

func TestA2A2MCPWithJavaScriptAgents(t *testing.T) {
	t.Parallel()
	for _, dialect := range []string{"1.0 JSONRPC", "1.0 HTTP+JSON", "1.0 GRPC", "0.3 JSONRPC", "0.3 HTTP+JSON", "0.3 GRPC"} {
		for _, mode := range []string{"streaming", "polling"} {
			t.Run(dialect+" "+mode, func(t *testing.T) {
				t.Parallel()
				nextLine := startJavaScriptAgent(t, dialect+" "+mode)
				args := []string{"a2a2mcp", nextLine()}
				if key := nextLine(); key != "" {
					file := filepath.Join(t.TempDir(), "key.json")
					bridgetest.Must(t, os.WriteFile(file, []byte(key), 0o600))
					args = append(args, "--verify-card", file)
				}

				host := connectHost(t, newA2A2MCPTransport(t, args[1:]...), core.Version20251125, "Ann")
				_, conversation := assertAgentCall(t, host, "js_greet", map[string]string{"message": "world"}, "Hello, world!")
				_, same := assertAgentCall(t, host, "js_greet", map[string]string{"message": "ask", "context": conversation}, "Hello, Ann!")
				if same != conversation {
					t.Errorf("the conversation went from %s to %s", conversation, same)
				}
				if failed, _ := assertAgentCall(t, host, "js_greet", map[string]string{"message": "fail"}, "Out of stock"); !failed.IsError {
					t.Error("a failed task is no error")
				}

				client := &bridgetest.Client{T: t, URL: bridgetest.Start(t, args...).URL + "/mcp"}
				session := client.Initialize(core.Version20251125, "{}")
				if got := session.CallTool("js_greet", `{"message":"read","files":[{"bytes":"w6k=","mimeType":"text/plain"}]}`).ToolText(); got != "é" {
					t.Errorf("the agent read the file as %q", got)
				}
				session.CallTool("js_greet", `{"message":"wait"}`).Until(core.MethodProgress)
				session.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
				if line := nextLine(); line != "cancelled" {
					t.Errorf("the agent said %q", line)
				}
			})
		}
	}
}
