package a2a2mcp

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/oauthclient"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func serveHandler(t *testing.T, pattern string, handler http.HandlerFunc) string {
	mux := http.NewServeMux()
	mux.Handle(pattern, handler)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func serveBody(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func (h *host) expectCardError(phrases ...string) {
	h.t.Helper()
	bridgetest.WaitUntil(h.t, "the first attempt", func() bool { return !strings.Contains(fmt.Sprint(h.server.Err()), "not been read yet") })
	assertContains(h.t, string(h.startTool("test_work", helloArguments).waitForResponse().Error), phrases...)
	assertEqual(h.t, "tools", len(h.listToolNames()), 0)
}

func TestCardIsFound(t *testing.T) {
	for at, named := range map[string][]string{
		"/.well-known/agent-card.json":          {"", "/", "/a2a/v1/", "/.well-known/agent-card.json"},
		"/.well-known/agent.json":               {"", "/rpc", "/.well-known/agent.json"},
		"/agents/x/.well-known/agent-card.json": {"/agents/x", "/agents/x/", "/agents/x/rpc"},
		"/card":                                 {"/card"},
	} {
		origin := serveHandler(t, at, serveBody("\uFEFF{\r\n"+a2atest.OneSkill+"}"))
		for _, path := range named {
			assertEqual(t, at+" from "+path, fmt.Sprint(newHost(t, Options{}, origin+path).waitForCards().listToolNames()), "[test_work]")
		}
	}
}

func TestBadCards(t *testing.T) {
	for wantError, handler := range map[string]http.HandlerFunc{
		"HTML":          serveBody("<!doctype html><title>Welcome</title>"),
		"no agent card": http.NotFound,
		"not an agent":  serveBody(`{"status":"ok"}`),
		"no interface":  serveBody(`{"name":"a","supportedInterfaces":[{"url":"a:1","protocolBinding":"SOAP"},{"url":"file:///a"}]}`),
		"--header":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		"larger than": func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, 1<<16))
			}
		},
	} {
		origin := serveHandler(t, "/.well-known/agent-card.json", handler)
		newHost(t, Options{}, origin).expectCardError(origin, wantError)
	}
}

// cardTransport stands for a public host: it gives the card without a network, and
// leaves every other request to the guard for that host.
type cardTransport struct {
	card  string
	guard http.RoundTripper
}

func (c cardTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Hostname() != "agent.example" {
		return c.guard.RoundTrip(r)
	}
	w := httptest.NewRecorder()
	serveBody(c.card)(w, r)
	return w.Result(), nil
}

func TestPublicCardCannotPointAtLoopback(t *testing.T) {
	inner := a2atest.NewAgent(t, "", nil)
	public := cardTransport{strings.Replace(a2atest.PollingCard, "$URL", inner.URL, 1), netguard.NewTransport(netguard.Public)}
	newHost(t, Options{Agents: []Agent{{URL: "http://agent.example", Transport: public}}}).callTool(helloArguments).expectError("loopback address")
	assertEqual(t, "requests", len(inner.Requests("")), 0)
}

// noTokenTransport gives the card, and has no token for anything else.
type noTokenTransport struct{}

func (noTokenTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		return http.DefaultTransport.RoundTrip(r)
	}
	return nil, &oauthclient.Error{Cause: errors.New("invalid_client")}
}

func TestMessageWithoutATokenIsNotSent(t *testing.T) {
	agent := Agent{URL: a2atest.NewAgent(t, a2atest.PollingCard, nil).URL, Transport: noTokenTransport{}}
	r := newHost(t, Options{Agents: []Agent{agent}}).callTool(helloArguments)
	assertEqual(t, "the result", fmt.Sprint(r.expectError().listTexts()), "[agent "+agent.URL+": no access token: invalid_client]")
}

func TestCardThatNamesItsListeningAddress(t *testing.T) {
	agent := a2atest.NewAgent(t, "", a2atest.Script{"SendMessage": a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "ok"))})
	for _, host := range []string{"0.0.0.0", "localhost"} {
		agent.SetCard(strings.Replace(a2atest.PollingCard, "$URL", strings.Replace(agent.URL, "127.0.0.1", host, 1), 1))
		newHost(t, Options{Agents: []Agent{{URL: agent.URL, Header: http.Header{"X-Key": {"k"}}}}}).callTool(helloArguments).expectTexts("ok")
	}
	for _, r := range agent.Requests("SendMessage") {
		assertEqual(t, "the key", r.HTTP.Header.Get("X-Key"), "k")
	}
}

func TestToolListChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, good := a2atest.NewInMemoryAgent(t, "", nil), a2atest.NewInMemoryAgent(t, `{"name":"Good"}`, nil)
		unresponsive := httptest.NewTestServer(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		h := newHost(t, Options{Refresh: time.Second, Agents: []Agent{
			{URL: "http://late.example", Transport: late.Client().Transport},
			{URL: "http://unresponsive.example", Transport: unresponsive.Client().Transport},
			{URL: "http://good.example", Transport: good.Client().Transport},
		}})
		assertEqual(t, "the first list", fmt.Sprint(h.listToolNames()), "[good]")
		listening := h.startRequest(core.MethodListen, `"notifications":{"toolsListChanged":true,"promptsListChanged":true},`)
		assertEqual(t, "what is honoured", string(jsonrpc.Get(mcptest.Receive(t, listening.notifications).Params, "notifications")), `{"toolsListChanged":true}`)
		for _, skill := range []string{"work", "rest"} {
			late.SetCard(strings.Replace(a2atest.PollingCard, "work", skill, 1))
			assertEqual(t, "the notification", string(mcptest.Receive(t, listening.notifications).Method), core.MethodToolsChanged)
			assertEqual(t, "the list", fmt.Sprint(h.listToolNames()), "[test_"+skill+" good]")
		}
		listening.token.Cancel("")
		assertEqual(t, "further notifications", len(listening.waitForResponse().progress), 0)
	})
}

func TestCardIsRevalidatedAndOutlastsAnOutage(t *testing.T) {
	var conditional atomic.Int32
	h := newHost(t, Options{Refresh: time.Millisecond}, serveHandler(t, "/.well-known/agent-card.json", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		switch {
		case r.Header.Get("If-None-Match") != `"1"`:
			serveBody(`{`+a2atest.OneSkill+`}`)(w, r)
		case conditional.Add(1) < 3:
			w.WriteHeader(http.StatusNotModified)
		default:
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	bridgetest.WaitUntil(t, "the outage", func() bool { return conditional.Load() > 4 })
	assertEqual(t, "the list", fmt.Sprint(h.listToolNames()), "[test_work]")
}

func TestDescription(t *testing.T) {
	agent := a2atest.NewAgent(t, `{"name":"Shop","description":"Sells hats.","skills":[
		{"id":"buy","name":"Buy a hat","description":"Orders one.","tags":["hats"],"examples":["A fez, please"]}]}`, nil)
	assertContains(t, newHost(t, Options{}, agent.URL).waitForCards().startRequest(core.MethodListTools, "").waitForResponse().getMember("tools"),
		`"title":"Buy a hat"`, "Orders one.", "Sells hats.", "Tags: hats", "A fez, please", `"required":["message"]`)
}

func TestInputAndOutputModes(t *testing.T) {
	for modes, wantFiles := range map[string]bool{`[]`: true, `["text"]`: false, `["Text/Plain; charset=utf-8"]`: false, `["text/plain","text/csv"]`: true} {
		agent := a2atest.NewAgent(t, `{"name":"A","defaultInputModes":`+modes+`,"defaultOutputModes":["image/png"]}`, nil)
		tools := newHost(t, Options{}, agent.URL).waitForCards().startRequest(core.MethodListTools, "").waitForResponse().getMember("tools")
		assertEqual(t, "a files argument for "+modes, strings.Contains(tools, `"files"`), wantFiles)
		assertContains(t, tools, "Returns: image/png")
	}
}

func FuzzCatalog(f *testing.F) {
	f.Add(`{"name":"é","skills":[{"id":"a"},{"id":"a"},{}]}`)
	owner := newHost(f, Options{}, a2atest.NewAgent(f, "", nil).URL).server.agents[0]
	f.Fuzz(func(t *testing.T, text string) {
		card, err := a2a.ReadCard([]byte(text))
		if err != nil {
			return
		}
		tools := buildTools(owner, card)
		c := newCatalog(tools)
		_, err = jsonrpc.Validate(c.list)
		bridgetest.Must(t, err)
		assertEqual(t, "distinct names", len(c.tools), len(tools))
	})
}

func TestToolNames(t *testing.T) {
	assertEqual(t, "a plain name", buildToolName("Currency Agent", "convert.Rate"), "currency_agent_convert_Rate")
	assertEqual(t, "no skills", buildToolName("Helper 🤖", ""), "helper")
	long := strings.Repeat("x", 70)
	server := newHost(t, Options{}, serveHandler(t, "/", http.NotFound), serveHandler(t, "/", http.NotFound)).server
	var tools []*tool
	for _, owner := range server.agents {
		for _, names := range [][2]string{{"天気", "予報"}, {"天気", "警報"}, {"翻訳", "予報"}, {"x", "a.b"}, {"x", "a b"}, {"x", "a b"}, {long, "a"}, {"x", long + "1"}, {"x", long + "2"}} {
			tools = append(tools, &tool{agent: owner, skill: names[1], name: buildToolName(names[0], names[1])})
		}
	}
	forward := newCatalog(tools).tools
	assertEqual(t, "distinct names", len(forward), len(tools))
	slices.Reverse(tools)
	for name, tool := range newCatalog(tools).tools {
		assertEqual(t, name+" is valid", regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`).MatchString(name), true)
		assertEqual(t, name+" is the same in another order", forward[name] != nil && forward[name].agent == tool.agent && forward[name].skill == tool.skill, true)
	}
}
