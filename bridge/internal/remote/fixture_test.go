package remote_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/remote"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

const initializeParams = `{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"test","version":"1"}}`

var discardLogger = slog.New(slog.DiscardHandler)

// request is one HTTP request to a mock server.
type request struct {
	http.ResponseWriter
	http          *http.Request
	*core.Message // empty unless it is a POST
}

func formatResult(id []byte, result string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, id, result)
}

func (r request) writeResult(result string) {
	r.Header().Set("Content-Type", "application/json")
	fmt.Fprint(r, formatResult(r.ID, result))
}

func (r request) writeError(status, code int, message string) {
	r.WriteHeader(status)
	fmt.Fprintf(r, `{"jsonrpc":"2.0","id":null,"error":{"code":%d,"message":%q}}`, code, message)
}

func (r request) writeStream(format string, args ...any) {
	r.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	fmt.Fprintf(r, format, args...)
	r.ResponseWriter.(http.Flusher).Flush()
}

func (request) abortConnection() { panic(http.ErrAbortHandler) }

func (r request) waitForDisconnect() { <-r.http.Context().Done() }

func (r request) lastEventID() string { return r.http.Header.Get("Last-Event-Id") }

func (r request) sessionID() string { return r.http.Header.Get("Mcp-Session-Id") }

func (r request) isGet() bool { return r.http.Method == http.MethodGet }

// script handles a request, or reports false for the default response: that of a
// minimal legacy server with the sessions s1, s2 and so on.
type script func(request) bool

func (handle script) newHandler() http.HandlerFunc {
	var sessionCount atomic.Int64
	return func(w http.ResponseWriter, req *http.Request) {
		r := request{w, req, new(core.Message)}
		body, _ := io.ReadAll(req.Body)
		_ = r.Parse(body)
		switch {
		case handle(r):
		case req.Method != http.MethodPost:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case r.Is(core.MethodInitialize):
			w.Header().Set("Mcp-Session-Id", fmt.Sprint("s", sessionCount.Add(1)))
			r.writeResult(`{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true}},"serverInfo":{"name":"mock","version":"1"}}`)
		case r.Method != nil && r.ID != nil:
			r.writeResult(`{"session":"` + r.sessionID() + `"}`)
		default:
			w.WriteHeader(http.StatusAccepted)
		}
	}
}

// fixture configures a client of a mock server in memory. Use it under synctest.
type fixture struct {
	url     string // the default is http://example.com/mcp
	header  http.Header
	options remote.Options
}

func (f fixture) newServer(t *testing.T, handle script) *remote.Server {
	if f.url == "" {
		f.url = "http://example.com/mcp"
	}
	transport := httptest.NewTestServer(t, handle.newHandler()).Client().Transport
	f.options.Transport = netguard.WithHeader(mustParseURL(t, f.url), f.header, transport)
	return newServer(t, f.url, f.options)
}

func (f fixture) connect(t *testing.T, era core.Era, handle script) *mcptest.Session {
	return connect(t, f.newServer(t, handle), era)
}

func (f fixture) openSession(t *testing.T, handle script) *mcptest.Session {
	return initialize(t, f.connect(t, core.Legacy, handle))
}

func mustParseURL(t *testing.T, text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func newServer(t *testing.T, address string, options remote.Options) *remote.Server {
	options.Logger = discardLogger
	server := remote.New(mustParseURL(t, address), options)
	t.Cleanup(func() { server.Close() })
	return server
}

// connect adds the layer that replaces a lost session, as the commands do.
func connect(t *testing.T, server core.Server, era core.Era) *mcptest.Session {
	return mcptest.Connect(t, bridge.Revive(server, bridge.ReviveOptions{Resend: true, Stateless: true, Logger: discardLogger}), core.Caller{Era: era})
}

func initialize(t *testing.T, s *mcptest.Session) *mcptest.Session {
	t.Helper()
	s.Start(core.MethodInitialize, initializeParams).Expect(t, `"protocolVersion"`)
	if err := s.Send(core.NewNotification(core.MethodInitialized, nil)); err != nil {
		t.Fatal(err)
	}
	return s
}

// runWithFakeClock runs a subtest under synctest.
func runWithFakeClock(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func expectCount(t *testing.T, what string, got *atomic.Int64, want int64) {
	t.Helper()
	if got.Load() != want {
		t.Errorf("got %d %s, want %d", got.Load(), what, want)
	}
}
