//go:build peers && unix

package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// formatEverythingEntry returns an entry for the MCP project's reference server.
func formatEverythingEntry() string {
	script := filepath.Join(bridgetest.Root(), "e2e", "peers", "node_modules", "@modelcontextprotocol", "server-everything", "dist", "index.js")
	return `{"command": "node", "args": [` + string(jsonrpc.String(script)) + `]}`
}

func TestServeBehindNginxUnderAPrefix(t *testing.T) {
	t.Parallel()
	address := reserveNginxAddress(t)
	public := "http://" + address + "/team"
	p := bridgetest.Start(t, "serve", longMergeWait, "--config", writeServeConfig(t, `{
		"bridge": {"public-url": "`+public+`"},
		"mcpServers": {"all": `+formatEverythingEntry()+`, "fast": {"command": "BIN", "args": ["testserver"], "bridge": {"a2a": true}}}}`))
	startNginx(t, address, "", "location /team/ { proxy_pass "+p.URL+"/; }")
	at := func(path string) *bridgetest.Client { return &bridgetest.Client{T: t, URL: public + path} }
	assertHasAll(t, at("/agents").Do(http.MethodGet, "").Text(), `"url":"`+public+`/fast/a2a"`)
	assertHasAll(t, at("/fast/.well-known/agent-card.json").Do(http.MethodGet, "").Text(), public+"/fast/a2a")
	assertEcho(at("/fast/mcp").Initialize(core.Version20251125, "{}"), "echo")

	session := at("/mcp").Initialize(core.Version20251125, `{"elicitation":{}}`)
	bridgetest.WaitUntil(t, "the tools for this client are listed", func() bool {
		return strings.Contains(listToolNames(session), "all__trigger-elicitation-request")
	})
	call := session.CallTool("all__trigger-elicitation-request", "{}")
	inputRequest := call.Until(core.MethodElicit)
	call.Cut()
	session.Respond(inputRequest, `{"action":"decline"}`)
	assertHasAll(t, session.Resume(call.LastEventID).ToolText(), "declined")

	sendRequest := func(method, params string) []byte { return session.Post(bridgetest.Request(method, params)).Result() }
	assertHasAll(t, string(sendRequest("completion/complete", `{"ref":{"type":"ref/prompt","name":"all__completable-prompt"},"argument":{"name":"department","value":"E"}}`)), "Engineering")
	assertHasAll(t, string(sendRequest("resources/read", `{"uri":"demo://resource/dynamic/text/3"}`)), "Resource 3")
	task := string(jsonrpc.Get(sendRequest("tools/call", `{"name":"all__simulate-research-query","arguments":{"topic":"bridges"},"task":{}}`), "task", "taskId"))
	assertHasAll(t, task, `"all__`)
	assertHasAll(t, string(sendRequest("tasks/list", "{}")), task)
	assertHasAll(t, string(sendRequest("tasks/result", `{"taskId":`+task+`}`)), "bridges", task)

	const document = `"demo://resource/static/document/features.md"`
	modern := at("/mcp")
	listen := modern.Modern(core.MethodListen, `{"notifications":{"resourceSubscriptions":[`+document+`]}}`, "{}")
	assertHasAll(t, string(listen.Until(core.MethodAcknowledged).Params), document)
	modern.Modern("tools/call", `{"name":"all__toggle-subscriber-updates"}`, "{}").Result()
	assertHasAll(t, string(listen.Until(core.MethodResourceUpdated).Params), document, `subscriptionId":1`)
}

func TestServeReportsAConflict(t *testing.T) {
	t.Parallel()
	p := bridgetest.Start(t, "serve", longMergeWait, "--config", writeServeConfig(t, `{"mcpServers": {"one": `+formatEverythingEntry()+`, "two": `+formatEverythingEntry()+`}}`))
	session := openServeSession(t, p, "/mcp")
	assertHasAll(t, string(session.Post(bridgetest.Request("resources/list", "{}")).Result()), `features.md":["one","two"]`)
	read := bridgetest.Request("resources/read", `{"uri":"demo://resource/static/document/features.md"}`)
	assertHasAll(t, session.Post(read).Error().Message, "one and two")
	openServeSession(t, p, "/two/mcp").Post(read).Result()
	waitForLog(t, p, "several entries list a URI", 1)
}

func TestServeOnReplicas(t *testing.T) {
	t.Parallel()
	set := startReplicas(t, "serve", longMergeWait, "--task-after=1ms", "--config", writeServeConfig(t, `{"mcpServers": {
		"a": {"command": "BIN", "args": ["testserver"]}, "b": {"command": "BIN", "args": ["testserver"]}}}`))
	const tasks = `{"extensions":{"` + core.ExtensionTasks + `":{}}}`
	first := newServeClient(t, set.nodes[0], "/mcp")
	id := jsonrpc.Get(first.Modern("tools/call", `{"name":"b__count","arguments":{"n":100000,"delay_ms":100}}`, tasks).Result(), "taskId")
	for _, node := range set.nodes {
		assertHasAll(t, string(newServeClient(t, node, "/mcp").Modern("tasks/get", `{"taskId":`+string(id)+`}`, tasks).Result()), "working", string(id))
	}
	newServeClient(t, set.nodes[2], "/mcp").Modern("tasks/cancel", `{"taskId":`+string(id)+`}`, tasks).Result()

	session := first.Initialize(core.Version20251125, "{}")
	session.URL = set.nodes[1].URL + "/mcp"
	assertEcho(session, "a__echo")
	set.nodes[0].Stop()
	assertEcho(session, "b__echo")
}
