package load

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

// startFailingServer ends the calls for whose number fails is true in an error.
func startFailingServer(t *testing.T, fails func(number int) bool) string {
	return startServer(t, newScriptedEndpoint(func(w http.ResponseWriter, _ *http.Request, id string) {
		members := someResult
		if number, _ := strconv.Atoi(id[5:]); fails(number) {
			members = someError
		}
		fmt.Fprint(w, formatResponse(id, members))
	}))
}

func TestErrorRateAboveTheLimitFails(t *testing.T) {
	for _, test := range []struct {
		results      int
		maxErrorRate *float64
		passes       bool
		summary      string
	}{
		{20, nil, false, "80 of 100 calls failed (80%), above --max-error-rate 0.05"},
		{94, nil, false, "6 of 100 calls failed"},
		{95, nil, true, "5 calls ended in an error"},
		{99, new(0.0), false, "--max-error-rate 0"},
		{20, new(0.8), true, "80 calls ended in an error"},
	} {
		url := startFailingServer(t, func(number int) bool { return number > test.results })
		report := mustRun(t, Options{URL: url, Tool: "arbitrary", Calls: 100, MaxErrorRate: test.maxErrorRate})
		assertOutcome(t, report, test.passes, test.summary)
	}
}

func TestRunStopsWhenEveryCallFails(t *testing.T) {
	report := mustRun(t, Options{URL: startFailingServer(t, func(int) bool { return true }), Tool: "arbitrary", Duration: time.Hour})
	assertOutcome(t, report, false, `every call ended in an error, the first in "aborted"`)
	if !report.StoppedEarly || report.Errors != 50 {
		t.Errorf("stopped early: %v, after %d errors", report.StoppedEarly, report.Errors)
	}
}

func TestMaxP99(t *testing.T) {
	options := Options{URL: startServer(t, newResumableEndpoint()), Tool: "count", Arguments: `{"n":1,"delay_ms":5}`, Calls: 2, MaxP99: 4 * time.Millisecond}
	assertOutcome(t, mustRun(t, options), false, "above --max-p99 4ms")
	options.MaxP99 = time.Hour
	assertOutcome(t, mustRun(t, options), true, "nothing was lost")
}

func TestUncheckedPropertiesAreNotClaimed(t *testing.T) {
	options := Options{URL: startServer(t, newResumableEndpoint()), Tool: "arbitrary", Arguments: `{"n":2}`, Calls: 1}
	var text, page strings.Builder
	report := mustRun(t, options)
	if report.WriteText(&text) != nil || report.WriteHTML(&page) != nil {
		t.Fatal("cannot write the report")
	}
	for output, parts := range map[string][]string{
		text.String(): {"PASS: no fault was found", "NOT CHECKED: lost progress", "NOT CHECKED: the result's content", "NOT CHECKED: resumption"},
		page.String(): {"PARTLY CHECKED", "<li>lost progress"},
	} {
		if strings.Contains(output, "nothing was lost") || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(output, part) }) {
			t.Errorf("want %q, and no claim that nothing was lost:\n%s", parts, output)
		}
	}
	options.Tool, options.CutRate = "count", 1
	if report := mustRun(t, options); len(report.NotChecked) > 0 {
		t.Errorf("with the counting tool and cuts, not checked: %q", report.NotChecked)
	}
}

func TestReportDescribesItsRun(t *testing.T) {
	report := mustRun(t, Options{
		URL: startFailingServer(t, func(number int) bool { return number == 2 }), Tool: "arbitrary", Arguments: `{"n": 2}`, Calls: 3,
		Version: "v9", Headers: []string{"X-Key: secret"},
	})
	var page strings.Builder
	if err := report.WriteHTML(&page); err != nil || strings.Contains(page.String(), "secret") {
		t.Fatalf("%v\n%s", err, &page)
	}
	for _, part := range []string{formatDate(report.Date), "loadtest v9", "sdk 1 (MCP 2025-11-25)", "arbitrary {&#34;n&#34;:2}", "Failed calls a second"} {
		if report.Date.IsZero() || !strings.Contains(page.String(), part) {
			t.Errorf("%q is missing from\n%s", part, &page)
		}
	}
	if !slices.ContainsFunc(report.Timeline, func(interval Throughput) bool { return interval.FailedPerSecond > 0 }) {
		t.Errorf("the failed call is in no interval: %+v", report.Timeline)
	}
}

