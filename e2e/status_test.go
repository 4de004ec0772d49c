//go:build unix

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/status"
)

// markup is what a hostile client or server could write, to be shown as text.
const markup = "<img src=x onerror=alert(1)>"

// startBusyGateway starts a gateway with a working and a broken entry, and a session
// that has one failed call and one call in flight.
func startBusyGateway(t *testing.T, env []string, headers []string, flags ...string) (*bridgetest.Process, *bridgetest.Client) {
	p := bridgetest.StartWithEnv(t, env, append([]string{"serve", longMergeWait, "--config", writeServeConfig(t, `{"mcpServers": {
		"orders": {"command": "BIN", "args": ["testserver", "--era", "legacy"]},
		"broken": {"command": "sh", "args": ["-c", "printf '  `+markup+` \\\\033[2J %s' $API_KEY >&2; exit 3"], "env": {"API_KEY": "s3cret-s3cret"}}}}`)}, flags...)...)
	client := newServeClient(t, p, "/mcp", headers...)
	response := client.Post(bridgetest.Request(core.MethodInitialize, `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"`+markup+`","version":"7"}}`))
	response.Result()
	session := newServeClient(t, p, "/mcp", append(headers, "Mcp-Session-Id: "+response.Header.Get("Mcp-Session-Id"))...)
	session.CallTool("broken__refund", `{"card":"s3cret"}`).Error()
	session.CallTool("orders__count", `{"n":1,"delay_ms":600000,"tag":"s3cret"}`).Event()
	return p, session
}

// runStatusCommand returns the output and the exit status of "bridge status".
func runStatusCommand(t *testing.T, token string, args ...string) string {
	cmd := exec.Command(bridgetest.Binary(t), append([]string{"status"}, args...)...)
	cmd.Env = append(os.Environ(), "BRIDGE_TOKEN="+token)
	output, _ := cmd.CombinedOutput() // the caller checks the status
	return string(output) + cmd.ProcessState.String()
}

func TestStatusShowsServersSessionsAndCalls(t *testing.T) {
	t.Parallel()
	auditPath := filepath.Join(t.TempDir(), "audit")
	p, session := startBusyGateway(t, nil, nil, "--audit-log", auditPath, "--log-level", "debug", "--drain", "1ms")
	var report status.Report
	var body string
	bridgetest.WaitUntil(t, "both entries are probed, and the call is in flight", func() bool {
		body, report = newServeClient(t, p, "/status").Do(http.MethodGet, "").Expect(http.StatusOK).Text(), status.Report{}
		bridgetest.Must(t, json.Unmarshal([]byte(body), &report))
		return report.Servers[0].Info.ToolCount != nil && report.Servers[1].LastExit != nil && report.CallCount == 1
	})
	orders, broken, call := report.Servers[0], report.Servers[1], report.Calls[0]
	assertEqual(t, "orders", fmt.Sprint(orders.State, " ", orders.Info.Revision, " ", *orders.Info.ToolCount), "up 2025-11-25 3")
	assertEqual(t, "broken", fmt.Sprint(broken.State, " ", broken.LastExit.Status), "down exit status 3")
	assertEqual(t, "the call", call.Server+" "+call.Tool+" "+call.Client, "orders count "+markup+" 7")
	assertEqual(t, "the sessions", fmt.Sprint(report.SessionCount, report.Sessions[0].Label), fmt.Sprint(1, call.Session))
	assertEqual(t, "the store", report.Store.Location, p.DataDir)
	i := slices.IndexFunc(orders.Children, func(child status.Child) bool { return !child.Spare })
	if i < 0 || syscall.Kill(orders.Children[i].PID, 0) != nil || report.Store.Bytes == 0 {
		t.Errorf("no running child, or an empty store, in %s", body)
	}

	text := runStatusCommand(t, "", p.URL+"/mcp")
	assertHasAll(t, text, "exit status 0", p.DataDir, "MCP 2025-11-25, 3 tools", "  "+markup, "$API_KEY", "Calls in flight: 1", call.Session, "refund", "!\x1b")
	assertHasAll(t, runStatusCommand(t, "", "--json", p.URL[strings.LastIndexByte(p.URL, ':')+1:]), "exit status 0", `"call_count": 1`)
	audit, err := os.ReadFile(auditPath)
	bridgetest.Must(t, err)
	assertHasAll(t, string(audit), `"server":"broken","tool":"refund"`, `"session":"`+call.Session+`"`)
	assertEqual(t, "audit lines", strings.Count(string(audit), "\n"), 1)
	assertHasAll(t, p.Log(), `msg="session opened" session=`+call.Session)
	sessionID := strings.TrimPrefix(session.Headers[0], "Mcp-Session-Id: ")
	assertHasAll(t, body+text+string(audit)+p.Log(), "!s3cret", "!"+sessionID)
}

