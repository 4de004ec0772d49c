package mcp2a2a_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestBadRequestsGetTheirErrorsAndCallNothing(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	send := func(params string) string { return bridgetest.Request("SendMessage", params) }
	for _, c := range []struct {
		body, header string
		code         int
	}{
		{`{"jsonrpc":`, "", jsonrpc.CodeParse},
		{`[]`, "", jsonrpc.CodeInvalidRequest},
		{`{"jsonrpc":"2.0","method":"SendMessage"}`, "", jsonrpc.CodeInvalidRequest},
		{bridgetest.Request("initialize", "{}"), "", jsonrpc.CodeMethodNotFound},
		{send(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[]}}`), "", jsonrpc.CodeInvalidParams},
		{send(sendParams("echo x", "", `"historyLength":-1`)), "", jsonrpc.CodeInvalidParams},
		{send(sendParams("echo x", `"contextId":"`+strings.Repeat("c", 300)+`"`, "")), "", jsonrpc.CodeInvalidParams},
		{send(sendParams("echo x", `"taskId":"00000000-0000-4000-8000-000000000000"`, "")), "", a2a.CodeTaskNotFound},
		{send(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"echo x"},{"raw":"AA=="}]}}`), "", a2a.CodeContentType},
		{send(sendParams("echo x", "", "")), "A2A-Version: 2.0", a2a.CodeVersion},
		{send(sendParams("echo x", "", "")), "Content-Type: text/plain", a2a.CodeContentType},
		{send(sendParams("echo x", "", "")), "A2A-Version: 0.3", jsonrpc.CodeMethodNotFound},
		{bridgetest.Request("message/send", sendParams("echo x", "", "")), "", jsonrpc.CodeMethodNotFound},
		{bridgetest.Request("tasks/get", `{"id":"../x"}`), "A2A-Version: 0.3.0", a2a.CodeTaskNotFound},
		{bridgetest.Request("GetExtendedAgentCard", `{}`), "", a2a.CodeUnsupported},
	} {
		a.expectCode(a.client.Post(c.body, cmp.Or(c.header, "A2A-Version: 1.0")), c.code)
	}
	if got := a2a.ReadHTTPError([]byte(a.getPath("/a2a/tasks/x").Expect(http.StatusNotFound).Text())); got.Code != a2a.CodeTaskNotFound {
		t.Errorf("got %+v", got)
	}
	if got := a2a.ReadHTTPError([]byte(a.getPath("/a2a/tasks/x?A2A-Version=0.3").Expect(http.StatusBadRequest).Text())); got.Code != a2a.CodeVersion {
		t.Errorf("got %+v", got)
	}
	a.getPath("/a2a/tasks?pageSize=1000").Expect(http.StatusBadRequest)
	a.getPath("/a2a/message:send").Expect(http.StatusMethodNotAllowed)
	a.getPath("/a2ax").Expect(http.StatusNotFound)
	if calls := a.listCalls(core.MethodCallTool); calls != nil {
		t.Errorf("called %s", calls[0].Raw)
	}
}

func TestTheDraftAtTheRoot(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	a.client.URL = a.root + "/"
	params := func(id, words string) string {
		return fmt.Sprintf(`{"id":%q,"sessionId":"s","message":{"role":"user","parts":[{"type":"text","text":%q}]}}`, id, words)
	}
	a.expectSummary(a.parseEvent(a.callMethod("tasks/send", params("mine", "greet")).Result()), "input-required: First name?")
	a.callMethod("tasks/send", params("mine", "Ada")).Result()
	stream := a.callMethod("tasks/sendSubscribe", params("mine", "L"))
	if last := a.expectEvents(stream, "working", "artifact Hello, Ada L", "completed"); !last.Final {
		t.Error("the last event is not final")
	}
	a.restart()
	got := string(a.callMethod("tasks/get", `{"id":"mine"}`).Result())
	if !strings.HasPrefix(got, `{"id":"mine","sessionId":"s",`) || !strings.Contains(got, `{"type":"text","text":"Hello, Ada L"}`) {
		t.Error(got)
	}
	a.callMethod("tasks/send", params("mine", "echo again")).Result()
	a.expectSummary(a.parseEvent(a.callMethod("tasks/get", `{"id":"mine"}`).Result()), "completed -> again")
}

// withUsers returns options under which each name is also its user's token.
func withUsers(t *testing.T, options auth.Options, names ...string) httpserve.Options {
	for _, name := range names {
		options.Tokens = append(options.Tokens, auth.Token{Name: name, Secret: tokenOf(name)})
	}
	authenticator, err := auth.New(options)
	bridgetest.Must(t, err)
	return httpserve.Options{Auth: authenticator}
}

