package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/agentbridge/agentbridge/bench/load"
	"github.com/agentbridge/agentbridge/internal/app"
)

type loadtest struct {
	load.Options
	json               bool
	html, baselinePath string
}

func newLoadtestCommand() *cobra.Command {
	var l loadtest
	cmd := &cobra.Command{
		Use:   "loadtest [flags] [URL]",
		Short: "Prove, or disprove, that an endpoint survives reconnects under load",
		Long: `Call one tool of any MCP or A2A endpoint, cut the connections, resume, and check
each stream for lost, duplicated, reordered and foreign events. With no URL, test
a bridge and a test server of its own.

With a URL and no --tool, list the endpoint's tools.

The exit status is 0 if the test passes, 1 if it fails, and 2 for wrong usage or
an endpoint that cannot be reached.`,
		Example: `  bridge loadtest
  bridge loadtest http://127.0.0.1:8080/mcp --tool count --args '{"n":50}' --html report.html
  bridge loadtest http://127.0.0.1:8080/mcp --tool echo --args '{"text":"hi"}' --cut-rate 0 --ramp --max-p99 50ms
  bridge loadtest http://127.0.0.1:8080/mcp --tool count --args '{"n":50}' --baseline report.json
  bridge loadtest http://127.0.0.1:8080 --protocol a2a --text 'Where is order 7?'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			l.adjustDefaults(cmd.Flags())
			report, err := l.run(cmd.Context(), args)
			if err != nil {
				return &app.UsageError{Err: err}
			}
			if !report.Passed {
				return errors.New("the load test failed")
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar((*string)(&l.Protocol), "protocol", string(load.Legacy), "legacy (MCP to 2025-11-25), modern (MCP 2026-07-28, never cut) or a2a (A2A 1.0)")
	flags.StringVar(&l.Tool, "tool", "", "the `name` of the tool to call, over and over")
	flags.StringVar(&l.Arguments, "args", "", "its arguments, as a `JSON` object; "+load.Placeholder+" in a string differs for each call")
	flags.StringVar(&l.Text, "text", "", "a `message` to send to an A2A agent, in place of --tool")
	flags.StringArrayVar(&l.Headers, "header", nil, "a `header` for every request, as 'Name: value'; can be repeated")
	flags.IntVar(&l.Steps, "steps", 0, "check that each call reports progress 1, 2 and so on up to `N`")
	flags.StringVar(&l.Expect, "expect", "", "check that each result has this `text`, which may hold "+load.Placeholder)
	flags.IntVar(&l.Sessions, "sessions", 4, "how many MCP sessions share the calls")
	flags.BoolVar(&l.SessionPerCall, "session-per-call", false, "open a new MCP session for each call, and include its handshake in the latency")
	flags.IntVar(&l.Concurrency, "concurrency", 32, "how many calls may be in flight")
	flags.DurationVar(&l.Duration, "duration", 10*time.Second, "how long to keep starting calls; with --ramp, in each stage (there 3s by default)")
	flags.Int64Var(&l.Calls, "calls", 0, "stop after `N` calls, in place of the default --duration")
	flags.Float64Var(&l.Rate, "rate", 0, "start `N` calls a second (default: the next as soon as one ends)")
	flags.BoolVar(&l.Ramp, "ramp", false, "find the highest rate that the endpoint sustains, in stages that start at --rate or 100")
	flags.Float64Var(&l.CutRate, "cut-rate", 0.05, "the `chance` of a cut after each event; 0 measures plain throughput")
	flags.Float64Var(&l.EarlyCutRate, "early-cut-rate", 0, "the `chance` of a cut before a response's first byte; the request is repeated with its Idempotency-Key")
	flags.DurationVar(&l.StormEvery, "storm-every", 2*time.Second, "how often to cut all streams at once; never if 0, or by default with --cut-rate 0")
	flags.Uint64Var(&l.Seed, "seed", 0, "repeat the cuts of the run that reported this `number` (default: random)")
	flags.DurationVar(&l.StallTimeout, "patience", load.DefaultStallTimeout, "how long a call may go without a new event, outages included")
	l.MaxErrorRate = flags.Float64("max-error-rate", load.DefaultMaxErrorRate, "fail if more than this `fraction` of the calls fail")
	flags.DurationVar(&l.MaxP99, "max-p99", 0, "fail if the 99th percentile of latency is above this")
	flags.StringVar(&l.baselinePath, "baseline", "", "fail if throughput or p99 is worse than in this `file` from --json")
	flags.Float64Var(&l.MaxRegression, "max-regression", 0.2, "the `fraction` by which a run may be worse than --baseline")
	flags.BoolVar(&l.json, "json", false, "print the report as JSON")
	flags.StringVar(&l.html, "html", "", "also write the report, with plots, to this `file`")
	return cmd
}

// adjustDefaults sets the defaults that depend on other flags.
func (l *loadtest) adjustDefaults(flags *pflag.FlagSet) {
	if !flags.Changed("cut-rate") && l.Protocol == load.Modern {
		l.CutRate = 0
	}
	if !flags.Changed("storm-every") && l.CutRate == 0 {
		l.StormEvery = 0
	}
	if !flags.Changed("duration") && l.Calls > 0 {
		l.Duration = 0
	}
	if !flags.Changed("duration") && l.Ramp {
		l.Duration = 3 * time.Second
	}
	if !flags.Changed("seed") {
		l.Seed = uint64(rand.Uint32())
	}
}

func (l *loadtest) run(ctx context.Context, args []string) (*load.Report, error) {
	l.Version = app.Version()
	if err := l.readBaseline(); err != nil {
		return nil, fmt.Errorf("--baseline %s: %w", l.baselinePath, err)
	}
	switch len(args) {
	case 0:
		stop, err := l.startOwnBridge()
		if err != nil {
			return nil, fmt.Errorf("start a bridge to test: %w", err)
		}
		defer stop()
	case 1:
		l.URL = args[0]
	default:
		return nil, fmt.Errorf("give one URL, not %d arguments; --args needs quotes around its JSON", len(args))
	}
	if l.html != "" { // better now than after a long run
		page, err := os.OpenFile(l.html, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return nil, fmt.Errorf("--html: %w", err)
		}
		page.Close()
	}

	if term.IsTerminal(int(os.Stderr.Fd())) {
		l.Progress = l.drawProgress
	}
	report, err := load.Run(ctx, l.Options)
	if l.Progress != nil {
		drawLine("")
	}
	if noTool, ok := errors.AsType[*load.NoToolError](err); ok {
		for _, tool := range noTool.Tools {
			fmt.Println(tool)
		}
		return nil, noTool
	}
	if err != nil {
		return nil, err
	}
	return report, l.writeReport(report)
}

func (l *loadtest) readBaseline() error {
	if l.baselinePath == "" {
		return nil
	}
	file, err := os.Open(l.baselinePath)
	if err != nil {
		return err
	}
	defer file.Close()
	l.Baseline, err = load.ReadReport(file)
	return err
}

func (l *loadtest) writeReport(report *load.Report) (err error) {
	if l.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		err = report.WriteText(os.Stdout)
	}
	if err != nil || l.html == "" {
		return err
	}
	page, err := os.Create(l.html)
	if err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	return errors.Join(report.WriteHTML(page), page.Close())
}

func (l *loadtest) drawProgress(elapsed time.Duration, counts load.Counts) {
	const width = 14
	done := 0.0
	if l.Duration > 0 {
		done = elapsed.Seconds() / l.Duration.Seconds()
	}
	if l.Ramp { // the number of stages is unknown, so the bar restarts
		_, done = math.Modf(done)
	}
	if l.Calls > 0 {
		done = max(done, float64(counts.Calls+counts.Errors)/float64(l.Calls))
	}
	filled := int(min(done, 1) * width)
	drawLine(fmt.Sprintf("%s%s %.0fs  %s calls  %s events  %s cuts  %s failed  %s faults",
		strings.Repeat("█", filled), strings.Repeat("░", width-filled), elapsed.Seconds(),
		humanize.Comma(counts.Calls), humanize.Comma(counts.Events), humanize.Comma(counts.Cuts.Total()), humanize.Comma(counts.Failed()), humanize.Comma(counts.Faults())))
}

// drawLine replaces the terminal's current line, and never wraps.
func drawLine(text string) {
	columns, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || columns < 2 {
		columns = 80
	}
	fmt.Fprintf(os.Stderr, "\r%-*.*s\r", columns-1, columns-1, text)
}