func TestStatusIsForTheOperatorAlone(t *testing.T) {
	t.Parallel()
	const token, otherToken = "0123456789abcdef-ann", "0123456789abcdef-bob"
	tokenFile := saveConfigFile(t, filepath.Join(t.TempDir(), "tokens"), "ann: "+token+"\nbob: "+otherToken)
	for name, test := range map[string]struct {
		env, flags           []string
		anonymous, withToken int
	}{
		"the only token": {env: []string{"BRIDGE_TOKEN=" + token}, anonymous: 401, withToken: 200},
		"one of several": {flags: []string{"--token-file", tokenFile}, anonymous: 401, withToken: 403},
		"no auth":        {flags: []string{"--no-auth"}, anonymous: 404, withToken: 404},
		"a public URL":   {flags: []string{"--public-url", "http://localhost:1"}, anonymous: 404, withToken: 404},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := bridgetest.StartWithEnv(t, test.env, slices.Concat([]string{"stdio2http"}, test.flags, []string{"--", bridgetest.Binary(t), "testserver"})...)
			for _, accept := range []string{"Accept: application/json", "Accept: text/html"} {
				assertHasAll(t, newServeClient(t, p, "/status").Do(http.MethodGet, "", accept).Expect(test.anonymous).Text(), "!"+p.DataDir)
			}
			expected := []string{fmt.Sprint("HTTP ", test.withToken), "exit status 1", "!" + p.DataDir}
			if test.withToken == http.StatusOK {
				expected = []string{p.DataDir, "exit status 0"}
			}
			assertHasAll(t, runStatusCommand(t, token, p.URL), expected...)
		})
	}
}

func TestAuditLogHasEachCallsFinalOutcome(t *testing.T) {
	t.Parallel()
	auditPath := filepath.Join(t.TempDir(), "audit")
	p := bridgetest.Start(t, "serve", longMergeWait, "--audit-log", auditPath, "--task-after", "1ms", "--config", writeServeConfig(t, `{"mcpServers": {
		"orders": {"command": "BIN", "args": ["testserver"]}, "missing": {"command": "no-such-command"}}}`))
	// readOutcomes returns the lines that belong to tasks, or the others.
	readOutcomes := func(ofTasks bool) (outcomes []string) {
		text, err := os.ReadFile(auditPath)
		bridgetest.Must(t, err)
		for line := range bytes.Lines(text) {
			if (textAt(line, "task") != "") == ofTasks {
				outcomes = append(outcomes, textAt(line, "server")+" "+textAt(line, "tool")+" "+textAt(line, "outcome"))
			}
		}
		return outcomes
	}
	session := openServeSession(t, p, "/mcp")
	session.CallTool("missing__refund", "{}").Error()
	session.CallTool("nobody__refund", "{}").Error()
	assertEcho(session, "orders__echo")
	assertEqual(t, "the audit log", strings.Join(readOutcomes(false), ", "), "missing refund not_started, /mcp nobody__refund not_started, orders echo ok")

	client := newServeClient(t, p, "/orders/mcp")
	client.Modern(core.MethodCancelTask, startSlowTask(client, 600_000, "cancelled"), tasksCapability).Result()
	startSlowTask(client, 300, "never polled")
	bridgetest.WaitUntil(t, "both tasks' ends are audited", func() bool { return len(readOutcomes(true)) >= 4 })
	assertEqual(t, "the tasks' lines", strings.Join(slices.Sorted(slices.Values(readOutcomes(true))), ", "),
		"orders count cancelled, orders count ok, orders count task, orders count task")
}

