//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/agentbridge/agentbridge/bench/load"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// smallText has 64 bytes, and is different in each call.
var smallText = load.Placeholder + strings.Repeat("x", 64-len(load.Placeholder))

// listSections compares the bridge with the peers from the registry, and with those given.
func (s *settings) listSections(peers []subject) []*section {
	return []*section{
		{name: "peers", title: "Beside the peers", workloads: s.listPeerWorkloads(slices.Concat(peers, listRegistryPeers()))},
		{name: "sessions", title: "New sessions over real servers", workloads: s.listSessionWorkloads(peers), probeColumns: sessionColumns},
		{name: "network", title: "A stdio host on a bad network", workloads: s.listNetworkWorkloads(), probeColumns: networkColumns},
		{name: "paths", title: "Other paths", workloads: s.listPathWorkloads()},
		{name: "payloads", title: "Payloads", workloads: s.listPayloadWorkloads()},
		{name: "limits", title: "Memory and endurance", workloads: s.listLimitWorkloads()},
		{name: "timings", title: "Single operations", workloads: s.listTimingWorkloads(), probeColumns: []string{"Operation", "Median"}},
	}
}

// rounds is how many trials --duration is split into.
const rounds = 8

// newCallOptions returns a timed trial on up to four sessions.
func (s *settings) newCallOptions(connections int, tool, arguments string) load.Options {
	return load.Options{Tool: tool, Arguments: arguments, Concurrency: connections, Sessions: 4, Duration: s.duration / rounds, StallTimeout: 10 * time.Second}
}

func (s *settings) newSmallCallOptions(protocol load.Protocol, connections int) load.Options {
	options := s.newCallOptions(connections, "echo", `{"text":"`+smallText+`"}`)
	options.Protocol, options.Expect = protocol, smallText
	return options
}

// The responses are spelt out here, so that the check does not rest on what a
// peer says about its tools.

func (s *settings) newLargeCallOptions(connections, size int) load.Options {
	options := s.newCallOptions(connections, "large", fmt.Sprintf(`{"bytes":%d}`, size))
	options.Expect = strings.Repeat(testserver.Pattern, size/len(testserver.Pattern)+1)[:size]
	return options
}

func (s *settings) newCountingCallOptions(connections, steps int) load.Options {
	options := s.newCallOptions(connections, "count", fmt.Sprintf(`{"n":%d,"tag":%q}`, steps, load.Placeholder))
	options.Steps, options.Expect = steps, string(testserver.AppendCounted(nil, steps, []byte(load.Placeholder)))
	return options
}

// scaleSize returns the size of a workload that is not timed.
func (s *settings) scaleSize(n int) int {
	if s.smoke {
		return n / 100
	}
	return n
}

func (s *settings) listPeerWorkloads(peers []subject) []*workload {
	all := append([]subject{newStdio2httpSubject("", "")}, peers...)
	reconnect := s.newCountingCallOptions(32, 50)
	reconnect.CutRate, reconnect.StallTimeout = 0.05, 3*time.Second
	return setRounds(rounds, []*workload{
		{name: "small", title: "64-byte call, 32 connections", subjects: all, options: s.newSmallCallOptions(load.Legacy, 32)},
		{name: "single", title: "64-byte call, 1 connection", subjects: all, options: s.newSmallCallOptions(load.Legacy, 1)},
		{name: "large", title: "1 MiB result, 4 connections", subjects: all, options: s.newLargeCallOptions(4, 1<<20)},
		{name: "progress", title: "1,000 progress events, 4 connections", subjects: all, options: s.newCountingCallOptions(4, 1000)},
		{name: "reconnect", title: "50 events, cut after 5% of them, 32 connections", subjects: all, options: reconnect},
		{name: "skill-as-tool", title: "A2A skill as MCP tool, 32 connections", subjects: listSkillAsToolSubjects(), options: s.newSmallCallOptions(load.Legacy, 32)},
		{name: "tool-as-skill", title: "MCP tool as A2A skill, 32 connections", subjects: listToolAsSkillSubjects(), options: s.newSmallCallOptions(load.A2A, 32)},
		{name: "redis", title: "64-byte call on Redis, 32 connections", subjects: listReplicaSubjects(), options: s.newSmallCallOptions(load.Legacy, 32),
			formatNote: func(r *result) string {
				if !r.isBridge {
					return ""
				}
				return "Redis takes " + perCall(r.median(trial.redisPerCall)) + " a call"
			}},
	})
}

