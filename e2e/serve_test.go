//go:build unix

package e2e

import (
	"bufio"
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// saveConfigFile saves a file as an editor does. BIN in it stands for the binary.
func saveConfigFile(t *testing.T, path, text string) string {
	t.Helper()
	bridgetest.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	bridgetest.Must(t, os.WriteFile(path+"~", []byte(strings.ReplaceAll(text, "BIN", bridgetest.Binary(t))), 0o600))
	bridgetest.Must(t, os.Rename(path+"~", path))
	return path
}

func writeServeConfig(t *testing.T, text string) string {
	t.Helper()
	return saveConfigFile(t, filepath.Join(t.TempDir(), "config.json"), text)
}

// longMergeWait keeps a loaded machine from making an entry late.
const longMergeWait = "--merge-wait=1m"

func newServeClient(t *testing.T, p *bridgetest.Process, path string, headers ...string) *bridgetest.Client {
	return &bridgetest.Client{T: t, URL: p.URL + path, Headers: headers}
}

func openServeSession(t *testing.T, p *bridgetest.Process, path string, headers ...string) *bridgetest.Client {
	t.Helper()
	return newServeClient(t, p, path, headers...).Initialize(core.Version20251125, "{}")
}

func listToolNames(session *bridgetest.Client) string {
	session.T.Helper()
	var names []string
	for tool := range jsonrpc.Elements(jsonrpc.Get(session.Post(bridgetest.Request("tools/list", "{}")).Result(), "tools")) {
		names = append(names, string(jsonrpc.Text(jsonrpc.Get(tool, "name"))))
	}
	return strings.Join(names, " ")
}

func assertEcho(session *bridgetest.Client, tool string) {
	session.T.Helper()
	if got := session.CallTool(tool, `{"text":"hi"}`).ToolText(); got != "hi" {
		session.T.Errorf("%s said %q", tool, got)
	}
}

func assertHasAll(t *testing.T, got string, expected ...string) {
	t.Helper()
	for _, want := range expected {
		if lacks, negated := strings.CutPrefix(want, "!"); strings.Contains(got, lacks) == negated {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

// startWikiServer is a remote server on the official SDK. It counts its deletions.
func startWikiServer(t *testing.T) (url string, deletions *atomic.Int64) {
	deletions = new(atomic.Int64)
	server := mcp.NewServer(&mcp.Implementation{Name: "wiki", Version: "1"}, &mcp.ServerOptions{Instructions: "Search first."})
	say := func(text string) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	}
	schema := map[string]string{"type": "object"}
	server.AddTool(&mcp.Tool{Name: "search", InputSchema: schema, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return say("found"), nil })
	server.AddTool(&mcp.Tool{Name: "delete", InputSchema: schema},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			deletions.Add(1)
			return say("deleted"), nil
		})
	server.AddPrompt(&mcp.Prompt{Name: "sum_up"}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		return &mcp.GetPromptResult{Description: "summed up", Messages: []*mcp.PromptMessage{}}, nil
	})
	server.AddResourceTemplate(&mcp.ResourceTemplate{Name: "page", URITemplate: "wiki://pages/{title}"},
		func(_ context.Context, r *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: r.Params.URI, Text: "a page"}}}, nil
		})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") != "wiki-key" {
			http.Error(w, "no key", http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(remote.Close)
	return remote.URL, deletions
}

