package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"text/tabwriter"

	"golang.org/x/sync/errgroup"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/terminal"
)

// maxConcurrentChecks bounds the servers that Check runs at one time.
const maxConcurrentChecks = 8

// checkResult is what Check found out about one entry.
type checkResult struct {
	err   error
	probe *app.ProbeResult // nil unless the entry was started
}

// Check prints the routes and what is ignored, and returns every error that local
// files show. With start, it also starts each entry and lists its tools.
func (c *Config) Check(ctx context.Context, out io.Writer, start bool) error {
	results := make([]checkResult, len(c.entries))
	var group errgroup.Group
	group.SetLimit(maxConcurrentChecks)
	for i, e := range c.entries {
		group.Go(func() error {
			results[i] = c.checkEntry(ctx, e, start)
			return nil
		})
	}
	err := errors.Join(group.Wait(), c.Service.Check())

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	var merged, agents []string
	for i, e := range c.entries {
		printEntry(table, e, results[i])
		if results[i].err != nil {
			err = errors.Join(err, results[i].err)
			continue
		}
		if e.settings.Merge {
			merged = append(merged, e.Name)
		}
		if e.settings.Endpoint.Publish {
			agents = append(agents, e.Name)
			fmt.Fprintf(table, "/%s/a2a\tagent\tthe same, as skills\n", e.Name)
		}
	}
	fmt.Fprintf(table, "/mcp\tmerged\t%s\n", strings.Join(merged, ", "))
	printNames(table, agentsPath+"\tcards", agents)
	printNames(table, "-\tdisabled", c.disabled)
	printNames(table, "-\tthis bridge", c.selfReferences)
	for _, notice := range c.notices {
		fmt.Fprintln(table, "warning:", notice)
	}
	return errors.Join(err, table.Flush())
}

func (c *Config) checkEntry(ctx context.Context, e *entryConfig, start bool) (result checkResult) {
	if e.Err != nil {
		return checkResult{err: e.Err}
	}
	err := e.buildBackendConfig().Check()
	if err == nil && start && len(e.settings.UserEnv) == 0 {
		result.probe = new(c.probeEntry(ctx, e))
		err = result.probe.Err
	}
	if err != nil {
		result.err = fmt.Errorf("%s: %w", e.Position, err)
	}
	return result
}

func (c *Config) probeEntry(ctx context.Context, e *entryConfig) app.ProbeResult {
	ctx, cancel := context.WithTimeoutCause(ctx, core.RequestTimeout, errNoResponse)
	defer cancel()
	// The result has the stderr lines that matter.
	backend, err := e.openProbeBackend(app.Dependencies{MaxMessage: int(c.Service.Listen.MaxMessage), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return app.ProbeResult{Err: err}
	}
	defer backend.Close()
	result := e.probeBackend(ctx, backend, func(error) {})
	if result.Err == nil && result.Server.ToolCount == nil {
		result.Err = errors.New("the handshake succeeded, but tools/list failed")
	}
	return result
}

func printEntry(table io.Writer, e *entryConfig, result checkResult) {
	kind, target := string(e.Kind), ""
	if result.err != nil {
		kind = "broken"
	}
	if e.Err == nil {
		target = e.Describe()
	}
	fmt.Fprintf(table, "/%s/mcp\t%s\t%s\n", e.Name, kind, target)
	for _, filter := range e.ToolFilters {
		fmt.Fprintf(table, "\ttools\t%s\n", filter)
	}
	for _, rule := range e.settings.Endpoint.Stack.Policy.ListRules() {
		fmt.Fprintf(table, "\ttools\t%s\n", rule)
	}
	if result.probe == nil {
		return
	}
	state, detail := describeResult(result.probe)
	fmt.Fprintf(table, "\t%s\t%s\n", state, detail)
	if exit := result.probe.Exit; exit != nil {
		for _, line := range exit.Stderr {
			fmt.Fprintf(table, "\tstderr\t%s\n", terminal.EscapeLine(line))
		}
	}
}

// printNames prints a row that starts with cells, unless there are no names.
func printNames(table io.Writer, cells string, names []string) {
	if len(names) > 0 {
		fmt.Fprintf(table, "%s\t%s\n", cells, strings.Join(names, ", "))
	}
}
