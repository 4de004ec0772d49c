package status

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/agentbridge/agentbridge/internal/terminal"
)

// String describes the server on one line, as in "orders 1.2, MCP 2025-11-25, 3 tools".
func (s ServerInfo) String() string {
	var parts []string
	if name := strings.TrimSpace(s.Name + " " + s.Version); name != "" {
		parts = append(parts, name)
	}
	if s.Revision == RevisionA2A {
		parts = append(parts, s.Revision)
	} else if s.Revision != "" {
		parts = append(parts, "MCP "+s.Revision)
	}
	if s.ToolCount != nil {
		parts = append(parts, english.Plural(*s.ToolCount, "tool", ""))
	}
	return terminal.EscapeLine(strings.Join(parts, ", "))
}

// WriteText writes r as tables for a terminal.
func (r *Report) WriteText(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	printRow := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = cmp.Or(terminal.EscapeLine(cell), "-")
		}
		fmt.Fprintln(table, "  "+strings.Join(cells, "\t"))
	}
	printHeading := func(title string, shown, total int, columns ...string) {
		fmt.Fprintf(table, "\n%s: %s", title, humanize.Comma(int64(total)))
		if shown < total {
			fmt.Fprintf(table, ", of which %d are shown", shown)
		}
		fmt.Fprintln(table)
		if shown > 0 {
			printRow(columns...)
		}
	}
	formatAge := func(since time.Time) string { return formatDuration(r.Time.Sub(since)) }

	fmt.Fprintf(table, "agentbridge %s, up %s\n", terminal.EscapeLine(r.Version), formatAge(r.Started))
	fmt.Fprintf(table, "Store: %s, %s of %s\n", terminal.EscapeLine(r.Store.Location), formatBytes(r.Store.Bytes), formatBytes(r.Store.MaxBytes))
	if r.Store.Error != "" {
		fmt.Fprintln(table, "  UNAVAILABLE:", terminal.EscapeLine(r.Store.Error))
	}

	printHeading("Servers", len(r.Servers), len(r.Servers), "NAME", "STATE", "DETAILS")
	shownChildren, childCount := 0, 0
	for _, server := range r.Servers {
		shownChildren, childCount = shownChildren+len(server.Children), childCount+server.ChildCount
		printRow(server.Name, string(server.State), cmp.Or(server.Error, server.Info.String()))
		if exit := server.LastExit; exit != nil {
			printRow(" ", "last exit", exit.Status)
			for _, line := range exit.Stderr {
				printRow(" ", "stderr", line)
			}
		}
	}

	printHeading("Children", shownChildren, childCount, "SERVER", "PID", "AGE", "MEMORY", "STATE")
	for _, server := range r.Servers {
		for _, child := range server.Children {
			state := "in use"
			if child.Spare {
				state = "spare"
			}
			printRow(server.Name, fmt.Sprint(child.PID), formatAge(child.Started), formatBytes(child.MemoryBytes), state)
		}
	}

	printHeading("Sessions", len(r.Sessions), r.SessionCount, "LABEL", "CLIENT", "IDENTITY", "AGE", "IDLE", "SERVERS")
	for _, session := range r.Sessions {
		printRow(session.Label, session.Client, session.Identity, formatAge(session.Started), formatAge(session.LastUsed), strings.Join(session.Servers, ", "))
	}

	printHeading("Calls in flight", len(r.Calls), r.CallCount, "SERVER", "TOOL", "CLIENT", "IDENTITY", "SESSION", "AGE")
	for _, call := range r.Calls {
		printRow(call.Server, cmp.Or(call.Tool, call.Method), call.Client, call.Identity, call.Session, formatAge(call.Started))
	}

	printHeading("Recent failures", len(r.Failures), len(r.Failures), "SERVER", "TOOL", "CLIENT", "IDENTITY", "SESSION", "AGO", "OUTCOME")
	for _, failure := range r.Failures {
		outcome := failure.Outcome
		if failure.Code != 0 {
			outcome += fmt.Sprint(" ", failure.Code)
		}
		printRow(failure.Server, cmp.Or(failure.Tool, failure.Method), failure.Client, failure.Identity, failure.Session, formatAge(failure.Ended), outcome)
	}
	return table.Flush()
}

func formatBytes(count int64) string { return humanize.IBytes(uint64(max(count, 0))) }

func formatDuration(d time.Duration) string {
	if d < time.Second {
		return max(d, 0).Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
