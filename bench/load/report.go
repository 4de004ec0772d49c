package load

import (
	"fmt"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// reportFormat is the version of the JSON form. A new member does not change it.
const reportFormat = 1

// Report is the outcome of a run. Its JSON form is what --json prints.
type Report struct {
	Format       int           `json:"format"`
	Passed       bool          `json:"passed"`
	Summary      string        `json:"verdict"`
	Checked      string        `json:"checked"`     // what the run could prove
	NotChecked   []string      `json:"not_checked"` // what Passed says nothing about
	FirstBroken  *BrokenStream `json:"first_broken,omitempty"`
	FirstError   string        `json:"first_error,omitempty"`
	Resumable    bool          `json:"resumable"` // streams gave event ids, or A2A task ids
	Interrupted  bool          `json:"interrupted"`
	StoppedEarly bool          `json:"stopped_early"` // because every call failed

	Date    time.Time `json:"date"`
	Version string    `json:"version,omitempty"` // of the load generator
	URL     string    `json:"url"`
	Server  Server    `json:"server"`
	Settings

	Counts
	Seconds         float64      `json:"seconds"`
	CallsPerSecond  float64      `json:"calls_per_second"`
	EventsPerSecond float64      `json:"events_per_second"`
	ErrorRate       float64      `json:"error_rate"`
	Latency         Distribution `json:"latency_ms"` // of the calls that ended in a result
	Resume          Distribution `json:"resume_ms"`  // from a break to the next message
	Ramp            *Ramp        `json:"ramp,omitempty"`
	Baseline        *Comparison  `json:"baseline,omitempty"`
	StormSeconds    []float64    `json:"storm_seconds,omitempty"` // when each storm began
	Timeline        []Throughput `json:"timeline"`
}

// Settings is the [Options] that a report shows. Headers are left out, as they hold credentials.
type Settings struct {
	Protocol          Protocol `json:"protocol"`
	Tool              string   `json:"tool,omitempty"`
	Arguments         string   `json:"arguments,omitempty"`
	Text              string   `json:"text,omitempty"`
	Sessions          int      `json:"sessions"`
	SessionPerCall    bool     `json:"session_per_call,omitempty"`
	Concurrency       int      `json:"concurrency"`
	Rate              float64  `json:"rate,omitempty"`
	CutRate           float64  `json:"cut_rate"`
	EarlyCutRate      float64  `json:"early_cut_rate,omitempty"`
	StormEverySeconds float64  `json:"storm_every_seconds,omitempty"`
	Seed              uint64   `json:"seed"`
	MaxErrorRate      float64  `json:"max_error_rate"`
	MaxP99MS          float64  `json:"max_p99_ms,omitempty"`
}

func newSettings(o *Options) Settings {
	return Settings{
		Protocol: o.Protocol, Tool: o.Tool, Arguments: o.Arguments, Text: o.Text,
		Sessions: o.Sessions, SessionPerCall: o.SessionPerCall, Concurrency: o.Concurrency, Rate: o.Rate,
		CutRate: o.CutRate, EarlyCutRate: o.EarlyCutRate, StormEverySeconds: o.StormEvery.Seconds(), Seed: o.Seed,
		MaxErrorRate: *o.MaxErrorRate, MaxP99MS: toMilliseconds(o.MaxP99),
	}
}

func toMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// BrokenStream names a call whose stream had a fault.
type BrokenStream struct {
	Call      int64  `json:"call"` // counted from 1
	RequestID string `json:"request_id"`
	Session   int    `json:"session,omitempty"`  // counted from 1
	Position  string `json:"position,omitempty"` // the last event id, or the A2A task id
	Fault     string `json:"fault"`
}

func (b *BrokenStream) String() string {
	where := fmt.Sprintf("call %d (request id %s", b.Call, b.RequestID)
	if b.Session > 0 {
		where += fmt.Sprintf(", session %d", b.Session)
	}
	if b.Position != "" {
		where += fmt.Sprintf(", last at %.100q", b.Position)
	}
	return "the first broken stream is " + where + "): " + b.Fault
}

// Distribution summarises times, in milliseconds.
type Distribution struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`

	histogram *hdrhistogram.Histogram // nil in a report that was read
}

func newDistribution(h *hdrhistogram.Histogram) Distribution {
	d := Distribution{histogram: h}
	d.P50, d.P90, d.P99, d.P999, d.Max = d.valueAt(50), d.valueAt(90), d.valueAt(99), d.valueAt(99.9), d.valueAt(100)
	return d
}

func (d Distribution) valueAt(percentile float64) float64 {
	return float64(max(d.histogram.ValueAtPercentile(percentile), d.histogram.Min())) / 1000
}

func (d Distribution) String() string {
	return fmt.Sprintf("p50 %s, p90 %s, p99 %s, p99.9 %s, max %s",
		Milliseconds(d.P50), Milliseconds(d.P90), Milliseconds(d.P99), Milliseconds(d.P999), Milliseconds(d.Max))
}

// Throughput is the rates over the interval that ends at a time.
type Throughput struct {
	Seconds         float64 `json:"seconds"`
	CallsPerSecond  float64 `json:"calls_per_second"`
	EventsPerSecond float64 `json:"events_per_second"`
	FailedPerSecond float64 `json:"failed_per_second"`
	CutsPerSecond   float64 `json:"cuts_per_second"`
}

// sample is the totals at one time.
type sample struct {
	elapsed time.Duration
	counts  Counts
}

func (s sample) rateSince(earlier sample) Throughput {
	seconds := max(s.elapsed-earlier.elapsed, 1).Seconds()
	return Throughput{
		Seconds:         s.elapsed.Round(time.Millisecond).Seconds(),
		CallsPerSecond:  float64(s.counts.Calls-earlier.counts.Calls) / seconds,
		EventsPerSecond: float64(s.counts.Events-earlier.counts.Events) / seconds,
		FailedPerSecond: float64(s.counts.Failed()-earlier.counts.Failed()) / seconds,
		CutsPerSecond:   float64(s.counts.Cuts.Total()-earlier.counts.Cuts.Total()) / seconds,
	}
}

// buildTimeline merges samples into at most about 200 intervals. The last one
// reaches to the end of the run, so that every call is in one.
func buildTimeline(samples []sample, final sample) (timeline []Throughput) {
	const maxPoints = 200
	var last sample
	stride := len(samples)/maxPoints + 1
	for i := stride - 1; i < len(samples)-stride; i += stride {
		timeline = append(timeline, samples[i].rateSince(last))
		last = samples[i]
	}
	return append(timeline, final.rateSince(last))
}

func (c *Client) buildReport(ramp *Ramp, interrupted bool) *Report {
	r := c.recorder
	final := sample{c.elapsed, r.counts}
	overall := final.rateSince(sample{})
	report := &Report{
		Format: reportFormat, FirstBroken: r.broken, FirstError: r.firstError,
		Resumable: r.resumable, Interrupted: interrupted, StoppedEarly: r.stoppedEarly.Load(),
		Date: c.startTime.UTC().Truncate(time.Second), Version: c.options.Version, URL: c.endpoint.String(), Server: c.server, Settings: newSettings(&c.options),
		Counts: r.counts, Seconds: overall.Seconds, CallsPerSecond: overall.CallsPerSecond, EventsPerSecond: overall.EventsPerSecond,
		ErrorRate: computeErrorRate(r.counts.Calls, r.counts.Failed()), Latency: newDistribution(r.latency), Resume: newDistribution(r.resume),
		Ramp: ramp, Timeline: buildTimeline(c.samples, final),
	}
	for _, elapsed := range c.stormTimes {
		report.StormSeconds = append(report.StormSeconds, elapsed.Round(time.Millisecond).Seconds())
	}
	if c.options.Baseline != nil {
		report.Baseline = compareReports(c.options.Baseline, report)
	}
	report.Checked, report.NotChecked = c.describeChecks(r.counts)
	report.Summary = c.findFailure(report)
	if report.Summary == "" {
		report.Passed, report.Summary = true, report.summarizePass(c.spec.detectsLoss(c.options.Protocol))
	}
	return report
}
