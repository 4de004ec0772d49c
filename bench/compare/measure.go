//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/agentbridge/agentbridge/bench/load"
)

// section is one table.
type section struct {
	name, title string
	workloads   []*workload
	// probeColumns names the cells that the workloads' probes return, if they have probes.
	probeColumns []string
}

// workload is the same work for each of its subjects.
type workload struct {
	name, title string
	subjects    []subject
	// options are those of one trial.
	options load.Options
	// rounds is how many trials of each subject count. A quarter as many come
	// first, as a warm-up. Zero stands for one trial, with no warm-up.
	rounds int
	// arguments, if set, makes options.Arguments, which may be large.
	arguments func() string
	// formatNote, if set, describes what a result shows beyond the usual columns.
	formatNote func(*result) string
	// probe, if set, takes the place of the load. It may return rows with an error.
	probe probe
	// server, if set, returns the stdio server to run in place of the test server.
	server func(*deployment) []string

	results []*result
}

// probe measures a deployment by itself, and returns rows of table cells.
type probe func(*deployment) (rows [][]string, err error)

// subject is one program, or one way of running the bridge.
type subject struct {
	name     string
	isBridge bool
	store    string // where it keeps events, if that is known
	deploy   func(*deployment)
}

// run deploys all the subjects, and alternates between them. A peer may give wrong
// responses, which is a finding; the error is for what could not run, and for the
// bridge's faults.
func (w *workload) run(ctx context.Context, binaryCache *binaryCache) error {
	for _, subject := range w.subjects {
		r := &result{subject: subject, deployment: newDeployment(ctx, binaryCache, w.options)}
		w.results = append(w.results, r)
		r.err = w.prepare(r)
		if r.err != nil || w.probe != nil {
			r.deployment.close() // at once, as it may listen beyond loopback or hold much memory
			continue
		}
		defer r.deployment.close()
	}
	if w.probe == nil {
		w.runRounds(ctx)
	}

	var failures []error
	for _, r := range w.results {
		switch {
		case ctx.Err() != nil:
		case r.err != nil:
			failures = append(failures, fmt.Errorf("%s, %s: %w", w.name, r.name, r.err))
		case r.trials != nil:
			log.Printf("%-18s %-16s %9.0f calls/s  %9s of CPU  %s", w.name, r.name, r.median(trial.rate), perCall(r.median(trial.cpuPerCall)), r.describeResponses())
			if r.isBridge && !r.isCorrect() {
				failures = append(failures, fmt.Errorf("%s, %s: %s; first error %q", w.name, r.name, r.firstFailure.Summary, r.firstFailure.FirstError))
			}
		}
	}
	return errors.Join(failures...)
}

// prepare deploys a subject, and then opens its sessions or runs the probe.
func (w *workload) prepare(r *result) (err error) {
	if w.arguments != nil {
		r.deployment.options.Arguments = w.arguments()
	}
	if w.server != nil {
		r.deployment.server = w.server(r.deployment)
	}
	r.deploy(r.deployment)
	if r.deployment.err != nil {
		return r.deployment.err
	}
	if w.probe != nil {
		r.probeRows, err = w.probe(r.deployment)
		log.Printf("%-18s %-16s %v", w.name, r.name, r.probeRows)
		return err
	}
	return r.deployment.openClient()
}

// runRounds keeps the measurements that a ratio compares close together, since
// a machine's speed drifts. Every other round runs backwards, so that a steady
// drift favours no one. A subject that was wrong stops after its first trial
// that counts.
func (w *workload) runRounds(ctx context.Context) {
	order := slices.Clone(w.results)
	warmUps := (w.rounds + 3) / 4
	for round := -warmUps; round < max(w.rounds, 1) && ctx.Err() == nil; round++ {
		for _, r := range order {
			if r.err != nil || r.firstFailure != nil && r.trials != nil {
				continue
			}
			t := r.deployment.runTrial()
			r.err = r.deployment.err
			if r.firstFailure == nil && (!t.Passed || t.Failed() > 0) {
				r.firstFailure = t.Report
			}
			if round >= 0 {
				r.trials = append(r.trials, t)
			}
		}
		slices.Reverse(order)
	}
}

// openClient opens the sessions, and waits for a program that listens before it is ready.
func (d *deployment) openClient() (err error) {
	const attempts, pause = 50, 100 * time.Millisecond
	for range attempts {
		d.client, err = load.Open(d.ctx, d.options)
		if err == nil || d.ctx.Err() != nil {
			break
		}
		time.Sleep(pause)
	}
	d.lastUsage = d.readUsage(d.role, d.measured...)
	return err
}

// runTrial charges the subject with all the CPU that it has used since its last
// trial, so no work escapes by being put off.
func (d *deployment) runTrial() trial {
	t := trial{before: d.lastUsage}
	redis := d.readUsage("", d.redis)
	t.Report = d.client.Run(d.ctx)
	t.after, t.redisCPU = d.readUsage(d.role, d.measured...), d.readUsage("", d.redis).cpuSince(redis)
	d.lastUsage = t.after
	d.flushFiles()
	return t
}
