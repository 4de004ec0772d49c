package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

const (
	pipedHandshake = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"pipe","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
`
	pipedModernMeta = `"` + core.MetaVersion + `":"2026-07-28","` + core.MetaCapabilities + `":{},`
)

// formatPipedCall returns all that a script of the given era writes for one tool call.
func formatPipedCall(era, tool, arguments string) string {
	handshake, meta := pipedHandshake, ""
	if era == "modern" {
		handshake, meta = "", pipedModernMeta
	}
	return fmt.Sprintf(`%s{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s,"_meta":{%s"progressToken":"p"}}}`, handshake, tool, arguments, meta)
}

func newHTTP2stdioCommand(t *testing.T, input string, args ...string) *exec.Cmd {
	program := bridgetest.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), bridgetest.Timeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, append([]string{"http2stdio", "--token-dir", t.TempDir(), "--browser", "none"}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	return cmd
}

// pipeThrough is `echo input | bridge http2stdio args`, whose output must hold want.
func pipeThrough(t *testing.T, want, input string, args ...string) string {
	t.Helper()
	cmd, log := newHTTP2stdioCommand(t, input, args...), new(strings.Builder)
	cmd.Stderr = log
	output, err := cmd.Output()
	if err != nil || !strings.Contains(string(output), want) {
		t.Fatalf("want %q; got %v\n%s\n%s", want, err, output[max(0, len(output)-2000):], log)
	}
	return string(output)
}

func newGreetingServer(options *mcp.StreamableHTTPOptions) http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "greeter", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "greet"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "hello"}}}, nil, nil
	})
	get := func(*http.Request) *mcp.Server { return server }
	mux := http.NewServeMux()
	mux.Handle("/mcp", mcp.NewStreamableHTTPHandler(get, options))
	mux.Handle("/sse", mcp.NewSSEHandler(get, nil))
	return mux
}

func TestHTTP2stdioJoinsEachHostToEachServer(t *testing.T) {
	t.Parallel()
	for _, era := range []string{"legacy", "modern"} {
		for _, kind := range []string{"sessions", "modern only", "HTTP+SSE"} {
			t.Run(era+" host, "+kind, func(t *testing.T) {
				var deletes atomic.Int64
				handler := newGreetingServer(&mcp.StreamableHTTPOptions{Stateless: kind == "modern only"})
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					if req.Method == http.MethodDelete {
						deletes.Add(1)
					}
					if kind == "modern only" && req.Header.Get("Mcp-Protocol-Version") != core.Version20260728 {
						http.Error(w, "too old", http.StatusBadRequest)
						return
					}
					handler.ServeHTTP(w, req)
				}))
				defer server.Close()
				path := "/mcp"
				if kind == "HTTP+SSE" {
					path = "/sse"
				}
				pipeThrough(t, `"text":"hello"`, formatPipedCall(era, "greet", "{}"), server.URL+path)
				if kind == "sessions" {
					bridgetest.WaitUntil(t, "the session is ended", func() bool { return deletes.Load() > 0 })
				}
				if ended := deletes.Load() == 1; ended != (kind == "sessions") {
					t.Errorf("%d sessions were ended", deletes.Load())
				}
			})
		}
	}
}

// startFlakyRelay relays to target. From the first progress notification on, it
// cuts all connections many times a second.
func startFlakyRelay(t *testing.T, target string) (address string, cuts *atomic.Int64) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	bridgetest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	cuts = new(atomic.Int64)
	var open sync.Map
	cutForever := func() {
		for t.Context().Err() == nil {
			for conn := range open.Range {
				open.Delete(conn)
				conn.(net.Conn).Close()
				cuts.Add(1)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	var start sync.Once
	relay := func(downstream net.Conn) {
		defer downstream.Close()
		upstream, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		open.Store(downstream, nil)
		go func() { _, _ = io.Copy(upstream, downstream); upstream.Close() }()
		for chunk := make([]byte, 32<<10); err == nil; {
			var n int
			n, err = upstream.Read(chunk)
			_, _ = downstream.Write(chunk[:n])
			if strings.Contains(string(chunk[:n]), core.MethodProgress) {
				start.Do(func() { go cutForever() })
			}
		}
	}
	go func() {
		for downstream, err := listener.Accept(); err == nil; downstream, err = listener.Accept() {
			go relay(downstream)
		}
	}()
	return listener.Addr().String(), cuts
}

func TestHTTP2stdioHidesANetworkThatKeepsDropping(t *testing.T) {
	t.Parallel()
	server := bridgetest.Start(t, "stdio2http", "--", bridgetest.Binary(t), "testserver")
	for _, era := range []string{"legacy", "modern"} {
		t.Run(era, func(t *testing.T) {
			const steps = 200
			address, cuts := startFlakyRelay(t, strings.TrimPrefix(server.URL, "http://"))
			output := pipeThrough(t, fmt.Sprint("counted ", steps), formatPipedCall(era, "count", fmt.Sprintf(`{"n":%d,"delay_ms":10}`, steps)), "http://"+address+"/mcp")
			seen := 0
			for line := range strings.Lines(output) {
				if !strings.Contains(line, core.MethodProgress) {
					continue
				}
				seen++
				if !strings.Contains(line, fmt.Sprintf(`"progress":%d,`, seen)) {
					t.Fatalf("notification %d is %s", seen, line)
				}
			}
			if seen != steps || cuts.Load() < 2 {
				t.Errorf("%d notifications over %d cuts", seen, cuts.Load())
			}
		})
	}
}

func TestHTTP2stdioNamesWrongUsageAndKeepsSecrets(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for want, args := range map[string][]string{
		"one URL":               {},
		"http:// or https://":   {"localhost/mcp?key=hunter2"},
		"'Name: value'":         {server.URL, "--header", "Bearer hunter2"},
		"number 2":              {server.URL, "-H", "A: b", "-H", "A: hunter2\r\nB: c"},
		"--client-id":           {server.URL, "--client-secret", "hunter2"},
		"--client-secret":       {server.URL, "--client-credentials", "--client-id", "a"},
		"--client-issuer":       {server.URL, "--client-id", "a", "--client-secret", "hunter2"},
		"Authorization header":  {server.URL, "--client-id", "a", "-H", "authorization: hunter2"},
		"--client-cert":         {server.URL, "--client-cert", "missing.pem"},
		"--redirect-url":        {server.URL, "--redirect-url", "https://localhost/callback"},
		"--client-metadata-url": {server.URL, "--client-metadata-url", server.URL},
		"--browser":             {server.URL, "--browser", "no-such-browser"},
	} {
		cmd := newHTTP2stdioCommand(t, "", args...)
		output, _ := cmd.CombinedOutput()
		if text := string(output); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%q: %v: %s", args, cmd.ProcessState, text)
		}
	}
}
