package e2e

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestUnsafeOrContradictoryAuthFlagsStopTheStart(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ token, flags, want string }{
		{"", "--public-url https://example.com", "--no-auth"},
		{"", "--token-file " + os.DevNull, "no token"},
		{" ", "", "printable"},
		{"s3cret", "--no-auth", "contradicts"},
		{"", "--tool-scope a=b", "tell callers apart"},
		{"", "--max-rate 0", "above 0"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), bridgetest.Timeout)
		args := append([]string{"stdio2http", "--listen", "127.0.0.1:0", "--data-dir", t.TempDir()}, strings.Fields(tc.flags)...)
		cmd := exec.CommandContext(ctx, bridgetest.Binary(t), appendWhoamiCommand(t, args...)...)
		cmd.Env = append(os.Environ(), "BRIDGE_TOKEN="+tc.token)
		out, err := cmd.CombinedOutput()
		cancel()
		assertContains(t, string(out), tc.want)
		if err == nil {
			t.Errorf("%+v was accepted", tc)
		}
	}
}

func TestMetricsAndTracesOfTheBinary(t *testing.T) {
	t.Parallel()
	var exports atomic.Int32
	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { exports.Add(1) }))
	defer collector.Close()
	p := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=" + annToken, "OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL},
		appendWhoamiCommand(t, "stdio2http", "--spare-children", "0")...)
	at := func(path string, headers ...string) *bridgetest.Client {
		return &bridgetest.Client{T: t, URL: p.URL + path, Headers: headers}
	}
	const token, trace = "Authorization: Bearer " + annToken, "00-0af7651916cd43dd8448eb211c80319c-"

	session := at("/mcp", token).Initialize(core.Version20251125, "{}")
	call := session.CallTool("env", "{}", "traceparent: "+trace+"00f067aa0ba902b7-01")
	call.Event()
	start := call.LastEventID
	env := call.ToolText()
	assertContains(t, env, `"traceparent":"`+trace)
	if strings.Contains(env, annToken) {
		t.Errorf("the child has BRIDGE_TOKEN:\n%s", env)
	}
	session.Resume(start).Result()

	at("/readyz").Do(http.MethodGet, "").Expect(http.StatusOK)
	at("/metrics").Do(http.MethodGet, "").Expect(http.StatusUnauthorized)
	assertContains(t, at("/metrics", token).Do(http.MethodGet, "").Text(), "\nbridge_children 1\n", "\nbridge_resumes_total 1\n", "\nbridge_store_bytes ",
		`bridge_calls_total{method="tools/call",outcome="ok",server="default"} 1`, `bridge_http_refusals_total{status="401"} 1`)
	p.Stop()
	if exports.Load() == 0 {
		t.Error("no spans were exported by the exit")
	}
}
