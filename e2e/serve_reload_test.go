//go:build unix

package e2e

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func waitForLog(t *testing.T, p *bridgetest.Process, text string, times int) {
	t.Helper()
	bridgetest.WaitUntil(t, "the log says "+text, func() bool { return strings.Count(p.Log(), text) >= times })
}

func TestServeReloads(t *testing.T) {
	t.Parallel()
	const (
		server = `{"command": "BIN", "args": ["testserver"]}`
		other  = `{"command": "BIN", "args": ["testserver", "--extra-tools", "1"]}`
		strict = `{"command": "BIN", "args": ["testserver"], "bridge": {"deny-tool": "large"}}`
	)
	path := writeServeConfig(t, `{"mcpServers": {"same": `+server+`, "changed": `+server+`, "tuned": `+server+`, "gone": `+server+`}}`)
	p := bridgetest.Start(t, "serve", longMergeWait, "--drain=1m", "--config", path)
	same, changed, tuned, merged := openServeSession(t, p, "/same/mcp"), openServeSession(t, p, "/changed/mcp"), openServeSession(t, p, "/tuned/mcp"), openServeSession(t, p, "/mcp")
	notifications := merged.Do(http.MethodGet, "")
	startTime := time.Now()
	endless := same.CallTool("count", `{"n":100000,"delay_ms":50}`)
	draining := merged.CallTool("gone__count", `{"n":20,"delay_ms":100}`)
	draining.Until(core.MethodProgress)

	saveConfigFile(t, path, `{"mcpServers": {"new": `+server+`, "same": `+server+`, "changed": `+other+`, "tuned": `+strict+`}}`)
	assertHasAll(t, draining.ToolText(), "counted 20")
	notifications.Until(core.MethodToolsChanged)
	assertHasAll(t, listToolNames(merged), "new__echo", "same__echo", "changed__echo_1", "tuned__echo", "!tuned__large", "!gone__")
	assertHasAll(t, listToolNames(tuned), "echo", "!large")
	changed.CallTool("echo", "{}").Expect(http.StatusNotFound)
	newServeClient(t, p, "/gone/mcp").Post("{}").Expect(http.StatusNotFound)

	for i, bad := range []string{`{"mcpServers": {`, `{"mcpServers": {"same": {"command": "${SERVE_UNSET}"}}}`, `{"bridge": {"typo": 1}, "mcpServers": {}}`,
		`{"bridge": {"server-scope": "secret=admin"}, "mcpServers": {"secret": ` + server + `}}`} {
		saveConfigFile(t, path, bad)
		waitForLog(t, p, "the old one keeps running", i+1)
		assertEcho(merged, "new__echo")
	}
	assertHasAll(t, same.CallTool("echo", `{"text":"hi"}`).Text(), `"hi"`, "!restarted")
	for range 1 + time.Since(startTime)/(50*time.Millisecond) { // more than can have come so far
		endless.Until(core.MethodProgress)
	}
	same.Do(http.MethodDelete, "")
}

func TestServeTakesRequestsAboutTasksWhileEntriesDrain(t *testing.T) {
	t.Parallel()
	const server = `{"command": "BIN", "args": ["testserver"]}`
	path := writeServeConfig(t, `{"mcpServers": {"busy": `+server+`, "idle": `+server+`}}`)
	p := bridgetest.Start(t, "serve", "--drain=5m", "--task-after=1ms", "--config", path)
	idle, merged := newServeClient(t, p, "/idle/mcp"), newServeClient(t, p, "/mcp")
	finished := startSlowTask(idle, 100, "finished")
	waitForTask(idle, finished, "completed", "finished")
	running := strings.Replace(startSlowTask(newServeClient(t, p, "/busy/mcp"), 600_000, ""), `:"`, `:"busy__`, 1)

	saveConfigFile(t, path, `{"bridge": {"deny-tool": "large"}, "mcpServers": {"busy": `+server+`, "idle": `+server+`}}`)
	for _, tool := range []string{"idle__echo", "busy__echo"} {
		bridgetest.WaitUntil(t, tool+" is refused", func() bool {
			return strings.Contains(callModernTool(merged, tool, `{"text":"hi"}`, "").Text(), "being replaced")
		})
	}
	assertHasAll(t, string(merged.Modern(core.MethodGetTask, running, tasksCapability).Result()), `"working"`)
	waitForTask(idle, finished, "completed", "finished")
	merged.Modern(core.MethodCancelTask, running, tasksCapability).Result()
	waitForLog(t, p, "msg=reloaded", 1)
	waitForTask(merged, running, "cancelled", "")
}

