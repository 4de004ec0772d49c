package e2e

import (
	"context"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// runShellCommand runs the bridge to its end, and checks its exit status.
func runShellCommand(t *testing.T, wantStatus int, input string, args ...string) (stdout, stderr string) {
	t.Helper()
	binary := bridgetest.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), bridgetest.Timeout)
	defer cancel()
	var out, log strings.Builder
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(cmd.Environ(), "BRIDGE_TOKEN_DIR="+t.TempDir(), "BRIDGE_BROWSER=none")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &log
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != wantStatus {
		t.Fatalf("bridge %q: %v, want status %d\n%s%s", args, err, wantStatus, &out, &log)
	}
	return out.String(), log.String()
}

func TestToolsAndCallWithACommand(t *testing.T) {
	t.Parallel()
	server := bridgetest.Binary(t)
	list, _ := runShellCommand(t, 0, "", "tools", "--", server, "testserver")
	assertContains(t, list, "count (read-only)\n", "  - n (integer, required)\n")

	result, progress := runShellCommand(t, 0, "", "call", "count", "n=2", "tag=007", "--", server, "testserver")
	assertEqual(t, "stdout", result, "counted 2 for 007\n")
	assertContains(t, progress, "[1/2] 007\n[2/2] 007\n")

	result, _ = runShellCommand(t, 1, "", "call", "--json", "--args", `{"text":1}`, "echo", "--", server, "testserver")
	assertContains(t, result, `"isError":true`)

	result, prompts := runShellCommand(t, 0, "Ada\nLovelace\n", "call", "ask", "text=Name?", "n=2", "--", buildFixture(t))
	assertEqual(t, "stdout", result, "Ada Lovelace\n")
	assertContains(t, prompts, "Name?\n", "answer (string)")

	runShellCommand(t, 2, "", "call", "--args", "[]", "echo", "--", server, "testserver")
	runShellCommand(t, 2, "", "tools")
}

func TestToolsAndCallWithAURL(t *testing.T) {
	t.Parallel()
	server := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=0123456789abcdef"}, "stdio2http", "--", bridgetest.Binary(t), "testserver")
	result, _ := runShellCommand(t, 0, "", "call", "-H", "Authorization: Bearer 0123456789abcdef", server.URL+"/mcp", "echo", "text=hello")
	assertEqual(t, "stdout", result, "hello\n")
	_, failure := runShellCommand(t, 1, "", "tools", "-H", "Authorization: Bearer wrong", server.URL+"/mcp")
	assertContains(t, failure, "as an MCP server:", "401", "as an A2A agent:")

	agent := bridgetest.Start(t, "mcp2a2a", "--", bridgetest.Binary(t), "testserver")
	list, _ := runShellCommand(t, 0, "", "tools", "--json", agent.URL)
	echoName := regexp.MustCompile(`"name":"([^"]*echo)"`).FindStringSubmatch(list) // it has the agent's name as a prefix
	if echoName == nil {
		t.Fatalf("no echo tool in %s", list)
	}
	result, _ = runShellCommand(t, 0, "", "call", agent.URL, echoName[1], "text=hello")
	assertContains(t, result, "hello\n")
	runShellCommand(t, 1, "", "tools", "--protocol", "mcp", agent.URL)
}
