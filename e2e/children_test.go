//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// readProcessState returns ps's state letters, which are empty if there is no such process.
func readProcessState(t *testing.T, pid string) string {
	output, err := exec.Command("ps", "-o", "stat=", "-p", strings.TrimSpace(pid)).Output()
	if _, ran := err.(*exec.ExitError); !ran { //nolint:errorlint // Output does not wrap it
		bridgetest.Must(t, err)
	}
	return strings.TrimSpace(string(output))
}

func TestProcessTreeEnds(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*bridgetest.Process, *bridgetest.Client){
		"DELETE":  func(_ *bridgetest.Process, s *bridgetest.Client) { s.Do(http.MethodDelete, "").Expect(http.StatusOK) },
		"SIGTERM": func(p *bridgetest.Process, _ *bridgetest.Client) { p.Stop() },
		"SIGKILL": func(p *bridgetest.Process, _ *bridgetest.Client) { p.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pids := filepath.Join(t.TempDir(), "pids")
			p := bridgetest.Start(t, "stdio2http", "--spare-children", "0", "--", "sh", "-c", `trap "" TERM; sleep 600 & echo $$ $! >"$1"; "$0"; wait`, buildFixture(t), pids)
			s := openSession(&bridgetest.Client{T: t, URL: p.URL + "/mcp"})
			written, err := os.ReadFile(pids)
			bridgetest.Must(t, err)
			shell, grandchild, _ := strings.Cut(string(written), " ")
			if readProcessState(t, grandchild) == "" {
				t.Fatal("the grandchild is not running")
			}
			end(p, s)
			// An orphan is a zombie until init reaps it, which in a container may be never.
			dead := func(pid string) bool { state := readProcessState(t, pid); return state == "" || state[0] == 'Z' }
			bridgetest.WaitUntil(t, "the tree ends", func() bool { return dead(shell) && dead(grandchild) })
			if name == "DELETE" {
				bridgetest.WaitUntil(t, "the child is reaped", func() bool { return readProcessState(t, shell) == "" })
			}
		})
	}
}

func TestChildLimit(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--max-children 2", "")
	sessions := []*bridgetest.Client{openSession(c), openSession(c)}
	for _, s := range sessions {
		s.Do(http.MethodGet, "")
		s.CallTool("pid", "{}").Result()
	}
	rejected := c.Post(bridgetest.InitializeRequest(core.Version20250618, "{}")).Expect(http.StatusServiceUnavailable)
	assertEqual(t, "Retry-After", rejected.Header.Get("Retry-After"), "1")
	assertContains(t, rejected.Error().Message, "--max-children", "--shared")
	sessions[0].Do(http.MethodDelete, "")
	openSession(c).CallTool("pid", "{}").Result()
}

func TestIdleChildIsStoppedAndRestarted(t *testing.T) {
	t.Parallel()
	starts := filepath.Join(t.TempDir(), "starts")
	_, c := serveFixture(t, "--idle-timeout 5s --spare-children 0", "-start-delay 300ms -starts "+starts)
	busy := openSession(c)
	running := busy.CallTool("count", `{"ms":600000}`)
	busyPID := busy.CallTool("pid", "{}").ToolText()
	subscribed := openSession(c)
	subscribed.Do(http.MethodGet, "")
	subscribed.Post(bridgetest.Request("resources/subscribe", `{"uri":"test://doc"}`)).Result()
	subscribedPID := subscribed.CallTool("pid", "{}").ToolText()
	idle := openSession(c)
	idlePID := idle.CallTool("pid", "{}").ToolText()
	bridgetest.WaitUntil(t, "the idle child stops", func() bool { return readProcessState(t, idlePID) == "" })

	var wg sync.WaitGroup
	warnings := make(chan int, 50)
	for range 50 {
		wg.Go(func() { warnings <- strings.Count(idle.CallTool("pid", "{}").Text(), `"level":"warning"`) })
	}
	wg.Wait()
	total := 0
	for range 50 {
		total += <-warnings
	}
	assertEqual(t, "warnings", total, 1)
	count, err := os.ReadFile(starts)
	bridgetest.Must(t, err)
	assertEqual(t, "starts", len(count), 4)
	assertEqual(t, "the busy child", busy.CallTool("pid", "{}").ToolText(), busyPID)
	assertEqual(t, "the subscribed child", subscribed.CallTool("pid", "{}").ToolText(), subscribedPID)
	running.Cut()
}

