//go:build linux

package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bench/load"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestMeasuresTheBridgeAndAShellPeer(t *testing.T) {
	t.Chdir(bridgetest.Root())
	bridge := bridgetest.Build(t, "./cmd/bridge")
	peer := func() string {
		return bridge + " stdio2http --listen 127.0.0.1:$PORT --data-dir " + t.TempDir() + " -- "
	}
	s := settings{
		only: []string{"small"}, subjects: []string{"bridge", "other", "altering", "broken"}, duration: rounds * 50 * time.Millisecond,
		peers: []string{"other=" + peer() + "$SERVER", "altering=" + peer() + `sh -c "$SERVER | sed -u s/xxxx/yyyy/"`, "broken=echo oh no"},
	}
	sections, err := s.selectSections()
	bridgetest.Must(t, err)
	binaryCache := &binaryCache{dir: t.TempDir()}
	bridgetest.Must(t, os.Symlink(bridge, binaryCache.dir+"/bridge"))
	w := sections[0].workloads[0]
	if err := w.run(t.Context(), binaryCache); err == nil || !strings.HasPrefix(err.Error(), "small, broken") || !strings.HasSuffix(err.Error(), "oh no\n") {
		t.Errorf("got the error %v", err)
	}
	for _, r := range w.results[:2] {
		if !r.isCorrect() || len(r.trials) != rounds || r.lastTrial().after.peak == 0 || r.lastTrial().cpuPerCall() <= 0 {
			t.Errorf("%s: %+v", r.name, r)
		}
	}
	if altering := w.results[2]; altering.err != nil || altering.isCorrect() || len(altering.trials) != 1 {
		t.Errorf("a peer that alters results: %+v", altering)
	}
}

func TestDocumentComparesWithTheBestCorrectPeer(t *testing.T) {
	measured := func(name string, lost int64, rates ...float64) *result {
		r := &result{name: name, isBridge: name == "bridge"}
		for _, rate := range rates {
			report := &load.Report{CallsPerSecond: rate, Calls: int64(rate), Lost: lost}
			r.trials = append(r.trials, trial{Report: report, after: usage{cpu: map[int]time.Duration{1: time.Second}}})
		}
		if lost > 0 {
			r.firstFailure = r.lastTrial().Report
		}
		return r
	}
	// The machine doubles its speed within the second round, so the ratio of the medians would be 2.
	s := &section{title: "Results", workloads: []*workload{{title: "work", results: []*result{
		measured("bridge", 0, 1000, 1000, 2000), measured("slow", 0, 100, 200, 200), measured("good", 0, 250, 500, 500), measured("<fast>", 1, 5000),
	}}}}
	t.Chdir(t.TempDir())
	bridgetest.Must(t, os.Mkdir("docs", 0o700))
	bridgetest.Must(t, os.WriteFile(documentPath, []byte("before\n"+beginMark+"stale\n"+endMark+"after\n"), 0o600))
	bridgetest.Must(t, writeDocument([]*section{s}, s.formatMarkdown(), &settings{}))

	document, _ := os.ReadFile(documentPath)
	for substring, expected := range map[string]bool{"before\n": true, "after\n": true, "stale": false, "**4x** good (2 to 4), at 0.25 of its CPU": true, "loses events": true} {
		if strings.Contains(string(document), substring) != expected {
			t.Errorf("%q should be there: %v\n%s", substring, expected, document)
		}
	}
	if chart, _ := os.ReadFile("docs/" + chartName); !strings.Contains(string(chart), "&lt;fast&gt;") {
		t.Errorf("chart: %s", chart)
	}
}
