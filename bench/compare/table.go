//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"

	"github.com/agentbridge/agentbridge/bench/load"
)

const (
	documentPath = "docs/performance.md"
	chartName    = "performance.svg"
	beginMark    = "<!-- Results: written by bench/compare. -->\n"
	endMark      = "<!-- End of results. -->\n"
)

// describeResponses says in a few words whether the responses were right.
func (r *result) describeResponses() string {
	switch {
	case r.isCorrect():
		return "correct"
	case r.firstFailure.CutRate > 0 && !r.firstFailure.Resumable:
		return "no event ids"
	case r.firstFailure.Lost > 0:
		return "loses events"
	case r.firstFailure.Faults() > 0:
		return "wrong events"
	}
	return "calls fail"
}

func (r *result) storeKind() string {
	if r.lastTrial().Resumable {
		return cmp.Or(r.store, "yes")
	}
	return "none"
}

func formatNumber(n float64) string {
	if n < 100 {
		return fmt.Sprintf("%.3g", n)
	}
	return humanize.Comma(int64(math.Round(n)))
}

func perCall(seconds float64) string {
	if micros := seconds * 1e6; micros < 99.5 {
		return fmt.Sprintf("%.1f µs", micros)
	}
	return formatSeconds(seconds)
}

func formatSeconds(seconds float64) string { return load.Milliseconds(seconds * 1000) }

func (s *section) formatMarkdown() string {
	header := []string{"Work", "Subject", "Store", "Calls/s", "p99", "CPU a call", "Peak memory", "Responses", "Ratio of calls/s", "Note"}
	if s.probeColumns != nil {
		header = append(header[:2], s.probeColumns...)
	}
	var rows [][]string
	for _, w := range s.workloads {
		first := len(rows)
		for _, r := range w.results {
			rows = append(rows, w.formatRows(r, len(header))...)
		}
		rows[first][0] = w.title
	}
	return "### " + s.title + "\n\n" + formatMarkdownTable(header, rows) + "\n"
}

func (w *workload) formatRows(r *result, columns int) (rows [][]string) {
	if r.err != nil && r.probeRows == nil {
		return [][]string{append([]string{"", r.name, "did not run"}, make([]string, columns-3)...)}
	}
	for _, cells := range r.probeRows {
		rows = append(rows, append([]string{"", r.name}, cells...))
	}
	if r.trials == nil {
		return rows
	}
	var ratio, note string
	if comparison := w.findComparison(r); comparison != nil {
		rates := r.ratios(comparison, trial.rate)
		ratio = fmt.Sprintf("**%.3gx** %s (%.3g to %.3g), at %.2g of its CPU",
			median(rates), comparison.name, slices.Min(rates), slices.Max(rates), median(r.ratios(comparison, trial.cpuPerCall)))
	}
	if w.formatNote != nil {
		note = w.formatNote(r)
	}
	return [][]string{{
		"", r.name, r.storeKind(), formatNumber(r.median(trial.rate)), formatSeconds(r.median(trial.p99)),
		perCall(r.median(trial.cpuPerCall)), humanize.IBytes(r.lastTrial().after.peak), r.describeResponses(), ratio, note,
	}}
}

// formatMarkdownTable aligns the cells, and leaves out columns that are empty or say
// only that the subject is the bridge, or that its responses are correct.
func formatMarkdownTable(header []string, rows [][]string) string {
	lines := make([]string, len(rows)+2)
	for column, name := range header {
		cells := []string{name, ""}
		for _, row := range rows {
			cells = append(cells, strings.ReplaceAll(row[column], "|", `\|`))
		}
		if !slices.ContainsFunc(cells[2:], func(cell string) bool { return cell != "" && cell != "bridge" && cell != "correct" }) {
			continue
		}
		width := 0
		for _, cell := range cells {
			width = max(width, len([]rune(cell)))
		}
		cells[1] = strings.Repeat("-", width)
		for i, cell := range cells {
			lines[i] += fmt.Sprintf("| %-*s ", width, cell)
		}
	}
	return strings.Join(lines, "|\n") + "|\n"
}

// writeDocument replaces the results in the document, and the chart beside it.
func writeDocument(sections []*section, tables string, s *settings) error {
	document, err := os.ReadFile(documentPath)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(document), beginMark)
	_, after, found := strings.Cut(rest, endMark)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", documentPath, beginMark, endMark)
	}
	results := fmt.Sprintf("\nMeasured on %s, with %s, by `%s`.\n\n", describeMachine(), runtime.Version(), s.formatCommand())
	if chart := drawChart(sections); chart != nil {
		results += "![Calls a second of the bridge and its peers](" + chartName + ")\n\n"
		err = os.WriteFile("docs/"+chartName, chart, 0o666)
	}
	return errors.Join(err, os.WriteFile(documentPath, []byte(before+beginMark+results+tables+endMark+after), 0o666))
}

// formatCommand returns the command of this run, less the paths of this machine.
func (s *settings) formatCommand() string {
	substring := []string{"go run ./bench/compare --write --duration", s.duration.String()}
	if len(s.only) > 0 {
		substring = append(substring, "--only", strings.Join(s.only, ","))
	}
	if len(s.subjects) > 0 {
		substring = append(substring, "--subjects", strings.Join(s.subjects, ","))
	}
	for _, peer := range s.peers {
		name, _, _ := strings.Cut(peer, "=")
		substring = append(substring, "--peer", name+"=COMMAND")
	}
	return strings.Join(substring, " ")
}

func describeMachine() string {
	model := runtime.GOARCH
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := proc.CPUInfo(); len(cpus) > 0 {
			model = cmp.Or(cpus[0].ModelName, model)
		}
	}
	return fmt.Sprintf("%d cores (%s) under Linux", runtime.NumCPU(), model)
}
