package gateway

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/terminal"
)

// printEntries prints a line for each entry as soon as its first probe has ended.
func printEntries(ctx context.Context, out io.Writer, rootURL string, entries []*entry) {
	width := 0
	for _, e := range entries {
		width = max(width, len(e.config.Name))
	}
	var mu sync.Mutex
	forEachConcurrently(entries, func(e *entry) {
		state, detail := "starting", fmt.Sprint("no response in ", app.StartupReportTimeout)
		select {
		case <-e.monitor.hasResult:
			state, detail = describeResult(e.monitor.lastResult.Load())
		case <-time.After(app.StartupReportTimeout):
		case <-ctx.Done():
		}
		mu.Lock()
		defer mu.Unlock()
		if name := e.config.Name; ctx.Err() == nil {
			fmt.Fprintf(out, "%s: %s/%[1]s/mcp%[3]*[4]s  %-6s  %s\n", name, rootURL, 2*(width-len(name)), "", state, detail)
		}
	})
}

// describeResult returns "ok" and the server's description, or "BROKEN" and the cause.
func describeResult(result *app.ProbeResult) (state, detail string) {
	if result.Err != nil {
		return "BROKEN", terminal.EscapeLine(result.Err.Error())
	}
	return "ok", cmp.Or(result.Server.String(), "no handshake without a caller's credentials")
}
