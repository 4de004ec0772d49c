package telemetry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/internal/telemetry"
)

// fixture is a layer over a server that responds to each call with response, or does
// not take it if that is nil.
type fixture struct {
	core.Conn // never reached
	*telemetry.Telemetry
	layered       core.Conn
	response      *core.Message
	request       []byte // the last that the server got
	responseCount int
}

func newFixture(t *testing.T, opts telemetry.Options) *fixture {
	f := &fixture{response: core.NewResult([]byte(`{}`))}
	var err error
	f.Telemetry, err = telemetry.New(t.Context(), opts)
	bridgetest.Must(t, err)
	t.Cleanup(func() { f.Telemetry.Close() })
	caller := core.Caller{Identity: "token:ann#env-" + strings.Repeat("0f", 16), Env: []string{"KEY=s3cret"}}
	f.layered, err = f.Layer(f, "orders").Connect(t.Context(), caller, core.NopClient{})
	bridgetest.Must(t, err)
	return f
}

func (f *fixture) Connect(context.Context, core.Caller, core.Client) (core.Conn, error) {
	return f, nil
}
func (f *fixture) Close()                   {}
func (f *fixture) Deliver(*core.Message)    { f.responseCount++ }
func (f *fixture) Checkpoint(*core.Message) {}

func (f *fixture) Call(call core.Call) error {
	f.request = append(f.request[:0], call.Request.Raw...)
	if f.response == nil {
		return core.ErrBusy
	}
	call.Sink.Deliver(f.response)
	return nil
}

func (f *fixture) Send(m *core.Message) error {
	f.request = append(f.request[:0], m.Raw...)
	return nil
}

func (f *fixture) sendCall(request *core.Message) {
	_ = f.layered.Call(core.Call{Request: request, Sink: f})
}

// startServer puts the fixture behind an HTTP server, which responds with what the server got.
func (f *fixture) startServer(t *testing.T) *servetest.Server {
	var opts httpserve.Options
	f.Attach(&opts)
	return servetest.Serve(t, opts, func(ctx *fasthttp.RequestCtx) error {
		var m core.Message
		if err := m.Parse(ctx.PostBody()); err != nil {
			return httpserve.NewError(http.StatusBadRequest, nil, err)
		}
		f.sendCall(&m)
		ctx.SetBody(f.request)
		return nil
	})
}

var refund = core.NewRequest(core.MethodCallTool, []byte(`{"name":"re\"fund\n","arguments":{"card":"s3cret"}}`))

func TestEachOutcomeIsCountedAndAudited(t *testing.T) {
	path, stats := filepath.Join(t.TempDir(), "audit"), new(core.Stats)
	f := newFixture(t, telemetry.Options{AuditLog: path, Stats: stats, StoreSize: func() int64 { return 42 }})
	cases := []struct {
		outcome  string
		response *core.Message
	}{
		{"ok", core.NewResult([]byte(`{"content":[{"text":"s3cret","isError":true}],"isError":false}`))},
		{"tool_error", core.NewResult([]byte(`{"content":[],"isError":true}`))},
		{"error", core.NewError(fmt.Errorf("bad card %s", "s3cret"))},
		{"cancelled", core.NewError(core.ErrCancelled)},
		{"input_required", core.NewResult([]byte(`{"resultType":"input_required"}`))},
		{"task", core.NewResult([]byte(`{"resultType":"task","taskId":"s3cret"}`))},
		{"not_started", nil},
	}
	want := []string{"bridge_children 3", "bridge_resumes_total 4", "bridge_drops_total 5", "bridge_store_bytes 42",
		`bridge_calls_in_flight{server="orders"} 0`, `bridge_http_refusals_total{status="400"} 1`,
		`bridge_call_duration_seconds_count{method="tools/call",server="orders"} 7`,
		`bridge_calls_total{method="other",outcome="not_started",server="orders"} 50`}
	for _, tc := range cases {
		f.response = tc.response
		f.sendCall(refund)
		want = append(want, fmt.Sprintf(`bridge_calls_total{method="tools/call",outcome=%q,server="orders"} 1`, tc.outcome))
	}
	for i := range 50 {
		f.sendCall(core.NewRequest(fmt.Sprint("s3cret/", i), nil))
	}
	if f.responseCount != len(cases)-1 {
		t.Errorf("%d responses were passed on", f.responseCount)
	}
	stats.Children.Store(3)
	stats.Resumes.Store(4)
	stats.Drops.Store(5)

	server := f.startServer(t)
	server.NewClient("/mcp").Post("{").Expect(400)
	metrics := server.NewClient("/metrics").Do(http.MethodGet, "").Expect(200).Text()
	for _, line := range want {
		if !strings.Contains(metrics, "\n"+line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}

	audit, err := os.ReadFile(path)
	bridgetest.Must(t, err)
	if all := metrics + string(audit); strings.Contains(all, "s3cret") {
		t.Errorf("a secret was recorded:\n%s", all)
	}
	lines := strings.Split(strings.TrimSpace(string(audit)), "\n")
	if len(lines) != len(cases) {
		t.Fatalf("the audit log is:\n%s", audit)
	}
	for i, line := range lines {
		var got struct{ Identity, Server, Tool, Outcome string }
		bridgetest.Must(t, json.Unmarshal([]byte(line), &got))
		if got.Identity != "token:ann" || got.Server != "orders" || got.Tool != "re\"fund\n" || got.Outcome != cases[i].outcome {
			t.Errorf("the line for %s is %s", cases[i].outcome, line)
		}
	}
}

func TestAnAuditLogThatCannotBeOpenedStopsTheStart(t *testing.T) {
	if _, err := telemetry.New(t.Context(), telemetry.Options{AuditLog: t.TempDir()}); !strings.Contains(fmt.Sprint(err), "--audit-log") {
		t.Errorf("the error is %v", err)
	}
}

func TestNoToolRunsUnrecordedAsANotification(t *testing.T) {
	f := newFixture(t, telemetry.Options{})
	for _, method := range []string{core.MethodInitialized, core.MethodCallTool} {
		bridgetest.Must(t, f.layered.Send(core.NewNotification(method, []byte(`{"name":"refund"}`))))
	}
	if !strings.Contains(string(f.request), core.MethodInitialized) {
		t.Errorf("the server last got %s", f.request)
	}
}