func TestBaseline(t *testing.T) {
	options := Options{URL: startServer(t, newResumableEndpoint()), Tool: "count", Arguments: `{"n":1}`, Calls: 2, MaxRegression: 0.2}
	saved, _ := json.Marshal(mustRun(t, options))
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(saved)
	for _, test := range []struct {
		callsPerSecond, p99 float64
		passes              bool
		summary             string
	}{{1e-9, 1e9, true, "nothing was lost"}, {1e9, 1e9, false, "throughput is worse"}, {1e-9, 1e-9, false, "p99 latency is worse"}} {
		baseline, err := ReadReport(bytes.NewReader(utf16))
		if err != nil {
			t.Fatal(err)
		}
		baseline.CallsPerSecond, baseline.Latency.P99, options.Baseline = test.callsPerSecond, test.p99, baseline
		assertOutcome(t, mustRun(t, options), test.passes, test.summary)
	}

	options.Concurrency, options.Arguments = 2, `{"n":2}`
	if _, err := Run(t.Context(), options); err == nil || !strings.HasSuffix(err.Error(), `--args="{\"n\":1}" --concurrency="1"`) {
		t.Errorf("with other settings: %v", err)
	}
	if _, err := ReadReport(strings.NewReader(`{"name":"package"}`)); err == nil {
		t.Error("other JSON was read as a report")
	}
}

func TestRegressionThreshold(t *testing.T) {
	for comparison, regressed := range map[*Comparison]bool{
		{Throughput: Change{100, 81}, P99: &Change{10, 11.9}}:  false,
		{Throughput: Change{100, 79}}:                          true,
		{Throughput: Change{100, 100}, P99: &Change{10, 12.1}}: true,
	} {
		if got := comparison.findRegression(0.2); (got != "") != regressed {
			t.Errorf("%+v: got %q", comparison, got)
		}
	}
}

func TestRampSearchFindsTheLimit(t *testing.T) {
	for _, capacity := range []float64{0, 3, 99, 100, 777, 50_000} {
		ramp := searchLimit(100, time.Second, func(rate float64) (Stage, bool) {
			if rate > capacity {
				return Stage{Rate: rate, Overload: "too fast"}, true
			}
			return Stage{Rate: rate}, true
		})
		if ramp.Limit > capacity || ramp.Limit < (1-rampPrecision)*capacity || len(ramp.Stages) > 14 {
			t.Errorf("a capacity of %v gave the limit %v in %d stages", capacity, ramp.Limit, len(ramp.Stages))
		}
	}
}

func TestRampStopsAtTheFirstRateWithErrors(t *testing.T) {
	t.Parallel()
	// The first stage has one call, and every later call fails.
	report := mustRun(t, Options{
		URL: startFailingServer(t, func(number int) bool { return number > 1 }), Tool: "arbitrary", Ramp: true, Rate: 20, Duration: 50 * time.Millisecond,
	})
	assertOutcome(t, report, true, "20/s was sustained")
	if stages := report.Ramp.Stages; len(stages) != 6 || stages[1].Rate != 40 || !strings.Contains(stages[1].Overload, "--max-error-rate") {
		t.Errorf("got the stages %+v", stages)
	}
}

func TestRampFailsIfNoRateIsSustained(t *testing.T) {
	t.Parallel()
	assertOutcome(t, mustRun(t, Options{
		URL: startServer(t, newResumableEndpoint()), Tool: "count", Arguments: `{"n":1,"delay_ms":5}`,
		Ramp: true, Duration: 20 * time.Millisecond, MaxP99: time.Millisecond,
	}), false, "no rate was sustained; at 50/s, p99 latency is")
}

func TestSessionPerCall(t *testing.T) {
	var handshakes, deletions atomic.Int32
	url := startServer(t, intercept(newResumableEndpoint(), func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodDelete {
			deletions.Add(1)
		}
		rejected := bytes.Contains(bufferBody(r), []byte(`"initialize"`)) && handshakes.Add(1) == 3
		if rejected {
			http.Error(w, "no room", http.StatusInternalServerError)
		}
		return rejected
	}))
	report := mustRun(t, Options{URL: url, Tool: "count", Arguments: `{"n":3}`, SessionPerCall: true, Calls: 5, CutRate: 0.5, MaxErrorRate: new(0.2)})
	assertOutcome(t, report, true, "nothing was lost")
	// One more session lists the tools.
	if report.Calls != 4 || handshakes.Load() != 6 || deletions.Load() != 5 || !strings.Contains(report.FirstError, `initialize: HTTP 500 "no room"`) {
		t.Errorf("%d handshakes, %d deletions, %+v, %s", handshakes.Load(), deletions.Load(), report.Counts, report.FirstError)
	}
}
