//go:build !race

package telemetry_test

import (
	"path/filepath"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/telemetry"
)

// The race detector makes sync.Pool drop what it is given.

func TestMetricsAuditAndActivityAllocateNothing(t *testing.T) {
	f := newFixture(t, telemetry.Options{AuditLog: filepath.Join(t.TempDir(), "audit")})
	merged, err := f.MergedLayer(f.Layer(f, "orders")).Connect(t.Context(), core.Caller{Era: core.Modern}, core.NopClient{})
	bridgetest.Must(t, err)
	var requests []*core.Message
	for _, client := range []string{"one", "another"} {
		requests = append(requests, core.NewRequest(core.MethodCallTool, []byte(`{"name":"refund","_meta":{"`+core.MetaClientInfo+`":{"name":"`+client+`"}}}`)))
	}
	for _, result := range []string{`{"content":[],"resultType":"complete"}`, `{"isError":true}`} {
		f.response = core.NewResult([]byte(result))
		sendCalls := func() {
			for _, request := range requests {
				_ = merged.Call(core.Call{ID: core.NewCallID(), Session: "session-1", Request: request, Sink: f})
			}
		}
		for range status.MaxFailures { // fills the ring's buffers
			sendCalls()
		}
		if n := alloctest.Count(200, 0, sendCalls); n != 0 {
			t.Errorf("%v allocations for %s", n, result)
		}
	}
}
