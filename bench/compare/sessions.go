//go:build linux

package main

import (
	"cmp"
	"errors"
	"log"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// realServer is a stdio server whose start takes as long, and as much memory, as users' do.
type realServer struct {
	name, title     string
	command         func(*deployment) []string
	tool, arguments string // the result has sessionCallText
}

const sessionCallText = "first-result"

var realServers = []realServer{
	{"node", "Node", func(d *deployment) []string { return []string{"node", d.install(everythingPackage)} },
		"echo", `{"message":"` + sessionCallText + `"}`},
	{"python", "Python", func(*deployment) []string { return []string{"python3", "e2e/peers/fixture.py"} },
		"count", `{"text":"` + sessionCallText + `"}`},
}

// sessionLoad is sessions that open one after another, and are never deleted.
type sessionLoad struct {
	count    int
	interval time.Duration // from one session's start to the next, or 0 for no pause
	// request is each session's only request after the handshake.
	request func(*client)
}

var sessionColumns = []string{"Sessions", "First result, p50", "Slowest", "Refused", "Failed", "Processes after one session", "Most processes", "Most memory", "Note"}

func (s *settings) listSessionWorkloads(peers []subject) (workloads []*workload) {
	bridge, sharingPeers := newStdio2httpSubject("", ""), append(slices.Clip(peers), sharedSupergateway)
	for _, server := range realServers {
		add := func(name, title string, l sessionLoad, moreSubjects ...subject) {
			l.count = max(s.scaleSize(l.count), 2)
			workloads = append(workloads, &workload{
				name: server.name + "-" + name, title: server.title + ": " + title,
				subjects: slices.Concat([]subject{bridge}, moreSubjects, sharingPeers), server: server.command, probe: l.measure,
			})
		}
		callTool := func(c *client) { c.callTool(server.tool, server.arguments, sessionCallText) }
		listTools := func(c *client) { c.sendRequest(core.MethodListTools, "{}", `"`+server.tool+`"`) }
		add("paced", "one call each, every 1.5 s", sessionLoad{20, 1500 * time.Millisecond, callTool}, supergateway)
		add("burst", "one call each, in a row", sessionLoad{100, 0, callTool},
			newStdio2httpSubject("--max-child-memory 512MiB", "").withName("bridge-512MiB"), supergateway)
		// A peer with a process for each session would run out of memory here.
		add("listing", "only `tools/list`, in a row", sessionLoad{1000, 0, listTools})
	}
	return workloads
}

// measure times each session from its initialize to its result, and samples the
// subject's processes after each.
func (l sessionLoad) measure(d *deployment) ([][]string, error) {
	const startupTime = 3 * time.Second // for the processes that a subject starts by itself
	var (
		times                                         []time.Duration
		rejectedCount, failedCount, firstCount, count int
		maxProcesses                                  int
		maxMemory                                     uint64
		note                                          string
	)
	for next := time.Now().Add(startupTime); count < l.count && note == ""; count++ {
		if err := wait.Sleep(d.ctx, time.Until(next)); err != nil {
			return nil, err
		}
		c, startTime := &client{deployment: d}, time.Now()
		next = startTime.Add(l.interval)
		c.openSession()
		l.request(c)
		switch {
		case c.rejected:
			rejectedCount++
		case d.err != nil:
			failedCount++
			log.Println(d.err)
		default:
			times = append(times, time.Since(startTime))
		}
		d.err = nil

		now := d.readUsage("", d.measured...)
		firstCount, maxProcesses, maxMemory = cmp.Or(firstCount, len(now.cpu)), max(maxProcesses, len(now.cpu)), max(maxMemory, now.resident)
		if isMemoryLow() {
			note = "stopped: the machine's memory ran low"
		}
	}
	if len(times) == 0 {
		return nil, errors.New("no session got a result")
	}
	return [][]string{{
		humanize.Comma(int64(count)), formatSeconds(median(times).Seconds()), formatSeconds(slices.Max(times).Seconds()),
		strconv.Itoa(rejectedCount), strconv.Itoa(failedCount), strconv.Itoa(firstCount), strconv.Itoa(maxProcesses), humanize.IBytes(maxMemory), note,
	}}, nil
}

// isMemoryLow reports whether less than a fifth of the machine's memory is
// available. A subject with a process for each session would take all of it.
func isMemoryLow() bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return true
	}
	info, err := proc.Meminfo()
	return err != nil || *info.MemAvailable < *info.MemTotal/5
}
