package a2a2mcp

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	elicitationCapability = `{"elicitation":{"form":{},"url":{}}}`
	helloArguments        = `{"message":"hello"}`
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// host is one identity's connection to a server.
type host struct {
	t            testing.TB
	server       *Server
	conn         core.Conn
	capabilities string
	meta         string // more members, each with a comma before it
}

func newHost(t testing.TB, options Options, urls ...string) *host {
	t.Helper()
	for _, u := range urls {
		options.Agents = append(options.Agents, Agent{URL: u})
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	server, err := New(options)
	bridgetest.Must(t, err)
	t.Cleanup(server.Close)
	return (&host{t: t, server: server}).connectAs("ann")
}

// newInMemoryHost returns a host of one scripted agent, for a synctest bubble.
func newInMemoryHost(t testing.TB, options Options, agent *a2atest.Agent) *host {
	options.Agents = []Agent{{URL: agent.URL, Transport: agent.Client().Transport}}
	h := newHost(t, options)
	<-h.server.startup.Done()
	return h
}

func (h *host) connectAs(identity string) *host {
	other := *h
	var err error
	other.conn, err = h.server.Connect(h.t.Context(), core.Caller{Identity: identity, Era: core.Modern}, core.NopClient{})
	bridgetest.Must(h.t, err)
	return &other
}

// waitForCards waits for every agent's card, which a loaded machine may be late with.
func (h *host) waitForCards() *host {
	bridgetest.WaitUntil(h.t, "the cards", func() bool { return h.server.Err() == nil && len(h.server.catalog.Load().tools) > 0 })
	return h
}

// pendingCall is a call in flight, and its sink.
type pendingCall struct {
	t                                    testing.TB
	token                                core.CancelToken
	notifications, checkpoints, response chan *core.Message
}

func (p *pendingCall) Deliver(m *core.Message) {
	if m.Kind == jsonrpc.Response {
		p.response <- m.Clone()
		close(p.response) // a second response panics
		return
	}
	p.notifications <- m.Clone()
}

func (p *pendingCall) Checkpoint(m *core.Message) { p.checkpoints <- m.Clone() }

func (h *host) sendRequest(request *core.Message) *pendingCall {
	p := &pendingCall{h.t, core.NewCancelToken(), make(chan *core.Message, 100), make(chan *core.Message, 10), make(chan *core.Message, 1)}
	bridgetest.Must(h.t, h.conn.Call(core.Call{ID: core.NewCallID(), Token: p.token, Request: request, Sink: p}))
	return p
}

// startRequest makes a request whose params have the given members, each with a comma after it.
func (h *host) startRequest(method, members string) *pendingCall {
	return h.sendRequest(core.NewRequest(method, fmt.Appendf(nil, `{%s"_meta":{"progressToken":1,%q:%q,%q:%s%s}}`,
		members, core.MetaVersion, core.Version20260728, core.MetaCapabilities, cmp.Or(h.capabilities, "{}"), h.meta)))
}

func (h *host) startTool(name, arguments string) *pendingCall {
	return h.startRequest(core.MethodCallTool, fmt.Sprintf(`"name":%q,"arguments":%s,`, name, arguments))
}

// callTool calls the one tool of a test's agent.
func (h *host) callTool(arguments string) reply {
	return h.waitForCards().startTool("test_work", arguments).waitForResponse()
}

// retryCall responds to the elicitation in an earlier reply.
func (h *host) retryCall(inputRequired reply, response string) *pendingCall {
	return h.startRequest(core.MethodCallTool, fmt.Sprintf(`"name":"test_work","requestState":%s,"inputResponses":{"agent":%s},`, inputRequired.getMember("requestState"), response))
}

func formatAcceptResult(input string) string {
	return `{"action":"accept","content":{"answer":"` + input + `"}}`
}

func (h *host) listToolNames() (names []string) {
	for tool := range jsonrpc.Elements(jsonrpc.Get(h.startRequest(core.MethodListTools, "").waitForResponse().Result, "tools")) {
		names = append(names, string(jsonrpc.Text(jsonrpc.Get(tool, "name"))))
	}
	return names
}

type reply struct {
	*core.Message
	t        testing.TB
	progress []string
}

func (p *pendingCall) waitForResponse() reply {
	p.t.Helper()
	r := reply{Message: mcptest.Receive(p.t, p.response), t: p.t}
	if _, err := jsonrpc.Validate(r.Raw); err != nil {
		p.t.Fatalf("%v: %s", err, r.Raw)
	}
	for len(p.notifications) > 0 {
		r.progress = append(r.progress, string(jsonrpc.Text(jsonrpc.Get((<-p.notifications).Params, "message"))))
	}
	return r
}

func (r reply) getMember(path ...string) string { return string(jsonrpc.Get(r.Result, path...)) }

func (r reply) listTexts() (texts []string) {
	for block := range jsonrpc.Elements(jsonrpc.Get(r.Result, "content")) {
		texts = append(texts, string(jsonrpc.Text(jsonrpc.Get(block, "text"))))
	}
	return texts
}

// findHandle returns the handle that ends the result.
func (r reply) findHandle(kind string) string {
	r.t.Helper()
	_, handle, found := strings.Cut(strings.Join(r.listTexts(), "\n"), " "+kind+": ")
	if !found {
		r.t.Fatalf("no %s handle in %s", kind, r.Raw)
	}
	return handle
}

// expectTexts checks for a success with the given texts, and then a context handle.
func (r reply) expectTexts(texts ...string) reply {
	r.t.Helper()
	got := r.listTexts()
	if r.getMember("isError") != "" || len(got) != len(texts)+1 || !slices.Equal(got[:len(texts)], texts) {
		r.t.Fatalf("want the texts %.200q and a handle, got %.1000s", texts, r.Raw)
	}
	return r
}

// expectError checks for an isError result that has each of the phrases.
func (r reply) expectError(phrases ...string) reply {
	r.t.Helper()
	assertEqual(r.t, "isError in "+fmt.Sprintf("%.1000s", r.Raw), r.getMember("isError"), "true")
	assertContains(r.t, strings.Join(r.listTexts(), "\n"), phrases...)
	return r
}

func (r reply) expectElicitation(prompt string) reply {
	r.t.Helper()
	assertEqual(r.t, "the message in "+string(r.Raw), r.getMember("inputRequests", "agent", "params", "message"), string(jsonrpc.String(prompt)))
	return r
}

func assertEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func assertContains(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("no %q in %.1000s", phrase, text)
		}
	}
}