func TestServeReloadsOnHangupAndEnvFile(t *testing.T) {
	t.Parallel()
	path := writeServeConfig(t, `{"servers": {"a": {"command": "BIN", "args": ["testserver", "--extra-tools=${TOOLS}"], "envFile": "a.env"}}}`)
	env := saveConfigFile(t, filepath.Join(filepath.Dir(path), "a.env"), "TOOLS=1\n")
	p := bridgetest.Start(t, "serve", "--config", path)
	saveConfigFile(t, env, "TOOLS=2\n")
	waitForLog(t, p, "msg=reloaded", 1)
	assertHasAll(t, listToolNames(openServeSession(t, p, "/a/mcp")), "echo_2", "!echo_3")

	before, err := os.Stat(env)
	bridgetest.Must(t, err)
	saveConfigFile(t, env, "TOOLS=3\n")
	bridgetest.Must(t, os.Chtimes(env, before.ModTime(), before.ModTime())) // so only the signal can tell
	p.Signal(syscall.SIGHUP)
	waitForLog(t, p, "msg=reloaded", 2)
	assertHasAll(t, listToolNames(openServeSession(t, p, "/a/mcp")), "echo_3")
}

func TestServeTakesARenewedKey(t *testing.T) {
	t.Parallel()
	path := writeServeConfig(t, `{"servers": {"a": {"command": "BIN", "args": ["testserver"], "bridge": {"a2a": true, "card-key": "key.pem"}}}}`)
	renew := func(seed byte) {
		der, err := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)))
		bridgetest.Must(t, err)
		saveConfigFile(t, filepath.Join(filepath.Dir(path), "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	}
	renew(1)
	p := bridgetest.Start(t, "serve", "--config", path)
	signatures := func() string {
		card := newServeClient(t, p, "/a/.well-known/agent-card.json").Do(http.MethodGet, "").Expect(http.StatusOK).Text()
		return string(jsonrpc.Get([]byte(card), "signatures")) // Ed25519 signs one card the same way each time
	}
	before := signatures()
	renew(2)
	waitForLog(t, p, "msg=reloaded", 1)
	if after := signatures(); after == before {
		t.Errorf("the card is still signed %s", after)
	}
}

func TestServeSessionsAndTasksOutliveACrash(t *testing.T) {
	t.Parallel()
	p := bridgetest.Start(t, "serve", longMergeWait, "--task-after=1ms", "--config", writeServeConfig(t, `{"mcpServers": {
		"a": {"command": "BIN", "args": ["testserver", "--era=legacy"]}, "b": {"command": "BIN", "args": ["testserver"]}}}`))
	own, merged := openServeSession(t, p, "/a/mcp"), openServeSession(t, p, "/mcp")
	call := merged.CallTool("a__count", `{"n":3}`)
	call.Until(core.MethodProgress)
	cursor := call.LastEventID
	call.Result()

	modern := newServeClient(t, p, "/mcp")
	task := startSlowTaskOf(modern, "b__count", 400, "kept")
	waitForTask(modern, task, "completed", "kept")

	p.Kill()
	p.Restart()
	assertHasAll(t, string(modern.Modern(core.MethodGetTask, task, tasksCapability).Result()), "kept", textAt([]byte(task), "taskId"))
	assertHasAll(t, merged.Resume(cursor).ToolText(), "counted 3")
	assertEcho(merged, "a__echo")
	assertEcho(merged, "b__echo")
	assertEcho(own, "echo")
	own.URL = p.URL + "/b/mcp"
	own.CallTool("echo", "{}").Expect(http.StatusNotFound)
}

func TestServeKeepsAnAgentsCallAcrossAReload(t *testing.T) {
	t.Parallel()
	agent := newSlowAgent(t)
	config := func(key string) string {
		return `{"servers": {"a": {"type": "a2a", "url": "` + agent.url + `", "headers": {"X-Key": "` + key + `"}}}}`
	}
	path := writeServeConfig(t, config("old"))
	p := bridgetest.Start(t, "serve", "--drain=10ms", "--config", path)
	session := openServeSession(t, p, "/mcp")
	bridgetest.WaitUntil(t, "the agent is listed", func() bool { return strings.Contains(listToolNames(session), "a__a") })
	call := session.CallTool("a__a", `{"message":"go"}`)
	call.Until(core.MethodProgress)

	saveConfigFile(t, path, config("new"))
	waitForLog(t, p, "msg=reloaded", 1)
	close(agent.finish)
	assertEqual(t, "result", call.ToolText(), "before, after")
	assertEqual(t, "runs", agent.runs.Load(), 1)
}
