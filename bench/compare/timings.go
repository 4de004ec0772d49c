//go:build linux

package main

import (
	"bytes"
	"cmp"
	"net/http"
	"syscall"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/sse"
)

// timeRepeatedly returns the name of an operation and its median time. After each
// round, reset runs untimed.
func timeRepeatedly(name string, rounds int, operation func(round int), reset func()) []string {
	times := make([]time.Duration, rounds)
	for round := range times {
		startTime := time.Now()
		operation(round)
		times[round] = time.Since(startTime)
		if reset != nil {
			reset()
		}
	}
	return []string{name, formatSeconds(median(times).Seconds())}
}

func timeSession(d *deployment) ([][]string, error) {
	c := &client{deployment: d}
	opening := timeRepeatedly("open a session", 31, func(int) { c.openSession() }, func() { c.do(http.MethodDelete, "", "", "") })
	return [][]string{opening}, c.err
}

func timeList(tools int) probe {
	return func(d *deployment) ([][]string, error) {
		c := &client{deployment: d}
		c.openSession()
		var body []byte
		listing := timeRepeatedly("list the tools", 101, func(int) { body = c.sendRequest(core.MethodListTools, "{}", "") }, func() {
			c.assertCount(body, `"inputSchema"`, tools)
		})
		return [][]string{listing}, c.err
	}
}

// timeLog first writes the mebibytes that the log may drop. It then resumes
// streams that lie evenly spread through the next ones, each once, and restarts
// the bridge on that log.
func timeLog(oldest, kept int) probe {
	const rounds, restarts, hundred, counted = 201, 3, `{"n":100}`, "counted 100"
	return func(d *deployment) ([][]string, error) {
		c := &client{deployment: d}
		c.openSession()
		cursors, filled := make([]string, rounds), -oldest
		for round := range cursors {
			for ; filled < kept*(round+1)/rounds; filled++ {
				c.callTool("large", `{"bytes":1048576}`, "result")
			}
			first, err := sse.NewReader(bytes.NewReader(c.callTool("count", hundred, counted)), core.DefaultMaxMessage).Next()
			cursors[round], c.err = string(first.ID), cmp.Or(c.err, err)
		}
		d.flushFiles()

		p := d.measured[0]
		resume := func(round int) {
			c.assertCount(c.do(http.MethodGet, "", cursors[round], counted), core.MethodProgress, 100)
		}
		restart := func(name string, signal syscall.Signal) []string {
			stop := func() {
				http.DefaultClient.CloseIdleConnections()
				p.stop(signal)
			}
			start := func() { c.err = cmp.Or(c.err, p.start(c.ctx)) }
			stop()
			defer start()
			return timeRepeatedly(name, restarts, func(round int) { start(); resume(round) }, stop)
		}
		timings := [][]string{
			timeRepeatedly("a 64-byte call", rounds, func(int) { c.callTool("echo", `{"text":"`+smallText+`"}`, smallText) }, nil),
			timeRepeatedly("a call with 100 events", rounds, func(int) { c.assertCount(c.callTool("count", hundred, counted), core.MethodProgress, 100) }, nil),
			timeRepeatedly("resume 100 missed events", rounds, resume, nil),
			restart("start after `kill -9`, and resume", syscall.SIGKILL),
			restart("start after a clean stop, and resume", syscall.SIGTERM),
		}
		return timings, c.err
	}
}
