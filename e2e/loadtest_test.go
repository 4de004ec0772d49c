package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bench/load"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// runLoadtest runs the command, and returns its output and exit status.
func runLoadtest(t *testing.T, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, log strings.Builder
	cmd := exec.CommandContext(t.Context(), bridgetest.Binary(t), append([]string{"loadtest"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &log
	_ = cmd.Run() // the status says more
	return out.String(), log.String(), cmd.ProcessState.ExitCode()
}

func startTestserverBridge(t *testing.T) *bridgetest.Process {
	return bridgetest.Start(t, "stdio2http", "--", bridgetest.Binary(t), "testserver")
}

// startInspectingRelay passes requests on, and lets inspect see each reply.
func startInspectingRelay(t *testing.T, upstream string, inspect func(*http.Response) error) string {
	target, err := url.Parse(upstream)
	bridgetest.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse = inspect
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The server closes the body when the reply begins, perhaps while the proxy still reads.
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(relay.Close)
	return relay.URL
}

// startRewritingRelay is a relay that replaces a pattern in each reply.
func startRewritingRelay(t *testing.T, upstream, pattern, replacement string) string {
	return startInspectingRelay(t, upstream, func(r *http.Response) error {
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(regexp.MustCompile(pattern).ReplaceAll(body, []byte(replacement))))
		r.Header.Del("Content-Length")
		return err
	})
}

func TestLoadtestOwnBridge(t *testing.T) {
	for _, protocol := range []string{"legacy", "modern", "a2a"} {
		t.Run(protocol, func(t *testing.T) {
			page := filepath.Join(t.TempDir(), "report.html")
			stdout, stderr, status := runLoadtest(t, "--protocol", protocol, "--calls", "200", "--json", "--html", page)
			var report load.Report
			if err := json.Unmarshal([]byte(stdout), &report); err != nil || status != 0 {
				t.Fatalf("status %d, %v\n%s%s", status, err, stdout, stderr)
			}
			if report.Calls != 200 || report.Events < 200*51 || (report.Cuts.Total() == 0) != (protocol == "modern") {
				t.Errorf("got %+v", report.Counts)
			}
			if html, err := os.ReadFile(page); err != nil || !bytes.Contains(html, []byte("<polyline")) {
				t.Errorf("the page has no plot: %v", err)
			}
		})
	}
}

func TestLoadtestExitStatus(t *testing.T) {
	bridge := startTestserverBridge(t)
	for _, test := range []struct {
		url, tool string
		status    int
		text      string
	}{
		{bridge.URL + "/mcp", "count", 0, "PASS: nothing was lost in"},
		{startRewritingRelay(t, bridge.URL, `(?m)^data: .*"progress":7,.*$`, "data: ") + "/mcp", "count", 1, "progress 7 of 20 never came"},
		{startRewritingRelay(t, bridge.URL, `(?m)^id: .*\n`, "") + "/mcp", "count", 1, "no event ids"},
		{bridge.URL + "/mcp", "missing", 2, `"missing" is not among`},
		{"http://127.0.0.1:" + bridgetest.ReservePort(t), "count", 2, "cannot connect"},
	} {
		stdout, stderr, status := runLoadtest(t, test.url, "--tool", test.tool, "--args", `{"n":20}`, "--calls", "20", "--seed", "1")
		if status != test.status || !strings.Contains(stdout+stderr, test.text) {
			t.Errorf("status %d, want %d and %q:\n%s%s", status, test.status, test.text, stdout, stderr)
		}
	}
}

func TestLoadtestFindsLostA2AProgress(t *testing.T) {
	agent := bridgetest.Start(t, "mcp2a2a", "--", bridgetest.Binary(t), "testserver")
	relay := startRewritingRelay(t, agent.URL, `(?m)^data: .*"progress":7,.*$`, "data: ")
	stdout, stderr, status := runLoadtest(t, relay+"/a2a", "--protocol", "a2a", "--tool", "count", "--args", `{"n":20}`, "--calls", "5", "--cut-rate", "0.2")
	if status != 1 || !strings.Contains(stdout, "progress 7 of 20 never came") {
		t.Errorf("status %d:\n%s%s", status, stdout, stderr)
	}
}

func TestLoadtestReportsWhenInterrupted(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a test cannot send Ctrl-C")
	}
	var replies atomic.Int64
	relay := startInspectingRelay(t, startTestserverBridge(t).URL, func(*http.Response) error { replies.Add(1); return nil })
	var out strings.Builder
	cmd := exec.CommandContext(t.Context(), bridgetest.Binary(t), "loadtest", relay+"/mcp", "--tool", "count", "--args", `{"n":5}`, "--concurrency", "2", "--duration", "1h")
	cmd.Stdout = &out
	bridgetest.Must(t, cmd.Start())
	bridgetest.WaitUntil(t, "calls are made", func() bool { return replies.Load() > 100 })
	bridgetest.Must(t, cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); err != nil || !strings.Contains(out.String(), "interrupted") || !strings.Contains(out.String(), "PASS") {
		t.Errorf("%v\n%s", err, &out)
	}
}

func TestLoadtestThroughKills(t *testing.T) {
	bridge := startTestserverBridge(t)
	var calls atomic.Int64
	var report *load.Report
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error)
	go func() {
		var err error
		report, err = load.Run(ctx, load.Options{
			URL: bridge.URL + "/mcp", Tool: "count", Arguments: `{"n":20,"delay_ms":1}`,
			Sessions: 2, Concurrency: 16, Duration: time.Hour, CutRate: 0.05, MaxErrorRate: new(1.0), StallTimeout: bridgetest.Timeout,
			Progress: func(_ time.Duration, counts load.Counts) { calls.Store(counts.Calls) },
		})
		done <- err
	}()
	waitForCalls := func() {
		targetCount := calls.Load() + 100
		bridgetest.WaitUntil(t, "calls succeed", func() bool { return calls.Load() > targetCount })
	}
	for range 3 {
		waitForCalls()
		bridge.Kill()
		bridge.Restart()
	}
	waitForCalls()
	stop()
	bridgetest.Must(t, <-done)
	if !report.Passed || report.Errors == 0 {
		t.Errorf("%s: %+v", report.Summary, report.Counts)
	}
}

