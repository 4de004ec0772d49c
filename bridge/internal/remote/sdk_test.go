package remote_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/remote"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func newSDKServer(*http.Request) *mcp.Server {
	type input struct {
		Text string `json:"text"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "sdk", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "echo"}, func(_ context.Context, _ *mcp.CallToolRequest, in input) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: in.Text}}}, nil, nil
	})
	mcp.AddTool(server, &mcp.Tool{Name: "disconnect"}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		for i := range 5 {
			req.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: time.Millisecond})
			_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: float64(i + 1)})
			time.Sleep(20 * time.Millisecond)
		}
		return &mcp.CallToolResult{}, nil, nil
	})
	return server
}

func startHTTPServer(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

func TestConcurrentCallsOverEachTransportOfTheGoSDK(t *testing.T) {
	for name, handler := range map[string]http.Handler{
		"streams":  mcp.NewStreamableHTTPHandler(newSDKServer, nil),
		"JSON":     mcp.NewStreamableHTTPHandler(newSDKServer, &mcp.StreamableHTTPOptions{JSONResponse: true}),
		"HTTP+SSE": mcp.NewSSEHandler(newSDKServer, nil),
		"modern":   mcp.NewStreamableHTTPHandler(newSDKServer, &mcp.StreamableHTTPOptions{Stateless: true}),
	} {
		t.Run(name, func(t *testing.T) {
			server := newServer(t, startHTTPServer(t, handler).URL, remote.Options{})
			s := connect(t, server, core.Modern)
			if name != "modern" {
				s = initialize(t, connect(t, server, core.Legacy))
			}
			calls := make([]*mcptest.Sink, 50)
			for i := range calls {
				calls[i] = s.Start(core.MethodCallTool, fmt.Sprintf(`{"name":"echo","arguments":{"text":"of %d."}}`, i))
			}
			for i, call := range calls {
				call.Expect(t, fmt.Sprintf("of %d.", i))
			}
		})
	}
}

func TestResumesTheGoSDK(t *testing.T) {
	handler := mcp.NewStreamableHTTPHandler(newSDKServer, &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)})
	stats := new(core.Stats)
	s := initialize(t, connect(t, newServer(t, startHTTPServer(t, handler).URL, remote.Options{Stats: stats}), core.Legacy))
	call := s.Start(core.MethodCallTool, `{"name":"disconnect","_meta":{"progressToken":1}}`)
	for i := range 5 {
		call.Expect(t, fmt.Sprintf(`"progress":%d`, i+1))
	}
	call.Expect(t, `"result"`)
	if stats.Resumes.Load() == 0 {
		t.Error("nothing was resumed")
	}
}

func TestHTTPSSEOpensANewSessionAfterItsStreamBreaks(t *testing.T) {
	handler, streamEnded := mcp.NewSSEHandler(newSDKServer, nil), make(chan bool, 2)
	server := startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodGet {
			defer func() { streamEnded <- true }()
		}
		w.Header().Set("Connection", "close") // so that no closed connection is left to post on
		handler.ServeHTTP(w, req)
	}))
	s := initialize(t, connect(t, newServer(t, server.URL, remote.Options{}), core.Legacy))
	s.Start(core.MethodListTools, "{}").Expect(t, `"echo"`)
	server.CloseClientConnections()
	mcptest.Receive(t, streamEnded)
	s.Start(core.MethodListTools, "{}").Expect(t, `"echo"`)
}
