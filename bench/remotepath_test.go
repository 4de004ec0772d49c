package bench_test

import (
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// newRemoteCaller puts a bridge over another, which allocates nothing but for the Idempotency-Key.
func newRemoteCaller(t testing.TB) func() {
	server := startBridge(t, testserver.Legacy)
	service := startBackend(t, app.DefaultRemoteConfig("http://"+server.Addr().String()+"/mcp"))
	return hotPath{client: core.Legacy, tool: "echo", args: `{"text":"hello"}`, expectedText: "hello"}.newCallerOf(t, service)
}

// BenchmarkRemotePath covers both bridges.
func BenchmarkRemotePath(b *testing.B) {
	call := newRemoteCaller(b)
	b.ReportAllocs()
	for b.Loop() {
		call()
	}
}

func TestRemotePathAllocations(t *testing.T) {
	skipUnderRaceDetector(t)
	const maxAllocations = 66
	if got := alloctest.Count(500, maxAllocations, newRemoteCaller(t)); got > maxAllocations {
		t.Errorf("got %v allocations a call, want at most %v", got, maxAllocations)
	}
}
