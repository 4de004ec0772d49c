package stdio2http

import (
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

// serveFake serves a fake server that holds each tool call.
func serveFake(t *testing.T, options FrontOptions) (*mcptest.Server, *bridgetest.Client) {
	t.Helper()
	store, err := eventstore.OpenDisk(t.TempDir(), eventstore.DiskOptions{})
	bridgetest.Must(t, err)
	t.Cleanup(func() { store.Close() })
	server := &mcptest.Server{Results: map[string]string{
		core.MethodInitialize: `{"protocolVersion":"2025-03-26"}`, core.MethodListTools: `{"tools":[]}`, core.MethodRead: "{}",
	}}
	frontend := NewFront(server, store, options)
	t.Cleanup(func() { frontend.Close() })
	handler := func(ctx *fasthttp.RequestCtx) error { return frontend.Route(ctx, ctx.Path()) }
	return server, servetest.Serve(t, httpserve.Options{}, handler, Protocol()).NewClient("/mcp")
}

func openSession(c *bridgetest.Client) *bridgetest.Client {
	c.T.Helper()
	return c.Initialize(core.Version20250326, "{}")
}

// DELETE reads a call while its POST is still starting it, for the race detector to check.
func TestDeleteDuringPost(t *testing.T) {
	server, c := serveFake(t, FrontOptions{})
	deleted := make(chan struct{})
	server.Handle = func(call core.Call) bool {
		if call.Request.Is(core.MethodCallTool) {
			<-deleted
		}
		return false
	}
	s := openSession(c)
	var deletion sync.WaitGroup
	deletion.Go(func() {
		defer close(deleted)
		time.Sleep(300 * time.Millisecond) // a signal from the call would order the two goroutines, and hide a race
		s.Do(http.MethodDelete, "").Expect(http.StatusOK)
	})
	if text := s.CallTool("held", "{}").Text(); !strings.Contains(text, `"error"`) {
		t.Errorf("the call did not end with an error: %q", text)
	}
	deletion.Wait()
	s.Post(bridgetest.Request(core.MethodListTools, "{}")).Expect(http.StatusNotFound)
}

func TestEvictionSkipsSessionsInUse(t *testing.T) {
	server, c := serveFake(t, FrontOptions{MaxSessions: 3})
	listening := openSession(c)
	listening.Do(http.MethodGet, "")
	evicted := openSession(c)
	for range 10 {
		openSession(c)
	}
	open := 0
	for _, conn := range server.Conns() {
		if !conn.IsClosed() {
			open++
		}
	}
	if open != 3 || server.Conns()[0].IsClosed() {
		t.Fatalf("%d sessions are in memory; the listening one was evicted: %v", open, server.Conns()[0].IsClosed())
	}
	for _, s := range []*bridgetest.Client{evicted, openSession(c)} {
		s.Do(http.MethodGet, "").Expect(http.StatusOK)
	}
	rejected := c.Post(bridgetest.InitializeRequest(core.Version20250326, "{}")).Expect(http.StatusServiceUnavailable)
	if message := rejected.Error().Message; !strings.Contains(message, "--max-sessions") {
		t.Errorf("got %q", message)
	}
}

func TestSessionIsDisposableUntilItsSecondCall(t *testing.T) {
	server, c := serveFake(t, FrontOptions{})
	s := openSession(c)
	session := server.LastConn().Caller.Session
	for _, method := range []string{core.MethodListTools, core.MethodRead, core.MethodListTools} {
		s.Post(bridgetest.Request(method, "{}")).Text()
	}
	bridgetest.WaitUntil(t, "the session is disposable", session.IsDisposable)
	stream := s.Do(http.MethodGet, "")
	if session.IsDisposable() {
		t.Error("a session that holds a stream is disposable")
	}
	stream.Cut()
	bridgetest.WaitUntil(t, "the session is disposable again", session.IsDisposable)
	s.Post(bridgetest.Request(core.MethodRead, "{}")).Text()
	for range 10 {
		time.Sleep(5 * time.Millisecond) // the response may hold the session a little longer
		if session.IsDisposable() {
			t.Fatal("a session that made two calls is disposable")
		}
	}
}

func TestMessageEventsAreNamed(t *testing.T) {
	_, c := serveFake(t, FrontOptions{})
	legacy := openSession(c).Post(bridgetest.Request(core.MethodListTools, "{}"))
	for _, response := range []*bridgetest.Response{legacy, c.Modern(core.MethodListTools, "{}", "{}", "Accept: text/event-stream")} {
		if text := response.Text(); !strings.Contains(text, "event: message\n") {
			t.Errorf("got %q", text)
		}
	}
}

func TestReplacedToolListIsCollected(t *testing.T) {
	server, c := serveFake(t, FrontOptions{})
	server.SetResult(core.MethodListTools, `{"tools":[{"name":"tool","inputSchema":{"type":"object"}}]}`)
	server.SetResult(core.MethodCallTool, "{}")
	c.Modern(core.MethodCallTool, `{"name":"tool"}`, "{}").Result()
	conn := server.LastConn().Client.(*modernConn)
	tool, _ := conn.catalog.Cached([]byte("tool"), []byte("{}"))
	replaced := weak.Make(&tool.Raw[0])
	conn.Deliver(core.NewNotification(core.MethodToolsChanged, nil))
	c.Modern(core.MethodCallTool, `{"name":"tool"}`, "{}").Result()
	bridgetest.WaitUntil(t, "the old list is collected", func() bool {
		runtime.GC()
		return replaced.Value() == nil
	})
}