func setRounds(n int, workloads []*workload) []*workload {
	for _, w := range workloads {
		w.rounds = n
	}
	return workloads
}

// listPathWorkloads are the 64-byte call on 32 connections. In each, the first subject is
// the baseline of the others.
func (s *settings) listPathWorkloads() []*workload {
	group := func(name, title string, subjects ...subject) *workload {
		return &workload{name: name, title: title, subjects: subjects, options: s.newSmallCallOptions(load.Legacy, 32)}
	}
	plain := newStdio2httpSubject("", "").withName("plain")
	oldServer, newServer := newStdio2httpSubject("", "--era legacy"), newStdio2httpSubject("", "--era modern")
	return setRounds(rounds/2, []*workload{
		group("eras", "Client's and server's era", oldServer.withName("2025-to-2025"), newServer.withName("2025-to-2026"),
			withModernClient(newServer).withName("2026-to-2026"), withModernClient(oldServer).withName("2026-to-2025")),
		group("options", "`--shared`, TLS, OAuth and `Idempotency-Key`", plain, newStdio2httpSubject("--shared", "").withName("shared"),
			newBridgeSubject(deployWithTLS).withName("tls"), newBridgeSubject(deployWithOAuth).withName("oauth"), newBridgeSubject(deployWithIdempotencyKeys).withName("keys")),
		group("many-tools", "`--read-only`, under 2026-07-28", withModernClient(newStdio2httpSubject("--read-only", "")).withName("3-tools"),
			withModernClient(newStdio2httpSubject("--read-only", "--extra-tools 997")).withName("1000-tools")),
		group("merged", "The merged endpoint, 100 tools an entry", plain, newMergedSubject(1).withName("1-entry"), newMergedSubject(10).withName("10-entries")),
		group("remote", "Each frontend over a remote server", newBridgeSubject(deployHTTPToRemote).withName("http-to-remote"),
			newBridgeSubject(deployStdioToRemote).withName("stdio-to-remote"), newBridgeSubject(deployA2AToRemote).withName("a2a-to-remote")),
		group("agent", "Each frontend over an agent", newBridgeSubject(deployHTTPToAgent).withName("http-to-agent"),
			newBridgeSubject(deployStdioToAgent).withName("stdio-to-agent"), newBridgeSubject(deployA2AToAgent).withName("a2a-to-agent")),
	})
}

// listPayloadWorkloads go to the server and back, on 2 connections.
func (s *settings) listPayloadWorkloads() (workloads []*workload) {
	kinds := []struct {
		name string
		make func(size int) string
	}{
		{"plain", newTextGenerator("abcdefghij")},
		{"escaped", newTextGenerator(`\"\\\n\u00e9`)},
		{"non-ASCII", newTextGenerator("é世界🌍")},
		{"deep", formatNestedData},
	}
	for _, kind := range kinds {
		for _, size := range []int{100, 10 << 10, 1 << 20, 32 << 20} {
			label := strings.Replace(humanize.IBytes(uint64(size)), ".0", "", 1)
			workloads = append(workloads, &workload{
				name: kind.name + "-" + strings.ReplaceAll(label, " ", ""), title: kind.name + ", " + label,
				subjects: []subject{newStdio2httpSubject("", "")}, options: s.newCallOptions(2, "echo", ""),
				arguments: func() string { return kind.make(size) },
				formatNote: func(r *result) string {
					return formatNumber(r.median(trial.cpuPerCall)*1e9/float64(size)) + " ns of CPU a byte"
				},
			})
		}
	}
	return setRounds(rounds/4, workloads)
}

// repeatToSize repeats unit to make size bytes, and pads what is left with pad.
func repeatToSize(size int, unit, pad string) string {
	return strings.Repeat(unit, size/len(unit)) + strings.Repeat(pad, size%len(unit))
}

