package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var pingRequest = bridgetest.Request("ping", "{}")

func TestSessionIDs(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	c.Post(pingRequest).Expect(http.StatusBadRequest)
	c.Post(pingRequest, "Mcp-Session-Id: unknown").Expect(http.StatusNotFound)
	c.Post(pingRequest, "Mcp-Session-Id: ../../store.json").Expect(http.StatusNotFound)
	s.Post(pingRequest, "Mcp-Protocol-Version: 1999-01-01").Expect(http.StatusBadRequest)
	s.Post(pingRequest, "Mcp-Protocol-Version: ").Result()
	s.Do(http.MethodPut, "").Expect(http.StatusMethodNotAllowed)

	running := s.CallTool("count", `{"ms":600000}`)
	s.Do(http.MethodDelete, "").Expect(http.StatusOK)
	assertContains(t, running.Error().Message, "session has ended")
	for _, method := range []string{http.MethodPost, http.MethodGet, http.MethodDelete} {
		s.Do(method, pingRequest).Expect(http.StatusNotFound)
	}
}

func TestRejectedInitializeOpensNoSession(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--max-children 1", "-era legacy")
	rejected := c.Post(bridgetest.Request("initialize", `{"capabilities":7}`))
	rejected.Error()
	assertEqual(t, "session id", rejected.Header.Get("Mcp-Session-Id"), "")
	openSession(c)
}

func TestAcceptHeaderAndPath(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	s.URL += "/"
	for accept, want := range map[string]string{
		"":                  "application/json",
		"*/*":               "application/json",
		"application/json":  "application/json",
		"text/event-stream": "text/event-stream",
		"Application/JSON, Text/Event-Stream;q=0.5": "text/event-stream",
		"application/json, text/event-stream;q=0":   "application/json",
	} {
		r := s.CallTool("count", `{"n":2,"text":"done"}`, "Accept: "+accept)
		assertEqual(t, accept, r.Header.Get("Content-Type"), want)
		assertEqual(t, accept, r.ToolText(), "done")
	}
	s.Post(pingRequest, "Accept: text/html").Expect(http.StatusNotAcceptable)
}

func TestOnlyNewClientsArePrimed(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	for version, readPrimingEvent := range map[string]bool{core.Version20251125: true, core.Version20250618: false, core.Version20250326: false} {
		event, _ := c.Initialize(version, "{}").Post(pingRequest).Event()
		assertEqual(t, version+" has an id", len(event.ID) > 0, true)
		assertEqual(t, version+" is primed", len(event.Data) == 0, readPrimingEvent)
	}
}

func TestBatches(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	batch := `[{"jsonrpc":"2.0","id":"a","method":"ping"}, {"jsonrpc":"2.0","method":"notifications/roots/list_changed"},
		{"jsonrpc":"2.0","id":"b","method":"tools/list"}]`
	s := c.Initialize(core.Version20250326, "{}")
	assertContains(t, s.Post(batch).Text(), `"id":"a"`, `"id":"b"`)
	array, err := jsonrpc.Validate([]byte(s.Post(batch, "Accept: application/json").Text()))
	bridgetest.Must(t, err)
	assertEqual(t, "responses", strings.Count(string(array), `"result"`), 2)
	s.Post(`[]`).Expect(http.StatusBadRequest)
	openSession(c).Post(batch).Expect(http.StatusBadRequest)
}

func TestPayloadsPassUntouched(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-raw")
	const params = `{"z":1.10, "a":[],"n":9007199254740993,"s":"é\u00e9\ud83d\ude00\"","Name":null}`
	m := openSession(c).Post("\ufeff{\"jsonrpc\":\"2.0\",\r\n\"id\":9007199254740993,\n\"method\":\"not/known\",\"extra\":{},\"params\":" + params + "}\n").Until("")
	assertEqual(t, "id", string(m.ID), "9007199254740993")
	assertContains(t, string(m.Result), params, `"extra":{}`)
}

