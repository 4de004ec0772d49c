//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// countStarts reads the file that the fixture's -starts names.
func countStarts(t *testing.T, path string) int {
	t.Helper()
	marks, err := os.ReadFile(path)
	bridgetest.Must(t, err)
	return len(marks)
}

func TestOnlyCallingSessionsGetAProcess(t *testing.T) {
	t.Parallel()
	starts := filepath.Join(t.TempDir(), "starts")
	_, c := serveFixture(t, "", "-starts "+starts)
	var sessions []*bridgetest.Client
	for range 100 {
		s := openSession(c)
		s.Post(bridgetest.Request(core.MethodSetLevel, `{"level":"error"}`)).Result()
		assertContains(t, listToolNames(s), "pid")
		sessions = append(sessions, s)
	}
	bridgetest.WaitUntil(t, "a spare starts", func() bool { return countStarts(t, starts) > 1 })
	assertEqual(t, "the listing child and a spare", countStarts(t, starts), 2)

	for _, s := range sessions[:5] {
		assertHasAll(t, s.CallTool("log", "{}").Text(), `"level":"error"`, `!"level":"debug"`, `!"level":"warning"`)
		assertEqual(t, "calls that its process has seen", countSeen(s, "log"), "1")
	}
	sessions[0].CallTool("change", "{}").Result()
	assertHasAll(t, listToolNames(sessions[0]), "added")
	assertHasAll(t, listToolNames(sessions[1])+listToolNames(sessions[99]), "!added")
}

func TestActiveSessionSurvivesChurn(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "--max-children 6", "")
	twoCalls, listening := openSession(c), openSession(c)
	twoCalls.CallTool("pid", "{}").Result()
	listening.Do(http.MethodGet, "")
	pids := map[string]*bridgetest.Client{}
	for _, s := range []*bridgetest.Client{twoCalls, listening} {
		pids[s.CallTool("pid", "{}").ToolText()] = s
	}
	for range 12 {
		assertEqual(t, "calls that its process has seen", countSeen(openSession(c), "seen"), "1")
	}
	for pid, s := range pids {
		assertEqual(t, "an active session's process", s.CallTool("pid", "{}").ToolText(), pid)
	}
	metrics := (&bridgetest.Client{T: t, URL: p.URL + "/metrics"}).Do(http.MethodGet, "").Text()
	assertHasAll(t, metrics, "bridge_child_rejections_total 0\n", "bridge_child_evictions_total ", "!bridge_child_evictions_total 0\n")
	assertHasAll(t, p.Log(), "evicted an idle child", "--shared would keep")
}

func TestServerThatAllowsOneCopy(t *testing.T) {
	t.Parallel()
	const script = `mkdir "$1" || exit 1; "$0" -era legacy; rmdir "$1"`
	for name, getPID := range map[string]func(*bridgetest.Client) string{
		"same handshake": func(c *bridgetest.Client) string { return openSession(c).CallTool("pid", "{}").ToolText() },
		"other handshake": func(c *bridgetest.Client) string {
			return c.Initialize(core.Version20250618, "{}").CallTool("pid", "{}").ToolText()
		},
		"2026-07-28": func(c *bridgetest.Client) string { return callModernTool(c, "pid", "{}", "").ToolText() },
	} {
		for _, waitsForSpare := range []bool{false, true} {
			t.Run(fmt.Sprint(name, waitsForSpare), func(t *testing.T) {
				t.Parallel()
				p := bridgetest.Start(t, "stdio2http", "--", "sh", "-c", script, buildFixture(t), filepath.Join(t.TempDir(), "lock"))
				c := &bridgetest.Client{T: t, URL: p.URL + "/mcp"}
				first := openSession(c)
				assertContains(t, listToolNames(first), "pid")
				if waitsForSpare {
					bridgetest.WaitUntil(t, "spares are off", func() bool { return strings.Contains(p.Log(), "spare children are now off") })
				}
				first.Do(http.MethodDelete, "")
				assertEqual(t, "a missing pid", getPID(c) == "", false)
			})
		}
	}
}

func TestMergedEndpointStartsOnlyTheCalledEntry(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := writeServeConfig(t, fmt.Sprintf(`{"mcpServers":{"called":{"command":%q},"listed":{"command":%[1]q,"args":["-starts",%q]}}}`,
		buildFixture(t), dir+"/starts"))
	p := bridgetest.Start(t, "serve", "--config", config, longMergeWait)
	pids := map[string]bool{}
	for range 10 {
		s := openServeSession(t, p, "/mcp")
		assertHasAll(t, listToolNames(s), "called__pid", "listed__pid")
		pids[s.CallTool("called__pid", "{}").ToolText()] = true
	}
	assertEqual(t, "processes of the called entry", len(pids), 10)
	if n := countStarts(t, dir+"/starts"); n > 3 {
		t.Errorf("the other entry started %d processes, want the health probe, the listing child and a spare", n)
	}
}