func newTextGenerator(unit string) func(size int) string {
	return func(size int) string { return `{"text":"` + repeatToSize(size, unit, "x") + `"}` }
}

// formatNestedData returns values that nest 50 deep, or as deep as size allows.
func formatNestedData(size int) string {
	const open, leaf, closing = `{"a":[`, "1.10", "]}"
	pairs := min(25, (size-len(leaf+","))/len(open+closing))
	unit := strings.Repeat(open, pairs) + leaf + strings.Repeat(closing, pairs) + ","
	return `{"text":"","data":{"items":[` + repeatToSize(size, unit, "1") + `0]}}`
}

func (s *settings) listLimitWorkloads() []*workload {
	bridge := []subject{newStdio2httpSubject("", "")}
	endurance := s.newSmallCallOptions(load.Legacy, 32)
	endurance.Duration, endurance.Calls = 0, int64(s.scaleSize(2_000_000))

	streams, silence := s.scaleSize(10_000), time.Duration(s.scaleSize(int(6*time.Second)))
	idle := load.Options{
		Tool: "count", Arguments: fmt.Sprintf(`{"n":0,"delay_ms":%d}`, silence.Milliseconds()),
		Sessions: 4, Concurrency: streams, Calls: int64(streams),
	}
	storm := load.Options{
		Tool: "count", Arguments: `{"n":100,"delay_ms":1}`, Sessions: 4, Concurrency: s.scaleSize(1000), Calls: int64(s.scaleSize(10_000)),
		CutRate: 0.055, StormEvery: 2 * time.Second,
	}
	return []*workload{
		{name: "endurance", title: "2,000,000 small calls", subjects: bridge, options: endurance, formatNote: func(r *result) string {
			return humanize.IBytes(r.lastTrial().after.resident) + " resident at the end"
		}},
		{name: "idle", title: "10,000 silent calls at once", subjects: bridge, options: idle, formatNote: func(r *result) string {
			t := r.lastTrial()
			if t.Seconds >= 2*silence.Seconds() {
				return "the streams were never all open at once"
			}
			return humanize.IBytes((t.after.peak-t.before.resident)/uint64(streams)) + " a stream"
		}},
		{name: "storm", title: "1,000 streams at once, with cuts and storms", subjects: bridge, options: storm, formatNote: func(r *result) string {
			return fmt.Sprintf("%s events, %s cuts", humanize.Comma(r.lastTrial().Events), humanize.Comma(r.lastTrial().Cuts.Total()))
		}},
	}
}

func (s *settings) listTimingWorkloads() []*workload {
	const full = eventstore.DefaultMaxSize >> 20
	newWorkload := func(name, title string, bridge subject, probe probe) *workload {
		return &workload{name: name, title: "A bridge " + title, subjects: []subject{bridge}, probe: probe}
	}
	return []*workload{
		newWorkload("session", "with a child for each session", newStdio2httpSubject("", ""), timeSession),
		newWorkload("session-shared", "with `--shared`", newStdio2httpSubject("--shared", ""), timeSession),
		newWorkload("session-merged", "with 10 merged entries", newMergedSubject(10), timeSession),
		newWorkload("list-100", "with 100 tools", newStdio2httpSubject("", "--extra-tools 97"), timeList(100)),
		newWorkload("list-1000", "with 1,000 tools", newStdio2httpSubject("", "--extra-tools 997"), timeList(1000)),
		newWorkload("list-merged-100", "with 1 merged entry of 100 tools", newMergedSubject(1), timeList(100)),
		newWorkload("list-merged-1000", "with 10 merged entries of 100 tools", newMergedSubject(10), timeList(1000)),
		newWorkload("log-small", "with 10 MiB in the log", newStdio2httpSubject("", ""), timeLog(0, s.scaleSize(10))),
		newWorkload("log-full", "with a full log, of "+humanize.IBytes(full<<20), newStdio2httpSubject("", ""), timeLog(s.scaleSize(full/2), s.scaleSize(full*3/4))),
	}
}