func TestBadRequestsAreRejectedAndHarmless(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	for body, cause := range map[string]string{
		``:                                      "invalid JSON",
		`{"jsonrpc":"2.0",`:                     "invalid JSON",
		strings.Repeat("[", 4<<20):              "depth",
		`"text"`:                                "object",
		`{"id":1,"method":"ping"}`:              "jsonrpc",
		`{"jsonrpc":"2.0","id":{},"method":""}`: "id",
		`{"jsonrpc":"2.0","id":1,"method":"ping","\u006dethod":"tools/list"}`: "repeated",
		bridgetest.Request("tools/call", `{"name":"pid","NAME":"exit"}`):      "another case",
	} {
		assertContains(t, s.Post(body).Expect(http.StatusBadRequest).Error().Message, cause)
		s.Post(pingRequest).Result()
	}
}

func TestLargeMessages(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--max-message 12MiB", "-raw")
	s := openSession(c)
	argument := strings.Repeat("é", 2_500_000)
	result := func(size int) *bridgetest.Response {
		return s.CallTool("x", formatRawChunks(size, `{"result":{"text":"$PAD"},"jsonrpc":"2.0","id":$ID}`+"\n"))
	}
	assertEqual(t, "argument", textAt(s.CallTool("x", `{"a":"`+argument+`"}`).Result(), "params", "arguments", "a"), argument)
	assertEqual(t, "result", textAt(result(10e6).Result(), "text"), strings.Repeat("x", 10e6))
	tooLarge := s.CallTool("x", `{"a":"`+strings.Repeat("x", 13<<20)+`"}`).Expect(http.StatusRequestEntityTooLarge)
	assertContains(t, tooLarge.Error().Message, "--max-message")
	assertContains(t, result(13<<20).Error().Message, "--max-message")
	assertEqual(t, "the next call", textAt(result(1).Result(), "text"), "x")
}

func TestNoiseOnStdout(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "", "-raw")
	s := openSession(c)
	r := s.CallTool("x", formatRawChunks(0, "\n", `{"level":"info","id":$ID,"result":"a log line"}`+"\n", `[info] ready`+"\r\n",
		`{"jsonrpc":"2.0","id":null,"error":{"code":-32601,"message":"no such notification"}}`+"\n",
		`{"jsonrpc":"2.0","id":$ID,"result":{"text":"caf`+"\xc3", "\xa9"+`"}}`+"\r\n"))
	assertEqual(t, "text", textAt(r.Result(), "text"), "café")
	bridgetest.WaitUntil(t, "the noise is logged", func() bool { return strings.Contains(p.Log(), "[info] ready") })
	assertContains(t, p.Log(), "Starting the server", "a log line")

	malformed := s.CallTool("x", formatRawChunks(0, `{"jsonrpc":"2.0","id":$ID,"result":{"x":NaN}}`+"\n"))
	assertContains(t, malformed.Error().Message, "invalid JSON")
	assertContains(t, s.CallTool("x", formatRawChunks(0, `{"jsonrpc":"2.0","id":$ID}`+"\n")).Error().Message, `"result"`)
}

func TestCancellingOneCallKeepsAnothersInputRequest(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-era legacy")
	s := openSession(c)
	interactiveCall := s.CallTool("ask", `{"n":2}`)
	first := interactiveCall.Until(core.MethodElicit)
	newer := s.Post(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"count","arguments":{"ms":600000}}}`)
	s.Respond(first, formatAcceptResult("one"))
	second := newer.Until(core.MethodElicit)
	s.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}`)
	s.Respond(second, formatAcceptResult("two"))
	assertEqual(t, "result", interactiveCall.ToolText(), "one two")
}

func TestConcurrentCallsWithOneID(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	var wg sync.WaitGroup
	for i := range 12 {
		wg.Go(func() {
			tag := fmt.Sprint("call-", i)
			r := s.CallTool("count", fmt.Sprintf(`{"n":5,"ms":100,"text":%q}`, tag))
			for step := range 5 {
				m := r.Next()
				assertEqual(t, "progress", fmt.Sprintf("%s %s %s", m.ProgressToken, textAt(m.Params, "message"), jsonrpc.Get(m.Params, "progress")), fmt.Sprint("1 ", tag, " ", step+1))
			}
			last := r.Next()
			assertEqual(t, "id", string(last.ID), "1")
			assertContains(t, string(last.Result), `"`+tag+`"`)
		})
	}
	wg.Wait()
}

