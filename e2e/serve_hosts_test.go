//go:build unix

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestServeEnforcesEachHostsToolLists(t *testing.T) {
	t.Parallel()
	project := t.TempDir()
	// The script is found only from the project's directory, and starts only with the key.
	saveConfigFile(t, filepath.Join(project, "start.sh"), `test "$KEY" = gemini-key && exec BIN testserver`)
	var args []string
	for path, text := range map[string]string{
		".gemini/settings.json": `{"mcpServers": {"gemini": {"command": "sh", "args": ["start.sh"], "env": {"KEY": "$HOST_KEY"}, "includeTools": ["echo", "count"], "excludeTools": ["count"]}}}`,
		".roo/mcp.json":         `{"mcpServers": {"roo": {"command": "sh", "args": ["start.sh"], "env": {"KEY": "${env:HOST_KEY}"}, "disabledTools": ["count", "large"]}}}`,
		".codex/config.toml":    "[mcp_servers.codex]\ncommand = 'BIN'\nargs = ['testserver']\nenabled_tools = ['echo']",
		".zed/settings.json": `{"context_servers": {"zed": {"command": "BIN", "args": ["testserver"]}},
			"agent": {"tool_permissions": {"default": "deny", "tools": {"mcp:zed:echo": {"default": "allow"}}}}}`,
		"opencode.json": `{"mcp": {"open": {"type": "local", "command": ["BIN", "testserver"]}}, "permission": {"open_*": "deny", "open_echo": "allow"}}`,
	} {
		args = append(args, "--config", saveConfigFile(t, filepath.Join(project, path), text))
	}
	p := bridgetest.StartWithEnv(t, []string{"HOST_KEY=gemini-key", "HOME=" + t.TempDir(), "XDG_CONFIG_HOME="}, append([]string{"serve", longMergeWait, "--a2a"}, args...)...)
	merged := openServeSession(t, p, "/mcp")
	for _, name := range []string{"gemini", "roo", "codex", "zed", "open"} {
		direct := openServeSession(t, p, "/"+name+"/mcp")
		assertEqual(t, name+"'s tools", listToolNames(direct), "echo")
		assertEcho(merged, name+"__echo")
		assertHasAll(t, direct.CallTool("count", `{"n":1}`).Error().Message, "in the config file excludes it")
		assertHasAll(t, merged.CallTool(name+"__count", `{"n":1}`).Error().Message, "in the config file excludes it")
		assertHasAll(t, callServedSkill(t, p, "/"+name+"/a2a", "count", `{"n":1}`), "TASK_STATE_REJECTED")
	}
	assertHasAll(t, listToolNames(merged), "!count", "!large")

	saveConfigFile(t, filepath.Join(project, ".codex/config.toml"), "[mcp_servers.codex]\ncommand = 'BIN'\nargs = ['testserver']\nenabled_tools = ['count']")
	bridgetest.WaitUntil(t, "the changed list is applied", func() bool { return strings.Contains(p.Log(), "reloaded") })
	assertEqual(t, "codex's tools", listToolNames(openServeSession(t, p, "/codex/mcp")), "count")
}

func TestServeCheckStartsEachEntry(t *testing.T) {
	t.Parallel()
	path := writeServeConfig(t, `{"mcpServers": {
		"good": {"command": "BIN", "args": ["testserver", "--era", "legacy"], "excludeTools": ["large"], "timeout": 5},
		"modern": {"command": "BIN", "args": ["testserver", "--era", "modern"]},
		"crashing": {"command": "sh", "args": ["-c", "echo \"  bad key $API_KEY\" >&2; exit 3"], "env": {"API_KEY": "s3cret-s3cret"}}},
		"projects": {"/home/ann/shop": {"mcpServers": {"db": {"command": "x"}}}}}`)
	for start, expected := range map[string][]string{
		"--start=false": {"exit status 0", "testserver --era legacy", `excludeTools: not "large"`, "good.timeout: the key is ignored", `--project DIR: "/home/ann/shop" (db)`, "!2 tools"},
		"--start":       {"exit status 1", "MCP 2025-11-25, 2 tools", "MCP 2026-07-28, 3 tools", "BROKEN", "(exit status 3)", "  bad key $API_KEY"},
	} {
		cmd := exec.Command(bridgetest.Binary(t), "serve", "--check", start, "--config", path)
		cmd.Env = append(os.Environ(), "HOME="+t.TempDir())
		output, _ := cmd.CombinedOutput() // the status is checked below
		assertHasAll(t, string(output)+cmd.ProcessState.String(), append(expected, "!s3cret")...)
	}
}
