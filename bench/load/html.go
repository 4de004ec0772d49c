package load

import (
	"cmp"
	_ "embed"
	"fmt"
	htmltemplate "html/template"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

//go:embed report.html
var pageSource string

// page is the data of report.html.
type page struct {
	*Report
	Outcome, OutcomeClass string
	Rows                  []row
	Plots                 []plot
}

// WriteHTML writes the report as one page that needs no script or other file.
func (r *Report) WriteHTML(w io.Writer) error {
	functions := htmltemplate.FuncMap{"rate": formatRate, "ms": Milliseconds, "integer": formatInteger, "outcome": Stage.describeOutcome}
	source, err := htmltemplate.New("report").Funcs(functions).Parse(pageSource)
	if err != nil {
		return err
	}
	p := page{Report: r, Outcome: r.formatOutcome(), OutcomeClass: strings.ToLower(r.formatOutcome()), Rows: r.listRows(), Plots: r.buildPlots()}
	if r.Passed && len(r.NotChecked) > 0 {
		p.Outcome, p.OutcomeClass = "PASS, PARTLY CHECKED", "partial"
	}
	return source.Execute(w, p)
}

// plot is lines in a box of plotWidth by plotHeight, with y running down.
type plot struct {
	Title          string
	Series         []series
	Storms         []float64 // x coordinates
	XTicks, YTicks []tick
}

// series is one line. Its Class selects the colour, and its Name, if any, is in the legend.
type series struct {
	Name, Class string
	Points      string
	xs, ys      []float64
}

type tick struct {
	Position float64
	Label    string
}

const plotWidth, plotHeight = 400, 180

func (r *Report) buildPlots() []plot {
	cuts := r.newTimeSeries("cuts", "cuts", func(t Throughput) float64 { return t.CutsPerSecond })
	failed := r.newTimeSeries("failed calls", "failed", func(t Throughput) float64 { return t.FailedPerSecond })
	callSeries := []series{r.newTimeSeries("results", "main", func(t Throughput) float64 { return t.CallsPerSecond }), failed}
	callTitle := "Calls a second"
	if r.Cuts.Total() > 0 {
		callTitle, callSeries = "Calls and cuts a second", append(callSeries, cuts)
	}
	plots := []plot{
		r.newTimePlot(callTitle, callSeries...),
		r.newTimePlot("Events a second", r.newTimeSeries("events", "main", func(t Throughput) float64 { return t.EventsPerSecond })),
	}
	if r.Failed() > 0 { // a few failures are too small to see beside the results
		plots = append(plots, r.newTimePlot("Failed calls a second", failed))
	}
	if r.Ramp != nil && len(r.Ramp.Stages) > 1 {
		plots = append(plots, newRampPlot(r.Ramp))
	}
	if r.Calls > 0 && r.Latency.histogram != nil {
		plots = append(plots, newPercentilePlot("Latency of a call", r.Latency))
	}
	if r.Resumes > 0 && r.Resume.histogram != nil {
		plots = append(plots, newPercentilePlot("Time to resume", r.Resume))
	}
	return plots
}

// newTimeSeries starts at 0 s, so that even a single interval is a line.
func (r *Report) newTimeSeries(name, class string, getRate func(Throughput) float64) series {
	s := series{Name: name, Class: class}
	for i, t := range r.Timeline {
		if i == 0 {
			s.xs, s.ys = append(s.xs, 0), append(s.ys, getRate(t))
		}
		s.xs, s.ys = append(s.xs, t.Seconds), append(s.ys, getRate(t))
	}
	return s
}

func formatTick(value float64) string { return humanize.Commaf(math.Round(value*100) / 100) }

func (r *Report) newTimePlot(title string, lines ...series) plot {
	right, ticks := buildAxis(r.Seconds, plotWidth, func(s float64) string { return fmt.Sprintf("%.4g s", s) })
	p := newPlot(title, lines, right, ticks, formatTick)
	for _, seconds := range r.StormSeconds {
		p.Storms = append(p.Storms, math.Round(seconds/right*plotWidth))
	}
	return p
}

func newRampPlot(ramp *Ramp) plot {
	p50, p99 := series{Name: "p50", Class: "main"}, series{Name: "p99", Class: "tail"}
	for _, stage := range slices.SortedFunc(slices.Values(ramp.Stages), func(a, b Stage) int { return cmp.Compare(a.Rate, b.Rate) }) {
		p50.xs, p50.ys = append(p50.xs, stage.Rate), append(p50.ys, stage.Latency.P50)
		p99.xs, p99.ys = append(p99.xs, stage.Rate), append(p99.ys, stage.Latency.P99)
	}
	right, ticks := buildAxis(slices.Max(p99.xs), plotWidth, formatRate)
	return newPlot("Latency by rate", []series{p50, p99}, right, ticks, Milliseconds)
}

// newPercentilePlot stretches the tail: each step to the right is another nine.
func newPercentilePlot(title string, d Distribution) plot {
	const pointsPerNine = 25
	labels := []string{"0%", "90%", "99%", "99.9%", "99.99%"}
	nines, line := float64(len(labels)-1), series{Class: "main"}
	for i := range int(nines)*pointsPerNine + 1 {
		x := float64(i) / pointsPerNine
		line.xs, line.ys = append(line.xs, x), append(line.ys, d.valueAt(100-100*math.Pow(10, -x)))
	}
	var ticks []tick
	for i, label := range labels {
		ticks = append(ticks, tick{float64(i) / nines * plotWidth, label})
	}
	return newPlot(title+", by percentile", []series{line}, nines, ticks, Milliseconds)
}

func newPlot(title string, lines []series, right float64, xTicks []tick, formatY func(float64) string) plot {
	highest := 0.0
	for _, line := range lines {
		for _, y := range line.ys {
			highest = max(highest, y)
		}
	}
	top, yTicks := buildAxis(highest, plotHeight, formatY)
	for i := range yTicks {
		yTicks[i].Position = plotHeight - yTicks[i].Position
	}
	for i, line := range lines {
		var points strings.Builder
		for j := range line.xs {
			fmt.Fprintf(&points, "%.1f,%.1f ", line.xs[j]/right*plotWidth, (1-line.ys[j]/top)*plotHeight)
		}
		lines[i].Points = points.String()
	}
	return plot{Title: title, Series: lines, XTicks: xTicks, YTicks: yTicks}
}

// buildAxis returns a round end for an axis from 0 to at least highest, and its ticks.
func buildAxis(highest, length float64, formatLabel func(float64) string) (end float64, ticks []tick) {
	const maxSteps = 6
	if highest <= 0 {
		highest = 1
	}
	unit := math.Pow(10, math.Floor(math.Log10(highest/maxSteps)))
	step := unit
	for _, multiple := range []float64{2, 5, 10} {
		if highest/step > maxSteps {
			step = unit * multiple
		}
	}
	steps := math.Ceil(highest / step)
	for i := range int(steps) + 1 {
		ticks = append(ticks, tick{math.Round(float64(i) / steps * length), formatLabel(float64(i) * step)})
	}
	return steps * step, ticks
}
