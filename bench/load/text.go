package load

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// WriteText writes the report for a terminal. The endpoint's words are escaped.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, row := range r.listRows() {
		fmt.Fprintf(&text, "%-9s %s\n", row.Name, row.Value)
	}
	if r.Ramp != nil {
		text.WriteString("\n")
		for _, stage := range r.Ramp.Stages {
			fmt.Fprintf(&text, "%12s  p99 %-8s  %s\n", formatRate(stage.Rate), Milliseconds(stage.Latency.P99), stage.describeOutcome())
		}
	}
	fmt.Fprintf(&text, "\n%s: %s\n", r.formatOutcome(), r.Summary)
	for _, item := range r.NotChecked {
		fmt.Fprintf(&text, "NOT CHECKED: %s\n", item)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// String returns a tool's name, parameters and the start of its description, on one line.
func (t Tool) String() string {
	var parameters []string
	for name := range jsonrpc.Members(jsonrpc.Get(t.InputSchema, "properties")) {
		parameters = append(parameters, string(jsonrpc.Text(name)))
	}
	signature := t.Name
	if t.InputSchema != nil {
		signature += "(" + strings.Join(parameters, ", ") + ")"
	}
	summary, _, _ := strings.Cut(strings.TrimSpace(t.Description), "\n")
	return strings.TrimSpace(escapeText(signature, 200) + "  " + escapeText(strings.TrimSpace(summary), 120))
}

func (r *Report) formatOutcome() string {
	if r.Passed {
		return "PASS"
	}
	return "FAIL"
}

func (s Stage) describeOutcome() string {
	if s.Overload == "" {
		return "sustained"
	}
	return "not sustained: " + s.Overload
}

// row is one line of the report, as text and as HTML.
type row struct{ Name, Value string }

func (r *Report) listRows() (rows []row) {
	add := func(name, format string, args ...any) {
		rows = append(rows, row{name, strings.TrimSpace(fmt.Sprintf(format, args...))})
	}
	n := formatInteger
	add("date", "%s, by bridge loadtest %s", formatDate(r.Date), r.Version)
	add("endpoint", "%s", r.URL)
	add("server", "%s (%s)", strings.TrimSpace(escapeText(r.Server.Name+" "+r.Server.Version, 200)), r.Server.Revision)
	if r.Text != "" {
		add("message", "%s", escapeText(r.Text, 500))
	} else {
		add("tool", "%s %s", escapeText(r.Tool, 200), escapeText(r.Arguments, 500))
	}
	add("run", "%s", r.describeRun())
	if r.Ramp != nil {
		add("limit", "%s", r.Ramp.describeLimit())
	}
	add("calls", "%s at %s", n(r.Calls), formatRate(r.CallsPerSecond))
	add("events", "%s at %s", n(r.Events), formatRate(r.EventsPerSecond))
	if r.Calls > 0 {
		add("latency", "%s", r.Latency)
	}
	if r.Baseline != nil {
		add("baseline", "%s", r.Baseline.describe())
	}
	if c := r.Cuts; c.Total() > 0 {
		add("cuts", "%s: %s by close, %s by reset, %s in mid-event, %s in storms, %s before the response",
			n(c.Total()), n(c.Close), n(c.Reset), n(c.MidEvent), n(c.Storm), n(c.Early))
	}
	if r.Resumes > 0 {
		add("resume", "%s", r.Resume)
	}
	add("failed", "%s (%s; the limit is %s)", formatCount(r.Failed(), "call"), formatPercent(r.ErrorRate), formatPercent(r.MaxErrorRate))
	if r.Errors > 0 {
		add("errors", "%s ended in an error, the first in %.200q", formatCount(r.Errors, "call"), r.FirstError)
	}
	if r.Unanswered > 0 {
		add("outages", "%s went unanswered; none was sent again", formatCount(r.Unanswered, "call"))
	}
	faults := fmt.Sprintf("%s lost, %s duplicated, %s reordered, %s foreign, %s altered", n(r.Lost), n(r.Duplicated), n(r.Reordered), n(r.Foreign), n(r.Altered))
	if r.RanOnce+r.Repeated > 0 {
		faults += ", " + n(r.Repeated) + " repeated"
	}
	if len(r.NotChecked) > 0 {
		faults += " (only of what was checked)"
	}
	add("faults", "%s", faults)
	add("checked", "%s", r.Checked)
	return rows
}

func (r *Report) describeRun() string {
	parts := []string{fmt.Sprintf("%.1f s", r.Seconds), formatCount(r.Concurrency, "connection")}
	add := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(r.Sessions > 0, "%s", formatCount(r.Sessions, "session"))
	add(r.SessionPerCall, "a session for each call")
	add(r.Ramp != nil, "a ramp from %s", formatRate(r.Rate))
	add(r.Ramp == nil && r.Rate > 0, "aiming at %s", formatRate(r.Rate))
	add(r.MaxP99MS > 0, "--max-p99 %vms", r.MaxP99MS)
	add(r.CutRate > 0, "--cut-rate %v", r.CutRate)
	add(r.EarlyCutRate > 0, "--early-cut-rate %v", r.EarlyCutRate)
	add(r.StormEverySeconds > 0, "--storm-every %vs", r.StormEverySeconds)
	add(r.CutRate+r.EarlyCutRate > 0, "--seed %d", r.Seed)
	add(r.Interrupted, "interrupted")
	add(r.StoppedEarly, "stopped early because every call failed")
	return strings.Join(parts, ", ")
}

func (r *Ramp) describeLimit() string {
	atLimit, above := r.findLimitStage()
	switch {
	case atLimit == nil:
		return "no rate was sustained"
	case above == nil:
		return "at least " + formatRate(r.Limit) + "; the ramp ended before it found the limit"
	}
	return fmt.Sprintf("%s, with p99 %s; at %s, %s", formatRate(r.Limit), Milliseconds(atLimit.Latency.P99), formatRate(above.Rate), above.Overload)
}

func (c *Comparison) describe() string {
	text := "throughput " + c.Throughput.describe(formatRate)
	if c.P99 != nil {
		text += ", p99 " + c.P99.describe(Milliseconds)
	}
	if !c.Date.IsZero() {
		text += ", in the run of " + formatDate(c.Date)
	}
	return text
}

// escapeText truncates text to maxRunes, and escapes what a terminal would not print as it is.
func escapeText(text string, maxRunes int) string {
	var escaped strings.Builder
	for _, r := range text {
		if maxRunes == 0 {
			return escaped.String() + "…"
		}
		maxRunes--
		if strconv.IsGraphic(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}

// Milliseconds writes a time with three significant digits and its unit.
func Milliseconds(ms float64) string {
	switch {
	case ms < 0.9995:
		return fmt.Sprintf("%.0f µs", ms*1000)
	case ms < 999.5:
		return fmt.Sprintf("%.3g ms", ms)
	}
	return fmt.Sprintf("%.2f s", ms/1000)
}

func formatInteger(n int64) string { return humanize.Comma(n) }

func formatCount[N int | int64](n N, noun string) string {
	return formatInteger(int64(n)) + " " + english.PluralWord(int(n), noun, "")
}

func formatRate(perSecond float64) string { return humanize.Commaf(math.Round(perSecond*10)/10) + "/s" }

func formatPercent(fraction float64) string { return fmt.Sprintf("%.3g%%", 100*fraction) }

func formatDate(t time.Time) string { return t.Format("2006-01-02 15:04:05 MST") }