func TestStartupOutputNamesTheServer(t *testing.T) {
	t.Parallel()
	binary := bridgetest.Binary(t)
	config := writeServeConfig(t, `{"mcpServers": {"good": {"command": "BIN", "args": ["testserver"]}, "bad": {"command": "false"}}}`)
	for name, test := range map[string]struct{ args, expected []string }{
		"stdio2http": {[]string{"--", buildFixture(t)}, []string{"MCP endpoint: http://127.0.0.1:", "Children:     one for each session", "Server:       fixture 1, MCP 20", " tools\n", `{"mcpServers": {"fixture": {`}},
		"mcp2a2a":    {[]string{"--shared", "--", binary, "testserver"}, []string{"A2A endpoint: ", "(--shared)", "3 tools"}},
		"serve":      {[]string{"--config", config}, []string{"/good/mcp  ok ", "3 tools", "BROKEN  ", "exit status 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			stdout, err := os.Create(filepath.Join(dir, "stdout"))
			bridgetest.Must(t, err)
			defer stdout.Close()
			var stderr strings.Builder
			cmd := exec.CommandContext(t.Context(), binary, append([]string{name, "--listen", "0", "--log-format", "json", "--data-dir", dir + "/store"}, test.args...)...)
			cmd.Stdout, cmd.Stderr = stdout, &stderr
			bridgetest.Must(t, cmd.Start())
			bridgetest.WaitUntil(t, fmt.Sprintf("the output has %q", test.expected), func() bool {
				output, _ := os.ReadFile(stdout.Name()) // an error shows as missing text
				return !slices.ContainsFunc(append(test.expected, "Event store:  "+dir+"/store", "/status\n"), func(text string) bool { return !strings.Contains(string(output), text) })
			})
			bridgetest.Must(t, cmd.Process.Signal(syscall.SIGTERM))
			bridgetest.Must(t, cmd.Wait())
			if first, _, _ := strings.Cut(stderr.String(), "\n"); textAt([]byte(first), "level") == "" {
				t.Errorf("the log is not JSON:\n%s", &stderr)
			}
		})
	}
}

func TestAServerThatFailsDuringTheStartupProbeStopsTheBridge(t *testing.T) {
	t.Parallel()
	output := runToFailure(t, "stdio2http", "--listen", "0", "--", "sh", "-c", "read request; echo no such directory >&2; exit 3")
	assertHasAll(t, output, "no such directory", "sh failed at launch", "exit status 3")
}

func TestHangupDrains(t *testing.T) {
	t.Parallel()
	if signal.Ignored(syscall.SIGHUP) { // as under nohup; a handled signal is not inherited as ignored
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	p := bridgetest.Start(t, "stdio2http", "--drain", "1m", "--", bridgetest.Binary(t), "testserver")
	call := openServeSession(t, p, "/mcp").CallTool("count", `{"n":2,"delay_ms":300}`)
	call.Until(core.MethodProgress)
	p.Signal(syscall.SIGHUP)
	assertHasAll(t, call.ToolText(), "counted")
	assertEqual(t, "the exit status", p.Wait(), 0)
}

func TestACallWithoutItsScopeIsAudited(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	auditPath := filepath.Join(t.TempDir(), "audit")
	p := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=" + token}, "serve", longMergeWait, "--audit-log", auditPath, "--tool-scope", "echo=write",
		"--config", writeServeConfig(t, `{"mcpServers": {"orders": {"command": "BIN", "args": ["testserver"]}}}`))
	for path, tool := range map[string]string{"/mcp": "orders__echo", "/orders/mcp": "echo"} {
		openServeSession(t, p, path, "Authorization: Bearer "+token).CallTool(tool, "{}").Expect(http.StatusForbidden)
	}
	audit, err := os.ReadFile(auditPath)
	bridgetest.Must(t, err)
	assertEqual(t, "denied calls in "+string(audit), strings.Count(string(audit), `"server":"orders","tool":"echo","outcome":"denied"`), 2)
}