func TestServeReadsEachHostsFile(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"claude_desktop_config.json": "\ufeff{\r\n\"globalShortcut\": \"\",\r\n\"mcpServers\": {\"My Server\": {\"command\": \"BIN\", \"args\": [\"testserver\"]}}}\r\n",
		".cursor/mcp.json":           `{"mcpServers": {"My Server": {"transportType": "Stdio", "command": "${env:SERVER}", "args": ["testserver", "--era", "legacy"], "autoApprove": []}}}`,
		".vscode/mcp.json": `{ // ours
			"inputs": [], "servers": {"My Server": {"type": "stdio", "command": "BIN", "args": ["testserver", "--era", "modern",], "cwd": "${workspaceFolder}"},
			"off": {"enabled": false, "command": "${input:path}"},},}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := saveConfigFile(t, filepath.Join(t.TempDir(), name), text)
			p := bridgetest.StartWithEnv(t, []string{"SERVER=" + bridgetest.Binary(t)}, "serve", longMergeWait, "--config", path)
			assertEcho(openServeSession(t, p, "/My-Server/mcp/"), "echo")
			assertEcho(openServeSession(t, p, "/mcp"), "My-Server__echo")
			assertHasAll(t, newServeClient(t, p, "/mcp").Modern("tools/call", `{"name":"My-Server__echo","arguments":{"text":"new"}}`, "{}").ToolText(), "new")
			assertHasAll(t, newServeClient(t, p, "/My%20Server/mcp").Post("{}").Expect(http.StatusPermanentRedirect).Header.Get("Location"), p.URL+"/My-Server/mcp")
			for _, path := range []string{"/off/mcp", "/My-Server/a2a", "/My-Servers/mcp"} {
				newServeClient(t, p, path).Post("{}").Expect(http.StatusNotFound)
			}
		})
	}
}

func TestServeMergesForTheOfficialClient(t *testing.T) {
	t.Parallel()
	wiki, _ := startWikiServer(t)
	agent := exec.CommandContext(t.Context(), bridgetest.Build(t, "./examples/refunds"), "-listen", "127.0.0.1:0")
	output, err := agent.StdoutPipe()
	bridgetest.Must(t, err)
	bridgetest.Must(t, agent.Start())
	t.Cleanup(func() { _ = agent.Wait() }) // its context has ended it
	line, err := bufio.NewReader(output).ReadString('\n')
	bridgetest.Must(t, err)
	p := bridgetest.Start(t, "serve", longMergeWait, "--config", writeServeConfig(t, `{"mcpServers": {
		"local": {"command": "BIN", "args": ["testserver"], "bridge": {"a2a": true, "name": "Local tools"}},
		"apart": {"command": "BIN", "args": ["testserver"], "bridge": {"merge": false}},
		"wiki": {"url": "`+wiki+`", "headers": {"X-Key": "wiki-key"}},
		"shop": {"type": "a2a", "url": "`+strings.Fields(line)[2]+`"}}}`))

	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			content := map[string]any{}
			for name := range r.Params.RequestedSchema.(map[string]any)["properties"].(map[string]any) {
				content[name] = "too small"
			}
			return &mcp.ElicitResult{Action: "accept", Content: content}, nil
		},
	})
	for _, version := range []string{core.Version20251125, core.Version20260728} {
		session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: p.URL + "/mcp"}, &mcp.ClientSessionOptions{ProtocolVersion: version})
		bridgetest.Must(t, err)
		defer session.Close()
		assertHasAll(t, session.InitializeResult().Instructions, "Search first.")
		var names strings.Builder
		for tool, err := range session.Tools(t.Context(), nil) {
			bridgetest.Must(t, err)
			names.WriteString(tool.Name + " ")
		}
		assertHasAll(t, names.String(), "local__echo ", "wiki__search ", "shop__shop_refund ", "!apart")
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "shop__shop_refund", Arguments: map[string]string{"message": "Refund order 7"}})
		bridgetest.Must(t, err)
		assertHasAll(t, result.Content[0].(*mcp.TextContent).Text, "approved")
		prompt, err := session.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: "wiki__sum_up"})
		bridgetest.Must(t, err)
		page, err := session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "wiki://pages/Home"})
		bridgetest.Must(t, err)
		assertHasAll(t, prompt.Description+page.Contents[0].Text, "summed up", "a page")
	}

	cards := newServeClient(t, p, "/agents").Do(http.MethodGet, "").Expect(http.StatusOK).Text()
	assertHasAll(t, cards, `"card":"`+p.URL+`/local/.well-known/agent-card.json"`, "!wiki")
	assertHasAll(t, newServeClient(t, p, "/local/.well-known/agent-card.json").Do(http.MethodGet, "").Text(), "Local tools", p.URL+"/local/a2a")
	assertHasAll(t, callServedSkill(t, p, "/local/a2a", "echo", `{"text":"through a2a"}`), "TASK_STATE_COMPLETED", "through a2a")
}

func callServedSkill(t *testing.T, p *bridgetest.Process, path, tool, arguments string) string {
	t.Helper()
	return newServeClient(t, p, path, "A2A-Version: 1.0").Post(bridgetest.Request("SendMessage",
		`{"message":{"messageId":"`+tool+`","role":"ROLE_USER","parts":[{"data":{"tool":"`+tool+`","arguments":`+arguments+`}}]}}`)).Text()
}

func TestServePolicyHoldsOnEveryFrontend(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ flag, top, own string }{
		"a flag with the merged name": {flag: "--deny-tool=wiki__del*", own: `"deny-tool": ["other"]`},
		"the top of the file":         {flag: "--deny-tool=other", top: `"allow-tool": ["search"]`, own: `"allow-tool": ["*"]`},
		"read-only":                   {flag: "--read-only", own: `"readOnly": false`},
		"the entry":                   {flag: "--allow-tool=*", own: `"read-only": true`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wiki, deletions := startWikiServer(t)
			p := bridgetest.Start(t, "serve", longMergeWait, "--a2a", test.flag, "--config", writeServeConfig(t, `{"bridge": {`+test.top+`},
				"servers": {"wiki": {"url": "`+wiki+`", "headers": {"X-Key": "wiki-key"}, "bridge": {`+test.own+`}}}}`))
			for path, prefix := range map[string]string{"/wiki/mcp": "", "/mcp": "wiki__"} {
				session := newServeClient(t, p, path).Initialize(core.Version20250326, "{}")
				assertHasAll(t, session.CallTool(prefix+"delete", "{}").Error().Message, "not allowed")
				assertHasAll(t, newServeClient(t, p, path).Modern("tools/call", `{"name":"`+prefix+`delete"}`, "{}").Error().Message, "not allowed")
				for _, body := range []string{
					bridgetest.Request("tools/call", `{"name":"@\u0064elete"}`),
					bridgetest.Request("tools/call", `{"name":"@search","name":"@delete"}`),
					bridgetest.Request("tools/call", `{"name":"@search","NAME":"delete"}`),
					`{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/call","params":{"name":"@delete"}}`,
					`[` + bridgetest.Request("tools/call", `{"name":"@delete"}`) + `]`,
					`[` + bridgetest.Request("tools/call", `{"name":"@search","name":"delete"}`) + `]`,
				} {
					assertHasAll(t, session.Post(strings.ReplaceAll(body, "@", prefix)).Text(), `"error"`)
				}
				session.Post(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"delete"}}`).Text()
				assertHasAll(t, listToolNames(session), prefix+"search", "!delete")
				assertHasAll(t, session.CallTool(prefix+"search", "{}").ToolText(), "found")
			}
			assertHasAll(t, callServedSkill(t, p, "/wiki/a2a", "delete", "{}"), "TASK_STATE_REJECTED")
			if n := deletions.Load(); n != 0 {
				t.Errorf("the refused tool ran %d times", n)
			}
		})
	}
}

func TestServeKeepsKeysApart(t *testing.T) {
	t.Parallel()
	const recorder = `"command": "sh", "args": ["-c", "env >> $NAME.seen; exec BIN testserver"]`
	path := writeServeConfig(t, `{"mcpServers": {
		"a": {`+recorder+`, "env": {"NAME": "a", "KEY": "${A_KEY}"}, "bridge": {"user-env": ["MINE"]}},
		"b": {`+recorder+`, "env": {"NAME": "b"}, "envFile": "b.env"}}}`)
	dir := filepath.Dir(path)
	saveConfigFile(t, filepath.Join(dir, "b.env"), "\ufeffKEY=key-of-b\r\n")
	p := bridgetest.StartWithEnv(t, []string{"A_KEY=key-of-a", "BRIDGE_TOKEN=key-of-the-bridge", "no_proxy=internal", "LANG=C"},
		"serve", longMergeWait, "--config", path, "--user-env", "MINE=header:X-Mine")
	assertHasAll(t, listToolNames(openServeSession(t, p, "/mcp", "Authorization: Bearer key-of-the-bridge", "X-Mine: key-of-the-user")), "a__echo", "b__echo")
	for name, expected := range map[string][]string{
		"a": {"\nKEY=key-of-a\n", "MINE=key-of-the-user", "!key-of-b", "!A_KEY"},
		"b": {"\nKEY=key-of-b\n", "!key-of-the-user", "!key-of-a"},
	} {
		env, err := os.ReadFile(filepath.Join(dir, name+".seen"))
		bridgetest.Must(t, err)
		assertHasAll(t, "\n"+string(env), append(expected, "PATH=", "LANG=C", "no_proxy=internal", "!key-of-the-bridge")...)
	}
	assertHasAll(t, p.Log(), "!key-of")
}

func TestServeIsolatesBrokenEntries(t *testing.T) {
	t.Parallel()
	path := writeServeConfig(t, `{"mcpServers": {
		"missing": {"command": "./not-installed", "args": ["testserver"]},
		"mute": {"command": "sh", "args": ["-c", "cat > /dev/null"]},
		"crashing": {"command": "sh", "args": ["-c", "exit 3"]},
		"unset": {"command": "BIN", "env": {"KEY": "${SERVE_UNSET}"}},
		"good": {"command": "BIN", "args": ["testserver"]}}}`)
	p := bridgetest.Start(t, "serve", "--merge-wait=200ms", "--config", path)
	assertEcho(openServeSession(t, p, "/good/mcp"), "echo")
	merged := openServeSession(t, p, "/mcp")
	assertEcho(merged, "good__echo")
	bridgetest.WaitUntil(t, "the good entry is listed", func() bool { return strings.Contains(listToolNames(merged), "good__echo") })
	assertHasAll(t, merged.CallTool("missing__echo", "{}").Error().Message, "not-installed")

	var health string
	wait := func(what string, holds func() bool) {
		bridgetest.WaitUntil(t, what, func() bool {
			health = newServeClient(t, p, "/readyz").Do(http.MethodGet, "").Expect(http.StatusOK).Text()
			return holds()
		})
	}
	wait("the probes end", func() bool { return !strings.Contains(health, `"good"`) && strings.Contains(health, "exit status 3") })
	assertHasAll(t, health, `"missing":`, `"mute":`, "config.json:5:", "SERVE_UNSET")

	bridgetest.Must(t, os.Symlink(bridgetest.Binary(t), filepath.Join(filepath.Dir(path), "not-installed")))
	assertEcho(merged, "missing__echo")
	p.Signal(syscall.SIGHUP) // or the next probe could be a minute away
	wait("the installed entry is well", func() bool { return !strings.Contains(health, `"missing"`) })
}

func TestServeHidesAKeyInAURL(t *testing.T) {
	t.Parallel()
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "Cannot "+r.Method+" "+r.RequestURI, http.StatusNotFound) // as Express does
	}))
	t.Cleanup(remote.Close)
	url := remote.URL + "/s3cret-in-the-path/mcp?key=s3cret-in-the-query"
	p := bridgetest.Start(t, "serve", longMergeWait, "--log-level=debug", "--config", writeServeConfig(t,
		`{"servers": {"server": {"url": "`+url+`"}, "agent": {"type": "a2a", "url": "`+url+`"}}}`))
	var health string
	bridgetest.WaitUntil(t, "both entries have failed", func() bool {
		health = newServeClient(t, p, "/healthz").Do(http.MethodGet, "").Text()
		return strings.Contains(health, `"server":`) && strings.Contains(health, `"agent":`) && !strings.Contains(health, "not answered yet")
	})
	merged := openServeSession(t, p, "/mcp")
	notified := merged.Post(bridgetest.Request("tools/list", "{}")).Text() + merged.CallTool("server__x", "{}").Text() + merged.CallTool("agent__agent_x", "{}").Text()
	assertHasAll(t, health+notified+p.Log(), "404", "!s3cret")
}

func TestServeCheck(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		config   string
		expected []string
	}{
		{`"mcpServers": {"a": {"command": "sh", "args": ["-c", "touch started s3cret"], "env": {"KEY": "s3cret"}, "bridge": {"a2a": true}},
			"b": {"url": "https://u:s3cret@localhost/s3cret?k=s3cret", "headers": {"X-Key": "s3cret"}}, "c": {"disabled": true}}`,
			[]string{"status 0", "/a/mcp", "/a/a2a", "KEY=***", "https://localhost/***?***", "X-Key: ***", "a, b", "/agents", "disabled"}},
		{`"mcpServers": {"a": {"command": "no-such-command"}, "b": {"command": "sh", "args": ["${input:key}"]}}`,
			[]string{"status 1", "no-such-command", "config.json:1:", "mcpServers.b.args[0]", "${input:key}"}},
		{`"mcpServers": {"a": {"command": "sh", "bridge": {"deny-tools": ["x"]}}}`, []string{"status 1", "a.bridge.deny-tools: unknown key", "deny-tool,"}},
		{`"mcpServers": {"a": {"command": "sh", "bridge": {"listen": ":1"}}}`, []string{"status 1", "unknown key"}},
		{`"bridge": {"header": "X-Key: s3cret"}, "mcpServers": {}`, []string{"status 1", "bridge.header: unknown key"}},
		{`"bridge": {"retention": "s3cret"}, "mcpServers": {}`, []string{"status 1", "bridge.retention", "duration"}},
		{`"bridge": {"server-scope": "My Server=admin"}, "mcpServers": {"My Server": {"command": "sh"}}`, []string{"status 1", "would guard nothing"}},
		{`"mcpServers": {"a": {"command": "no-such-command --key 's3cret'"}, "b": {"command": "no-such-command --key s3cret", "args": ["x"]}}`,
			[]string{"status 1", `"no-such-command"`}},
		{`"bridge": {"listen": "127.0.0.1:9000"}, "mcpServers": {"a": {"url": "http://127.0.0.1:90001/mcp"}, "bridge": {"url": "http://127.0.0.1:9000/mcp"},
			"b": {"command": "sh", "args": ["http://localhost:9000/sse"]}, "c": {"url": "http://localhost:9000/c/mcp/"}}`,
			[]string{"status 0", "/a/mcp", "this bridge  bridge, b, c", "!/bridge/mcp"}},
		{`"bridge": {"read-only": true}, "mcpServers": {"a": {"command": "sh", "bridge": {"deny-tool": ["ship_*"]}}}`, []string{"status 0", "deny-tool: ship_*", "read-only"}},
		{`"mcpServers": {"a": {"command": "sh", "cwd": "nowhere"}}`, []string{"status 1", `"cwd"`, "DIR/nowhere"}},
		{`"bridge": {"allow-tool": []}, "mcpServers": {}`, []string{"--allow-tool is empty", "!status 0"}},
		{`"bridge": {"token-file": "tokens"}, "mcpServers": {}`, []string{"DIR/tokens", "!status 0"}},
		{`"mcpServers": {"a": {"command": "sh", "bridge": {"max-children": 0}}}`, []string{"mcpServers.a: --max-children", "!status 0"}},
		{`"mcpServers": {"a": {"command": "sh" "s3cret"}}`, []string{"status 1", "config.json:1:39"}},
	} {
		path := writeServeConfig(t, "{"+test.config+"}")
		cmd := exec.Command(bridgetest.Binary(t), "serve", "--check", "--config", path)
		output, _ := cmd.CombinedOutput() // the status is checked below
		assertHasAll(t, strings.ReplaceAll(string(output), filepath.Dir(path), "DIR")+cmd.ProcessState.String(), append(test.expected, "!s3cret")...)
		if _, err := os.Stat(filepath.Join(filepath.Dir(path), "started")); err == nil {
			t.Error("--check started a server")
		}
	}
}
