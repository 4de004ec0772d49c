package telemetry_test

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/telemetry"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// startCollector starts an OTLP collector, and points the environment at it.
func startCollector(t *testing.T) <-chan *otlp.Span {
	spans := make(chan *otlp.Span, 100)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, f *http.Request) {
		body, _ := io.ReadAll(f.Body)
		var export collector.ExportTraceServiceRequest
		if err := proto.Unmarshal(body, &export); err != nil {
			t.Error(err)
			return
		}
		for _, span := range export.ResourceSpans[0].ScopeSpans[0].Spans {
			spans <- span
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	return spans
}

func formatParent(digit string) string {
	return "00-" + strings.Repeat(digit, 32) + "-" + strings.Repeat(digit, 16) + "-01"
}

func TestOurSpanJoinsTheTraceAndIsCarriedOn(t *testing.T) {
	spans := startCollector(t)
	f := newFixture(t, telemetry.Options{})
	f.response = core.NewError(jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "s3cret"))
	client := f.startServer(t).NewClient("/mcp", "traceparent: "+formatParent("a"), "tracestate: k=v")
	const arguments = `"arguments":{"n":1.10,"card":"s3cret"}`
	requests := []string{
		client.Post(bridgetest.Request(core.MethodCallTool, `{"name":"refund",`+arguments+`}`)).Text(),
		client.Post(bridgetest.Request(core.MethodCallTool, `{"name":"refund","_meta":{"traceparent":"`+formatParent("b")+`"},`+arguments+`}`)).Text(),
	}
	if got := client.Post(bridgetest.Request("odd", "[1]")).Text(); got != bridgetest.Request("odd", "[1]") {
		t.Errorf("params that cannot hold _meta became %s", got)
	}
	bridgetest.Must(t, f.Telemetry.Close())
	if len(spans) != 3 {
		t.Fatalf("%d spans were exported", len(spans))
	}
	for i, digit := range []string{"a", "b"} {
		span := <-spans
		if got := fmt.Sprintf("00-%x-%x-01", span.TraceId, span.ParentSpanId); got != formatParent(digit) {
			t.Errorf("the span's parent is %s", got)
		}
		ours := `"traceparent":"00-` + strings.Repeat(digit, 32) + "-" + hex.EncodeToString(span.SpanId) + `-01"`
		if !strings.Contains(requests[i], ours) || !strings.Contains(requests[i], arguments) || strings.Contains(requests[i], "k=v") != (i == 0) {
			t.Errorf("the server got %s\nwant %s", requests[i], ours)
		}
		if text := span.String(); span.Name != "tools/call refund" || !strings.Contains(text, "-32602") || strings.Contains(text, "s3cret") {
			t.Errorf("the span is %s", text)
		}
	}
}

func TestWithoutTracesRequestsPassUntouched(t *testing.T) {
	for name, value := range map[string]string{"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_SDK_DISABLED": "true", "OTEL_TRACES_EXPORTER": "none"} {
		t.Run(name, func(t *testing.T) {
			startCollector(t)
			t.Setenv(name, value)
			if got := newFixture(t, telemetry.Options{}).startServer(t).NewClient("/mcp").Post(string(refund.Raw), "traceparent: "+formatParent("a")).Text(); got != string(refund.Raw) {
				t.Errorf("the server got %s", got)
			}
		})
	}
}
