//go:build peers && unix

package e2e

import (
	"net/http"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

func TestFullRedisAllowsDeleteAndRecovers(t *testing.T) {
	t.Parallel()
	redis := valkeytest.Start(t, "--proto-max-bulk-len", "1mb")
	p, c := serveFixture(t, "--store "+redis.URL()+" --store-lease "+bridgetest.Timeout.String(), "-raw")
	deleted, blocked, readiness := openSession(c), openSession(c), &bridgetest.Client{T: t, URL: p.URL + "/readyz"}
	const size = 3 << 20
	if result := deleted.CallTool("x", formatRawChunks(size, `{"jsonrpc":"2.0","id":$ID,"result":{"text":"$PAD"}}`+"\n")).Result(); len(result) < size {
		t.Errorf("the result has %d bytes, want at least %d", len(result), size)
	}

	redis.Do("CONFIG", "SET", "maxmemory", "1")
	call := blocked.CallTool("x", `{"blocked":true}`).Expect(http.StatusOK)
	bridgetest.WaitUntil(t, "the bridge is not ready", func() bool {
		return readiness.Do(http.MethodGet, "").StatusCode == http.StatusServiceUnavailable
	})
	assertContains(t, deleted.CallTool("x", "{}").Expect(http.StatusServiceUnavailable).Error().Message, "maxmemory")
	deleted.Do(http.MethodDelete, "").Expect(http.StatusOK)

	redis.Do("CONFIG", "SET", "maxmemory", "0")
	assertContains(t, string(call.Result()), `"blocked":true`)
}