func TestCancellationReachesTheChild(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	r := s.CallTool("count", `{"n":1,"ms":600000}`)
	r.Until(core.MethodProgress)
	s.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`).Expect(http.StatusAccepted)
	assertEqual(t, "what follows", r.Next(), nil)
	bridgetest.WaitUntil(t, "the child is notified", func() bool { return countSeen(s, "cancelled") == "1" })
}

func TestInputRequestsAndLogsUseTheCallsStream(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	s.Post(bridgetest.Request("logging/setLevel", `{"level":"error"}`)).Result()
	assertEqual(t, "log", textAt(s.CallTool("log", `{"text":"hello"}`).Until(core.MethodLog).Params, "data"), "hello")
	r := s.CallTool("ask", `{}`)
	s.Respond(r.Until(core.MethodElicit), formatAcceptResult("yes"))
	assertEqual(t, "result", r.ToolText(), "yes")
}

func TestSecondGETTakesOver(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	pid := s.CallTool("pid", "{}").ToolText()
	first := s.Do(http.MethodGet, "").Expect(http.StatusOK)
	second := s.Do(http.MethodGet, "").Expect(http.StatusOK)
	assertEqual(t, "the first stream", first.Next(), nil)
	s.CallTool("change", "{}").Result()
	second.Until(core.MethodToolsChanged)
	assertEqual(t, "child", s.CallTool("pid", "{}").ToolText(), pid)
}

func TestSilentCallIsKeptAlive(t *testing.T) {
	t.Parallel()
	arguments, finish := newWaitArguments(t)
	p := bridgetest.Start(t, appendWhoamiCommand(t, "stdio2http")...)
	lines := bufio.NewScanner(openSession(&bridgetest.Client{T: t, URL: p.URL + "/mcp"}).CallTool("wait", arguments).Body)
	scanUntil(t, lines, `^(: keep-alive)$`)
	finish()
	scanUntil(t, lines, `(waited)`)
}

func TestUnsafeSetupsAreRejected(t *testing.T) {
	t.Parallel()
	assertContains(t, runToFailure(t, "stdio2http", "--listen", "127.0.0.1:0", "--public-url", "https://example.com", "--", buildFixture(t)), "--no-auth")
	config := filepath.Join(t.TempDir(), "mcp.json")
	bridgetest.Must(t, os.WriteFile(config, fmt.Appendf(nil, `{"mcpServers":{"a":{"command":%q}}}`, buildFixture(t)), 0o600))
	assertContains(t, runToFailure(t, "serve", "--check", "--config", config, "--listen", "0.0.0.0:0", "--fsync", "often"), "--no-auth", "--fsync")
	_, c := serveFixture(t, "", "")
	initialize := bridgetest.InitializeRequest(core.Version20251125, "{}")
	c.Post(initialize, "Origin: https://example.com").Expect(http.StatusForbidden)
	c.Post(initialize, "Host: example.com").Expect(http.StatusForbidden)
}

// A stored result is read from the log in chunks, so its reader holds no budget.
func TestStalledReaderOfStoredResultBlocksNoOtherCall(t *testing.T) {
	t.Parallel()
	const size = 30 << 20
	_, c := serveFixture(t, "--max-in-flight 8MiB", "-raw")
	s := openSession(c)
	large := formatRawChunks(size, `{"jsonrpc":"2.0","id":$ID,"result":{"text":"$PAD"}}`+"\n")
	stalled := s.CallTool("x", large, "Accept: application/json").Expect(http.StatusOK)
	if result := s.CallTool("x", large).Result(); len(result) < size {
		t.Errorf("the second result has %d bytes, want at least %d", len(result), size)
	}
	if n, err := io.Copy(io.Discard, stalled.Body); err != nil || n < size || n != stalled.ContentLength {
		t.Errorf("the stalled client read %d of %d bytes: %v", n, stalled.ContentLength, err)
	}
}
