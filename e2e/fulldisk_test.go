//go:build linux

package e2e

import (
	"net/http"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// A limit on file size fails writes as a full disk does, partial ones included.
func TestFullDiskFailsCallsAndCorruptsNothing(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "", "-raw")
	s := openSession(c)
	stored := readPrimingEvent(s.CallTool("x", `{"stored":true}`))
	cursor := stored.LastEventID
	stored.Result()
	limit := func(size uint64) {
		bridgetest.Must(t, unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
	}

	limit(20_000)
	oversized := s.CallTool("x", formatRawChunks(50_000, `{"jsonrpc":"2.0","id":$ID,"result":{"text":"$PAD"}}`+"\n"))
	assertContains(t, oversized.Error().Message, "--data-dir", "may have run")
	assertContains(t, s.CallTool("x", "{}").Expect(http.StatusServiceUnavailable).Error().Message, "--data-dir")
	limit(unix.RLIM_INFINITY)
	s.CallTool("x", "{}").Result()

	p.Kill()
	p.Restart()
	assertContains(t, string(s.Resume(cursor).Result()), `"stored":true`)
}