func tokenOf(name string) string      { return name + "-0123456789abcdef" }
func bearerHeader(name string) string { return "Authorization: Bearer " + tokenOf(name) }

func TestTasksBelongToTheirIdentity(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{http: withUsers(t, auth.Options{ToolScopes: []string{"count=admin"}}, "ann", "bob")})
	task := a.sendText("greet", bearerHeader("ann"))
	a.sendText("echo x", bearerHeader("bob")) // so that both have a first stream
	for _, method := range []string{"GetTask", "CancelTask", "SubscribeToTask"} {
		a.expectCode(a.callMethod(method, idParams(task), bearerHeader("bob")), a2a.CodeTaskNotFound)
	}
	a.expectCode(a.callMethod("SendMessage", sendParams("Bob", `"taskId":`+string(task.ID), ""), bearerHeader("bob")), a2a.CodeTaskNotFound)
	if list := a.callMethod("ListTasks", `{}`, bearerHeader("bob")).Result(); getText(list, "totalSize") != "1" || strings.Contains(string(list), "greet") {
		t.Errorf("%s", list)
	}
	a.expectSummary(a.parseEvent(a.callMethod("GetTask", idParams(task), bearerHeader("ann")).Result()), "input-required: First name?")
	a.callMethod("SendMessage", sendParams("count", "", ""), bearerHeader("ann")).Expect(http.StatusForbidden)
}

// listTasks returns the first words of the tasks of each page, and the last totalSize.
func (a *agent) listTasks(filter string) (pages []string, total string) {
	for token := ""; ; {
		page := a.callMethod("ListTasks", fmt.Sprintf(`{"pageToken":%q,%s}`, token, filter)).Result()
		var words []string
		for task := range jsonrpc.Elements(jsonrpc.Get(page, "tasks")) {
			e := a.parseEvent(task)
			words = append(words, a2a.JoinText(e.History[0].Parts)+strings.Repeat("+", len(e.Artifacts)))
		}
		pages, token = append(pages, strings.Join(words, ", ")), getText(page, "nextPageToken")
		if token == "" {
			return pages, getText(page, "totalSize")
		}
	}
}

func TestList(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{SoleUser: true})
	for i, words := range []string{"echo 0", "one", "echo 2", "echo 3", "four"} {
		a.callMethod("SendMessage", sendParams(words, fmt.Sprintf(`"contextId":"c%d"`, i%2), "")).Result()
	}
	for filter, want := range map[string][]string{
		`"pageSize":2`: {"four, echo 3", "echo 2, one", "echo 0", "5"},
		`"pageSize":1,"contextId":"c1","includeArtifacts":true`: {"echo 3+", "one", "2"},
		`"status":"TASK_STATE_INPUT_REQUIRED"`:                  {"four, one", "2"},
		`"statusTimestampAfter":"2999-01-01T00:00:00Z"`:         {"", "0"},
	} {
		if pages, total := a.listTasks(filter); !slices.Equal(append(pages, total), want) {
			t.Errorf("%s: got %q of %s, want %q", filter, pages, total, want)
		}
	}
	a.expectCode(a.callMethod("ListTasks", `{"pageToken":"x"}`), jsonrpc.CodeInvalidParams)
}

func TestConcurrentListsShowEachTaskOnce(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{SoleUser: true})
	var tasks []*a2a.Event
	for range 30 {
		tasks = append(tasks, a.sendText("greet"))
	}
	var canceller sync.WaitGroup
	defer canceller.Wait()
	canceller.Go(func() {
		for _, task := range tasks {
			a.callMethod("CancelTask", idParams(task)).Result()
		}
	})
	for range 30 {
		if pages, total := a.listTasks(`"pageSize":100`); strings.Count(pages[0], "greet") != len(tasks) || total != "30" {
			t.Fatalf("got %q of %s", pages, total)
		}
	}
}

func TestUnauthenticatedCallersListOnlyWithinAContext(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	a.sendText("echo theirs")
	mine := a.sendText("echo mine")
	a.expectCode(a.callMethod("ListTasks", `{}`), jsonrpc.CodeInvalidParams)
	if pages, _ := a.listTasks(`"contextId":` + string(mine.ContextID)); !slices.Equal(pages, []string{"echo mine"}) {
		t.Errorf("got %q", pages)
	}
}

func (a *agent) getCard(path string, headers ...string) *a2a.Card {
	a.t.Helper()
	card, err := a2a.ReadCard([]byte(a.getPath(path, headers...).Expect(http.StatusOK).Text()))
	bridgetest.Must(a.t, err)
	return card
}

