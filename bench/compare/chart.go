//go:build linux

package main

import (
	"fmt"
	"html"
	"slices"
)

// drawChart returns an SVG with a panel of bars for each workload that has
// peers, each to its own scale, or nil if there is none.
func drawChart(sections []*section) []byte {
	const (
		panelWidth, nameWidth, barWidth = 440, 100, 190
		titleHeight, rowHeight, margin  = 26, 20, 16
	)
	var panels []*workload
	for _, s := range sections {
		panels = append(panels, slices.DeleteFunc(slices.Clone(s.workloads), func(w *workload) bool { return !w.hasPeers() || w.probe != nil })...)
	}
	if len(panels) == 0 {
		return nil
	}

	var body []byte
	top := margin
	for pair := range slices.Chunk(panels, 2) {
		bottom := top
		for column, w := range pair {
			left, y := margin+column*panelWidth, top+titleHeight
			body = fmt.Appendf(body, `<text x="%d" y="%d" class="title">%s</text>`+"\n", left, top+14, html.EscapeString(w.title))
			results := slices.DeleteFunc(slices.Clone(w.results), func(r *result) bool { return r.err != nil })
			fastest := 1e-9
			for _, r := range results {
				fastest = max(fastest, r.median(trial.rate))
			}
			for _, r := range results {
				class, label := "peer", formatNumber(r.median(trial.rate))+"/s"
				if !r.isCorrect() {
					class, label = "wrong", label+", "+r.describeResponses()
				} else if r.isBridge {
					class = "ours"
				}
				width := max(r.median(trial.rate)/fastest*barWidth, 1)
				body = fmt.Appendf(body, `<text x="%d" y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="14" class="%s"/><text x="%.1f" y="%[2]d">%[9]s</text>`+"\n",
					left, y+11, html.EscapeString(r.name), left+nameWidth, y, width, class, float64(left+nameWidth+6)+width, label)
				y += rowHeight
			}
			bottom = max(bottom, y)
		}
		top = bottom + margin
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" role="img">
<title>Calls a second</title>
<style>text{font:12px system-ui,sans-serif;fill:#1f2328}.title{font-weight:600;font-size:13px}.ours{fill:#0969da}.peer{fill:#8c959f}.wrong{fill:none;stroke:#cf222e}</style>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
%[3]s</svg>
`, 2*(panelWidth+margin), top, body)
}
