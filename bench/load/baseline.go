package load

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadReport reads what --json printed, also as UTF-16, in which PowerShell saves it.
func ReadReport(r io.Reader) (*Report, error) {
	report := new(Report)
	if err := json.NewDecoder(transform.NewReader(r, unicode.BOMOverride(transform.Nop))).Decode(report); err != nil {
		return nil, fmt.Errorf("not a report from --json: %w", err)
	}
	if report.Format != reportFormat {
		return nil, fmt.Errorf(`not a report from --json: its "format" is %d, not %d`, report.Format, reportFormat)
	}
	return report, nil
}

// Comparison is a run's figures relative to those of a baseline.
type Comparison struct {
	Date time.Time `json:"date,omitzero"`
	// Throughput is calls a second or, for a ramp, the limit.
	Throughput Change `json:"throughput"`
	// P99 is in milliseconds. It is nil for a ramp, whose limits are at different rates.
	P99 *Change `json:"p99_ms,omitempty"`
}

// Change is one figure in both runs.
type Change struct {
	Baseline float64 `json:"baseline"`
	Current  float64 `json:"current"`
}

func (c Change) computeFraction() float64 { return c.Current/c.Baseline - 1 }

func (c Change) describe(format func(float64) string) string {
	return fmt.Sprintf("%s against %s (%+.1f%%)", format(c.Current), format(c.Baseline), 100*c.computeFraction())
}

// checkBaseline rejects a baseline whose figures say nothing about a run with these options.
func checkBaseline(o *Options) error {
	if o.Baseline == nil {
		return nil
	}
	if o.Baseline.getThroughput() <= 0 {
		return errors.New("--baseline: that run has no successful call or sustained rate to compare with")
	}
	baseline, current := o.Baseline.Settings, newSettings(o)
	if o.Baseline.Date.IsZero() { // such a report has only the other settings
		baseline.Arguments, baseline.Text, baseline.StormEverySeconds = current.Arguments, current.Text, current.StormEverySeconds
	}
	var differences []string
	add := func(flag string, differs bool, baselineValue string) {
		if differs {
			differences = append(differences, fmt.Sprintf("%s=%.100q", flag, baselineValue))
		}
	}
	add("--protocol", baseline.Protocol != current.Protocol, string(baseline.Protocol))
	add("--tool", baseline.Tool != current.Tool, baseline.Tool)
	add("--args", !matchesJSON([]byte(baseline.Arguments), []byte(current.Arguments)), baseline.Arguments)
	add("--text", baseline.Text != current.Text, baseline.Text)
	add("--concurrency", baseline.Concurrency != current.Concurrency, fmt.Sprint(baseline.Concurrency))
	add("--sessions", baseline.Sessions != current.Sessions, fmt.Sprint(baseline.Sessions))
	add("--session-per-call", baseline.SessionPerCall != current.SessionPerCall, fmt.Sprint(baseline.SessionPerCall))
	add("--ramp", (o.Baseline.Ramp != nil) != o.Ramp, fmt.Sprint(!o.Ramp))
	add("--rate", !o.Ramp && baseline.Rate != current.Rate, fmt.Sprint(baseline.Rate))
	add("--max-p99", o.Ramp && baseline.MaxP99MS != current.MaxP99MS, fmt.Sprint(baseline.MaxP99MS, "ms"))
	add("--cut-rate", baseline.CutRate != current.CutRate, fmt.Sprint(baseline.CutRate))
	add("--early-cut-rate", baseline.EarlyCutRate != current.EarlyCutRate, fmt.Sprint(baseline.EarlyCutRate))
	add("--storm-every", baseline.StormEverySeconds != current.StormEverySeconds, fmt.Sprint(baseline.StormEverySeconds, "s"))
	if differences != nil {
		return fmt.Errorf("--baseline: that run is not comparable, since it had %s", strings.Join(differences, " "))
	}
	return nil
}

func (r *Report) getThroughput() float64 {
	if r.Ramp != nil {
		return r.Ramp.Limit
	}
	return r.CallsPerSecond
}

func compareReports(baseline, current *Report) *Comparison {
	c := &Comparison{Date: baseline.Date, Throughput: Change{baseline.getThroughput(), current.getThroughput()}}
	if current.Ramp == nil && baseline.Latency.P99 > 0 {
		c.P99 = &Change{baseline.Latency.P99, current.Latency.P99}
	}
	return c
}

// findRegression describes a figure that is worse by more than maxRegression, or returns "".
func (c *Comparison) findRegression(maxRegression float64) string {
	const format = "%s is worse than the baseline's by more than --max-regression %v: %s"
	switch {
	case c.Throughput.computeFraction() < -maxRegression:
		return fmt.Sprintf(format, "throughput", maxRegression, c.Throughput.describe(formatRate))
	case c.P99 != nil && c.P99.computeFraction() > maxRegression:
		return fmt.Sprintf(format, "p99 latency", maxRegression, c.P99.describe(Milliseconds))
	}
	return ""
}