func TestTheCardBehindAProxyAndAPrefix(t *testing.T) {
	t.Parallel()
	options := fixtureOptions{Prefix: "/shop", http: withUsers(t, auth.Options{}, "ann")}
	options.http.PublicURL = "https://example.com/edge"
	a := startAgent(t, options)
	a.addTool("a/b c", `"required":["x"],"properties":{"x":{"type":"string"}}`, func(c *call) string { return textResult(getText(c.Arguments, "x")) })
	for path, want := range map[string]struct {
		url    string
		skills int
	}{
		a2a.CardPath:                          {"/a2a", 5},
		a2a.LegacyCardPath:                    {"/a2a", 5},
		"/a2a" + a2a.CardPath:                 {"/a2a", 5},
		"/a2a/tools/a%2Fb%20c" + a2a.CardPath: {"/a2a/tools/a%2Fb%20c", 1},
	} {
		card, url := a.getCard(path, bearerHeader("ann")), "https://example.com/edge/shop"+want.url
		if card.URL != url || slices.ContainsFunc(card.Interfaces, func(i a2a.Interface) bool { return i.URL != url }) ||
			len(card.Skills) != want.skills || len(card.Tools()) != want.skills || getText(card.SecuritySchemes, "bearer", "scheme") != "bearer" {
			t.Errorf("%s: %+v", path, card)
		}
	}
	a.getPath("/a2a/tools/nope"+a2a.CardPath, bearerHeader("ann")).Expect(http.StatusNotFound)
	a.client.URL = a.root + "/a2a/tools/a%2Fb%20c"
	a.expectSummary(a.sendText("echo hi", bearerHeader("ann")), "completed -> echo hi")
}

// singleUserServer is a server that starts only for the user ann.
type singleUserServer struct{ *fakeServer }

func (s singleUserServer) Connect(_ context.Context, caller core.Caller, _ core.Client) (core.Conn, error) {
	if !strings.Contains(caller.Identity, "ann") {
		return nil, errors.New("no credentials")
	}
	return s, nil
}

func TestAPublicCardHasSchemesAlthoughTheServerDoesNotStart(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{PublicCard: true, server: singleUserServer{newFakeServer()}, http: withUsers(t, auth.Options{}, "ann")})
	if card := a.getCard(a2a.CardPath); len(card.Skills) != 1 || len(card.Tools()) > 0 || card.SecuritySchemes == nil || !card.Capabilities.ExtendedCard {
		t.Errorf("%+v", card)
	}
	if card, err := a2a.ReadCard(a.callMethod("GetExtendedAgentCard", "{}", bearerHeader("ann")).Result()); err != nil || len(card.Skills) != 4 {
		t.Errorf("%+v, %v", card, err)
	}
}

func TestAnAnonymousCardHasNoTools(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{http: withUsers(t, auth.Options{}, "ann")})
	for _, path := range []string{a2a.CardPath, a2a.LegacyCardPath, "/a2a/tools/count" + a2a.CardPath, "/a2a/tools/nope" + a2a.CardPath} {
		body := a.getPath(path).Expect(http.StatusOK).Text()
		if card := a.getCard(path); card.SecuritySchemes == nil || len(card.Skills) != 1 || card.Skills[0].ID != "none" || strings.Contains(body, "inputSchema") || card.Name == "script" {
			t.Errorf("%s: %s", path, body)
		}
	}
	if cacheControl := a.getPath(a2a.CardPath, bearerHeader("ann")).Header.Get("Cache-Control"); len(a.getCard(a2a.CardPath, bearerHeader("ann")).Skills) != 4 || !strings.Contains(cacheControl, "private") {
		t.Errorf("the card for a credential lacks tools, or has Cache-Control %q", cacheControl)
	}
	a.getPath(a2a.CardPath, bearerHeader("eve")).Expect(http.StatusUnauthorized)

	a.options.PublicCard = true
	a.restart()
	if card := a.getCard(a2a.CardPath); len(card.Tools()) != 4 {
		t.Errorf("with PublicCard: %+v", card)
	}
}

func TestTheCardFollowsTheToolList(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	first := a.getPath(a2a.CardPath)
	known := "If-None-Match: " + first.Header.Get("ETag")
	if card := a.getCard(a2a.CardPath); card.Name != "script" || card.Version != "2.1" || first.Header.Get("Cache-Control") != "max-age=60" {
		t.Errorf("%+v with %v", card, first.Header)
	}
	a.getPath(a2a.CardPath, known).Expect(http.StatusNotModified)
	a.addTool("new", `"properties":{}`, nil)
	bridgetest.WaitUntil(t, "the card has the new tool", func() bool { return strings.Contains(a.getPath(a2a.CardPath, known).Text(), `"id":"new"`) })
}
