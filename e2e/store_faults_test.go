//go:build unix

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestUnwritableDataDirectoryIsReportedAndRecovers(t *testing.T) {
	t.Parallel()
	parent := filepath.Join(t.TempDir(), "parent")
	dir := filepath.Join(parent, "store")
	p, c := serveFixture(t, "--data-dir "+dir, "-raw")
	s, readiness := openSession(c), &bridgetest.Client{T: t, URL: p.URL + "/readyz"}
	hasStatus := func(status int) func() bool {
		return func() bool { return readiness.Do(http.MethodGet, "").StatusCode == status }
	}

	// A file in the parent's place stops even root from recreating the directory.
	bridgetest.WaitUntil(t, "the directory is replaced", func() bool {
		return os.RemoveAll(parent) == nil && os.WriteFile(parent, nil, 0o600) == nil
	})
	bridgetest.WaitUntil(t, "the bridge is not ready", hasStatus(http.StatusServiceUnavailable))
	message := c.Post(bridgetest.InitializeRequest(core.Version20251125, "{}")).Expect(http.StatusServiceUnavailable).Error().Message
	if !strings.Contains(message, "--data-dir") || strings.Contains(message+readiness.Do(http.MethodGet, "").Text(), parent) {
		t.Errorf("a response lacks the flag or has the path: %s", message)
	}
	bridgetest.WaitUntil(t, "the log names the directory", func() bool { return strings.Contains(p.Log(), dir) })

	bridgetest.Must(t, os.Remove(parent))
	bridgetest.WaitUntil(t, "the bridge is ready", hasStatus(http.StatusOK))
	openSession(c).CallTool("x", "{}").Result()
	call := readPrimingEvent(s.CallTool("x", `{"stored":true}`))
	cursor := call.LastEventID
	call.Result()
	p.Kill()
	p.Restart()
	assertContains(t, string(s.Resume(cursor).Result()), `"stored":true`)
}