func TestLoadtestListsToolsAndGatesOnABaseline(t *testing.T) {
	t.Parallel()
	origin := bridgetest.Start(t, "mcp2a2a", "--", bridgetest.Binary(t), "testserver").URL
	for _, args := range [][]string{{origin + "/mcp"}, {origin + "/mcp", "--protocol", "modern"}, {origin, "--protocol", "a2a"}} {
		stdout, stderr, status := runLoadtest(t, args...)
		assertEqual(t, "exit status", status, 2)
		assertContains(t, stdout+stderr, "echo(text, data)  Returns its text", "large(bytes)", "--tool")
	}

	args := []string{origin, "--protocol", "a2a", "--tool", "count", "--args", `{"n":5}`, "--calls", "10", "--concurrency", "2"}
	stdout, _, _ := runLoadtest(t, append(args, "--json")...)
	assertContains(t, stdout, `"passed": true`, `"url": "`+origin+`/a2a"`, `"name": "bridge-testserver"`)
	baseline := filepath.Join(t.TempDir(), "baseline.json")
	faster := regexp.MustCompile(`"calls_per_second": [^,]+`).ReplaceAllString(stdout, `"calls_per_second": 1e9`)
	bridgetest.Must(t, os.WriteFile(baseline, []byte(faster), 0o600))
	stdout, _, status := runLoadtest(t, append(args, "--baseline", baseline)...)
	assertEqual(t, "exit status", status, 1)
	assertContains(t, stdout, "FAIL: throughput is worse than the baseline's")
}

func TestLoadtestFailsOnTheErrorRate(t *testing.T) {
	t.Parallel()
	// Only the calls whose number ends in 0 succeed.
	relay := startRewritingRelay(t, startTestserverBridge(t).URL, `("id":\d{10}[1-9],)"result":\{`, `$1"result":{"isError":true,`)
	stdout, stderr, status := runLoadtest(t, relay+"/mcp", "--tool", "echo", "--args", `{"text":"x"}`, "--calls", "40", "--cut-rate", "0")
	assertEqual(t, "exit status after "+stdout+stderr, status, 1)
	assertContains(t, stdout, "FAIL: 36 of 40 calls failed (90%), above --max-error-rate 0.05")
}

func TestLoadtestCutsBeforeTheResponse(t *testing.T) {
	t.Parallel()
	origin := bridgetest.Start(t, "mcp2a2a", "--", bridgetest.Binary(t), "testserver").URL
	args := []string{"--tool", "count", "--args", `{"n":5}`, "--calls", "40", "--concurrency", "4", "--early-cut-rate", "1", "--seed", "1"}
	for _, more := range [][]string{{origin + "/mcp"}, {origin + "/mcp", "--session-per-call"}, {origin, "--protocol", "a2a"}} {
		stdout, stderr, status := runLoadtest(t, append(more, args...)...)
		assertEqual(t, "exit status after "+stdout+stderr, status, 0)
		assertContains(t, stdout, "40 before the response", "one run of the tool for 40 repeated requests")
	}

	// This relay passes on the announcement of Idempotency-Key, but not the key.
	upstream, err := url.Parse(origin)
	bridgetest.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Idempotency-Key")
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(relay.Close)
	stdout, stderr, status := runLoadtest(t, append(args, relay.URL+"/mcp")...)
	assertEqual(t, "exit status after "+stdout+stderr, status, 1)
	assertContains(t, stdout, "the tool ran 2 times for one Idempotency-Key")
}
