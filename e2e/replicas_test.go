//go:build peers && unix

package e2e

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bench/load"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func startTestserverReplicas(t *testing.T, lease time.Duration) *replicaSet {
	return startReplicas(t, "stdio2http", "--store-lease", lease.String(), "--drain", "20s", "--task-after", "10ms", "--", bridgetest.Binary(t), "testserver")
}

func TestReplicasShareASession(t *testing.T) {
	t.Parallel()
	s := startTestserverReplicas(t, bridgetest.Timeout)
	session := s.newClient(0).Initialize(core.Version20251125, "{}")

	call := s.newClient(1, session).CallTool("count", `{"n":3,"delay_ms":100,"tag":"resumed"}`)
	call.Until(core.MethodProgress)
	call.Cut()
	rest := s.newClient(2, session).Resume(call.LastEventID)
	if second := rest.Next(); !strings.Contains(string(second.Raw), `"progress":2`) || !strings.Contains(rest.ToolText(), "resumed") {
		t.Errorf("the resume began with %s, or had another result", second.Raw)
	}

	call = s.newClient(1, session).CallTool("count", `{"n":100000,"delay_ms":50}`)
	call.Until(core.MethodProgress)
	s.newClient(2, session).Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`).Expect(http.StatusAccepted)
	call.Text() // it ends

	otherClient := bridgetest.Start(t, "stdio2http", "--store", s.redis.URL(), "--", bridgetest.Binary(t), "testserver", "--era", "legacy")
	(&bridgetest.Client{T: t, URL: otherClient.URL + "/mcp", Headers: session.Headers}).CallTool("echo", `{"text":""}`).Expect(http.StatusNotFound)

	if status := s.newClient(1, session).Do(http.MethodDelete, "").StatusCode; status/100 != 2 {
		t.Errorf("DELETE: %d", status)
	}
	for node := range s.nodes {
		s.newClient(node, session).CallTool("echo", `{"text":""}`).Expect(http.StatusNotFound)
	}
}

func TestReplicasSurviveLossOfAnOwner(t *testing.T) {
	t.Parallel()
	faults := map[string]func(*bridgetest.Process) (undo func()){
		"stalled": (*bridgetest.Process).Freeze,
		"killed": func(p *bridgetest.Process) func() {
			p.Kill()
			return p.Restart
		},
	}
	for name, injectFault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startTestserverReplicas(t, shortLease)
			session := s.newClient(0).Initialize(core.Version20251125, "{}")
			finishedTask, cutTask := startSlowTask(s.newClient(0), 1000, "kept"), startSlowTask(s.newClient(0), 600_000, "")
			waitForTask(s.newClient(1), finishedTask, "completed", "kept")
			finished, cut := session.CallTool("count", `{"n":1,"tag":"kept"}`), session.CallTool("count", `{"n":100000,"delay_ms":50}`)
			finished.Until(core.MethodProgress)
			cut.Until(core.MethodProgress)
			beforeResult := finished.LastEventID
			finished.Result()

			forwarded := s.newClient(1, session).Resume(cut.LastEventID)
			forwarded.Until(core.MethodProgress)

			undo := injectFault(s.nodes[0])
			if _, err := io.Copy(io.Discard, forwarded.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("a stream from the lost owner was not cut, but ended with %v", err)
			}
			ending := s.newClient(1, session).Resume(cut.LastEventID)
			assertContains(t, ending.Error().Message, "may have run")
			if text := s.newClient(2, session).Resume(beforeResult).ToolText(); !strings.Contains(text, "kept") {
				t.Errorf("replayed %q", text)
			}
			waitForTask(s.newClient(2), finishedTask, "completed", "kept")
			waitForTask(s.newClient(1), cutTask, "failed", "was not run again")

			undo()
			s.waitForReadiness(http.StatusOK)
			again := session.Resume(cut.LastEventID)
			assertContains(t, again.Error().Message, "may have run")
			if again.LastEventID != ending.LastEventID || again.Next() != nil {
				t.Errorf("the stream ended at %s, and now at %s or later", ending.LastEventID, again.LastEventID)
			}
			if text := session.CallTool("echo", `{"text":"revived"}`).ToolText(); text != "revived" {
				t.Error(text)
			}
		})
	}
}

func TestReplicasRecoverFromAnOutage(t *testing.T) {
	t.Parallel()
	s := startTestserverReplicas(t, bridgetest.Timeout)
	session := s.newClient(0).Initialize(core.Version20251125, "{}")
	call := session.CallTool("count", `{"n":20,"delay_ms":50,"tag":"whole"}`)
	call.Until(core.MethodProgress)

	s.redis.Kill()
	s.waitForReadiness(http.StatusServiceUnavailable)
	for node := range s.nodes {
		if s.newClient(node, session).CallTool("echo", `{"text":""}`).Expect(http.StatusServiceUnavailable).Header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
	}
	s.redis.Restart()
	if text := call.ToolText(); !strings.Contains(text, "whole") {
		t.Error(text)
	}
	s.waitForReadiness(http.StatusOK)
	s.newClient(1, session).CallTool("echo", `{"text":""}`).Result()
}

// runUnderLoad does something while calls flow, are cut and resume through the
// balancer, and returns when all have ended.
func (s *replicaSet) runUnderLoad(what string, do func()) *load.Report {
	var doing sync.WaitGroup
	start := sync.OnceFunc(func() { doing.Go(do) })
	report, err := load.Run(s.t.Context(), load.Options{
		URL: s.URL + "/mcp", Tool: "count", Arguments: `{"n":20,"delay_ms":10}`, CutRate: 0.02,
		Sessions: 6, Concurrency: 12, Duration: 3 * shortLease, MaxErrorRate: new(1.0),
		Progress: func(_ time.Duration, counts load.Counts) {
			if counts.Calls > 0 {
				start()
			}
		},
	})
	doing.Wait()
	bridgetest.Must(s.t, err)
	s.t.Logf("%s: %+v; first error: %s", what, report.Counts, report.FirstError)
	if !report.Passed || report.Calls == 0 || report.Resumes == 0 {
		s.t.Errorf("%s: %s: %+v", what, report.Summary, report.FirstBroken)
	}
	s.waitForReadiness(http.StatusOK)
	return report
}

func TestReplicasUnderChaos(t *testing.T) {
	s := startTestserverReplicas(t, shortLease)
	rolling := s.runUnderLoad("rolling restart", func() {
		for _, node := range s.nodes {
			node.Stop()
			node.Restart()
			time.Sleep(shortLease / 3)
		}
	})
	if rolling.Errors > 0 {
		t.Errorf("a rolling restart failed %d calls: %s", rolling.Errors, rolling.FirstError)
	}
	s.runUnderLoad("kill", func() {
		s.nodes[0].Kill()
		s.nodes[0].Restart()
	})
	s.runUnderLoad("stall", func() {
		resume := s.nodes[1].Freeze()
		time.Sleep(2 * shortLease)
		resume()
	})
	s.runUnderLoad("restart Redis", func() {
		s.redis.Kill()
		time.Sleep(shortLease + time.Second)
		s.redis.Restart()
	})
}
