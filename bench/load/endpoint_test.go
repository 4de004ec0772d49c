package load

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// newSDKEndpoint is an endpoint that is not ours: the official SDK's, with a tool
// like the test server's count.
func newSDKEndpoint(options *mcp.StreamableHTTPOptions) http.Handler {
	type arguments struct {
		N       int    `json:"n"`
		DelayMS int    `json:"delay_ms,omitempty"`
		Tag     string `json:"tag,omitempty"`
		Fail    string `json:"fail,omitempty"`
	}
	count := func(ctx context.Context, call *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, any, error) {
		for step := range in.N {
			time.Sleep(time.Duration(in.DelayMS) * time.Millisecond)
			_ = call.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
				ProgressToken: call.Params.GetProgressToken(), Progress: float64(step + 1), Message: in.Tag,
			})
		}
		if in.Fail != "" {
			return nil, nil, fmt.Errorf("%s", in.Fail)
		}
		text := string(testserver.AppendCounted(nil, in.N, []byte(in.Tag)))
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "sdk", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "count", Description: testserver.CountDescription}, count)
	mcp.AddTool(server, &mcp.Tool{Name: "arbitrary"}, count)
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
}

func newResumableEndpoint() http.Handler {
	return newSDKEndpoint(&mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil), SessionTimeout: 5 * time.Minute})
}

func startServer(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// fault returns what a relay sends in place of an event and the one after it.
type fault func(event, next string) string

// startFaultyRelay passes everything on, but spoils the first event that holds mark.
func startFaultyRelay(t *testing.T, upstream, mark string, corrupt fault) string {
	target, _ := url.Parse(upstream)
	relay := httputil.NewSingleHostReverseProxy(target)
	relay.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	var done atomic.Bool
	relay.ModifyResponse = func(formatResponse *http.Response) error {
		if !strings.HasPrefix(formatResponse.Header.Get("Content-Type"), sse.ContentType) {
			return nil
		}
		body := formatResponse.Body
		events := sse.NewReader(body, maxMessage)
		next := func() string {
			e, err := events.Next()
			if err != nil {
				return ""
			}
			return string(sse.AppendEvent(nil, string(e.Name), e.ID, e.Data))
		}
		r, w := io.Pipe()
		formatResponse.Body = r
		formatResponse.Header.Del("Content-Length")
		go func() {
			defer body.Close()
			defer w.Close()
			for event := next(); event != ""; event = next() {
				if strings.Contains(event, mark) && done.CompareAndSwap(false, true) {
					event = corrupt(event, next())
				}
				_, _ = io.WriteString(w, event)
			}
		}()
		return nil
	}
	return startServer(t, intercept(relay, func(_ http.ResponseWriter, r *http.Request) bool {
		bufferBody(r) // the server closes it when the response begins, perhaps while the relay still reads
		return false
	}))
}

// bufferBody returns the body of a request, which can then be read again.
func bufferBody(r *http.Request) []byte {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

// intercept lets before answer a request in place of next.
func intercept(next http.Handler, before func(http.ResponseWriter, *http.Request) (handled bool)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !before(w, r) {
			next.ServeHTTP(w, r)
		}
	})
}

func mustRun(t *testing.T, options Options) *Report {
	t.Helper()
	report, err := Run(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func assertOutcome(t *testing.T, report *Report, passed bool, substring string) {
	t.Helper()
	if report.Passed != passed || !strings.Contains(report.Summary, substring) {
		t.Errorf("passed is %v, want %v with %q in the verdict: %s\n%+v", report.Passed, passed, substring, report.Summary, report.Counts)
	}
}