func TestCrashFailsTheCallOnce(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "", "")
	s := openSession(c)
	for round := range 3 {
		text := fmt.Sprint("last words ", round)
		assertContains(t, s.CallTool("exit", fmt.Sprintf(`{"n":3,"text":%q}`, text)).Error().Message, "exit status 3")
		bridgetest.WaitUntil(t, "stderr is logged", func() bool { return strings.Contains(p.Log(), text) })
		assertEqual(t, "reruns", countSeen(s, "exit"), "0")
	}
}

func TestSubscribedSessionReconnectsWithoutARequest(t *testing.T) {
	t.Parallel()
	starts := filepath.Join(t.TempDir(), "starts")
	_, c := serveFixture(t, "--spare-children 0", "-starts "+starts)
	s := openSession(c)
	s.Post(bridgetest.Request("resources/subscribe", `{"uri":"test://doc"}`)).Result()
	s.Do(http.MethodGet, "")
	s.CallTool("exit", `{"n":1}`).Error()
	bridgetest.WaitUntil(t, "a second start", func() bool { count, _ := os.ReadFile(starts); return len(count) == 2 })
}

func TestWrongCommandFailsAtLaunch(t *testing.T) {
	t.Parallel()
	assertContains(t, runToFailure(t, "stdio2http", "--listen", "127.0.0.1:0", "--", "no-such-server"), "no-such-server")
	assertContains(t, runToFailure(t, "stdio2http", "--listen", "127.0.0.1:0", "--", "sh", "-c", "echo bad option >&2; exit 7"), "bad option", "exit status 7")
	assertContains(t, runToFailure(t, "stdio2http", "--listen", "127.0.0.1:0", "--cwd", "no-such-place", "--", "sh"), "working directory", "no-such-place")
}

func TestChildEnvironment(t *testing.T) {
	t.Parallel()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	bridgetest.Must(t, err)
	p := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=a-long-enough-secret", "KEPT=kept", "DROPPED=x"},
		"stdio2http", "--env", "ADDED=a,b", "--env", "DROPPED", "--cwd", dir, "--", buildFixture(t))
	s := openSession(&bridgetest.Client{T: t, URL: p.URL + "/mcp", Headers: []string{"Authorization: Bearer a-long-enough-secret"}})
	assertEqual(t, "environment", s.CallTool("env", `{"text":"$BRIDGE_TOKEN|$KEPT|$DROPPED|$ADDED"}`).ToolText(), "|kept||a,b in "+dir)
}

func TestDisconnectedClientReleasesItsChild(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--session-timeout 3s", "")
	s := openSession(c)
	pid := s.CallTool("pid", "{}").ToolText()
	r := s.CallTool("ask", "{}")
	r.Until(core.MethodElicit)
	r.Cut()
	bridgetest.WaitUntil(t, "the child stops", func() bool { return readProcessState(t, pid) == "" })
}

func TestInputRequestOnAnotherCallDoesNotPinTheChild(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--session-timeout 3s", "-era legacy")
	s := openSession(c)
	interactiveCall := s.CallTool("ask", `{"n":2}`)
	first := interactiveCall.Until(core.MethodElicit)
	pid := s.CallTool("pid", "{}").ToolText()
	newer := s.Post(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"count","arguments":{"ms":600000}}}`)
	s.Respond(first, formatAcceptResult("one"))
	newer.Until(core.MethodElicit)
	newer.Cut()
	interactiveCall.Cut()
	bridgetest.WaitUntil(t, "the child stops", func() bool { return readProcessState(t, pid) == "" })
}

func TestCallCancelledDuringReconnectIsNotSent(t *testing.T) {
	t.Parallel()
	starts := filepath.Join(t.TempDir(), "starts")
	_, c := serveFixture(t, "--spare-children 0", "-start-delay 1s -starts "+starts)
	s := openSession(c)
	s.CallTool("exit", `{"n":1}`).Error()
	var wg sync.WaitGroup
	wg.Go(func() {
		bridgetest.WaitUntil(t, "a second start", func() bool { count, _ := os.ReadFile(starts); return len(count) == 2 })
		s.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
	})
	assertEqual(t, "a result", strings.Contains(s.CallTool("count", `{"ms":600000}`).Text(), `"result"`), false)
	wg.Wait()
}
