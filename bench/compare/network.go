//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/faultrelay"
)

var networkColumns = []string{"Calls", "Network faults", "Errors", "No response", "Wrong result", "Ran twice", "Time", "Note"}

// listNetworkWorkloads has a stdio host call a bridge through each client-side proxy and a faulty relay.
func (s *settings) listNetworkWorkloads() []*workload {
	newSubject := func(name string, command func(d *deployment, url string) []string) subject {
		return subject{name: name, isBridge: name == "bridge", deploy: func(d *deployment) {
			// The server appends a line to this file at each run.
			d.runsPath, d.isBridge = filepath.Join(d.dir, "runs"), name == "bridge"
			server := d.startStdio2http([]string{d.build("e2e/testdata/counter"), d.runsPath})
			relay, err := faultrelay.Start(faultrelay.Options{Target: server.address, Seed: 1, Interval: 50 * time.Millisecond, StallDuration: time.Second})
			d.err = errors.Join(d.err, err)
			if err == nil {
				d.relay, d.cleanups = relay, append(d.cleanups, relay.Close)
				d.proxyCommand = command(d, "http://"+relay.Addr()+"/mcp")
			}
		}}
	}
	return []*workload{{
		name: "faulty-relay", title: "A reset, close or stall every 50 ms", probe: newNetworkProbe(int64(s.scaleSize(100_000))),
		subjects: []subject{
			newSubject("bridge", func(d *deployment, url string) []string {
				return []string{d.bridgePath(), "http2stdio", "--token-dir", d.dir, url}
			}),
			newSubject("mcp-remote", func(d *deployment, url string) []string {
				return []string{"env", "MCP_REMOTE_CONFIG_DIR=" + d.dir, "node", d.install(mcpRemotePackage), url, "--no-oauth", "--allow-http", "--silent"}
			}),
			newSubject("supergateway", func(d *deployment, url string) []string {
				return []string{"node", d.install(supergatewayPackage), "--streamableHttp", url, "--logLevel", "none"}
			}),
		},
	}}
}

// hostCounts is how the calls of a host ended.
type hostCounts struct{ calls, errors, timeouts, wrongResults atomic.Int64 }

// newNetworkProbe makes callCount calls with the official Go client, or as many as fit in a time limit.
func newNetworkProbe(callCount int64) probe {
	const concurrency, timeLimit = 32, 3 * time.Minute
	return func(d *deployment) ([][]string, error) {
		transport := &mcp.CommandTransport{Command: exec.CommandContext(d.ctx, d.proxyCommand[0], d.proxyCommand[1:]...)}
		host, err := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).
			Connect(d.ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: core.Version20251125})
		if err != nil {
			return nil, err
		}
		defer host.Close()
		if _, err := host.ListTools(d.ctx, nil); err != nil {
			return nil, err
		}
		running, stop := context.WithTimeoutCause(d.ctx, timeLimit, fmt.Errorf("stopped after %v", timeLimit))
		defer stop()
		running, exit := context.WithCancelCause(running)
		go func() {
			_ = host.Wait() // the exit status adds nothing
			exit(errors.New("the proxy exited"))
		}()

		d.relay.StartFaults()
		var counts hostCounts
		var lastNumber atomic.Int64
		var workers sync.WaitGroup
		startTime := time.Now()
		for range concurrency {
			workers.Go(func() {
				for number := lastNumber.Add(1); number <= callCount && running.Err() == nil; number = lastNumber.Add(1) {
					counts.makeCall(d.ctx, host, number)
				}
			})
		}
		workers.Wait()
		elapsed, note := time.Since(startTime), ""
		if counts.calls.Load() < callCount {
			note = context.Cause(running).Error()
		}
		repeated, err := countRepeatedLines(d.runsPath)
		if failed := counts.errors.Load() + counts.timeouts.Load() + counts.wrongResults.Load(); d.isBridge && failed+repeated > 0 {
			err = errors.Join(err, fmt.Errorf("%d calls failed and %d ran twice", failed, repeated))
		}
		var row []string
		for _, n := range []int64{counts.calls.Load(), d.relay.FaultCount(), counts.errors.Load(), counts.timeouts.Load(), counts.wrongResults.Load(), repeated} {
			row = append(row, humanize.Comma(n))
		}
		return [][]string{append(row, formatSeconds(elapsed.Seconds()), note)}, err
	}
}

func (c *hostCounts) makeCall(ctx context.Context, host *mcp.ClientSession, number int64) {
	const callTimeout = 20 * time.Second
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	text := strconv.FormatInt(number, 10)
	result, err := host.CallTool(ctx, &mcp.CallToolParams{Name: "count", Arguments: map[string]string{"text": text}})
	c.calls.Add(1)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		c.timeouts.Add(1)
	case err != nil || result.IsError:
		c.errors.Add(1)
	case !hasOnlyText(result, text):
		c.wrongResults.Add(1)
	}
}

func hasOnlyText(result *mcp.CallToolResult, text string) bool {
	if len(result.Content) != 1 {
		return false
	}
	block, isText := result.Content[0].(*mcp.TextContent)
	return isText && block.Text == text
}

// countRepeatedLines returns how many different lines a file has more than once.
func countRepeatedLines(path string) (repeated int64, err error) {
	content, err := os.ReadFile(path)
	counts := map[string]int{}
	for line := range strings.Lines(string(content)) {
		counts[line]++
		if counts[line] == 2 {
			repeated++
		}
	}
	return repeated, err
}
