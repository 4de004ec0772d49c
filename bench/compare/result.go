//go:build linux

package main

import (
	"slices"
	"time"

	"github.com/agentbridge/agentbridge/bench/load"
)

// result is one subject's measurement on one workload.
type result struct {
	subject
	deployment *deployment
	err        error // why there is no measurement

	trials       []trial
	firstFailure *load.Report // of the first trial with a wrong response, warm-up included
	probeRows    [][]string
}

// trial is one short run of the load.
type trial struct {
	*load.Report
	before, after usage
	redisCPU      time.Duration
}

// The figures of a trial. Times are in seconds.
func (t trial) rate() float64         { return t.CallsPerSecond }
func (t trial) p99() float64          { return t.Latency.P99 / 1000 }
func (t trial) cpuPerCall() float64   { return t.perCall(t.after.cpuSince(t.before)) }
func (t trial) redisPerCall() float64 { return t.perCall(t.redisCPU) }

func (t trial) perCall(total time.Duration) float64 {
	return total.Seconds() / float64(max(t.Calls, 1))
}

// isCorrect reports whether every call ended in the right result.
func (r *result) isCorrect() bool { return r.err == nil && r.trials != nil && r.firstFailure == nil }

func (r *result) lastTrial() trial { return r.trials[len(r.trials)-1] }

func (r *result) median(figure func(trial) float64) float64 {
	var values []float64
	for _, t := range r.trials {
		values = append(values, figure(t))
	}
	return median(values)
}

// ratios returns a figure of r over that of other in each round. Both must be correct.
func (r *result) ratios(other *result, figure func(trial) float64) (ratios []float64) {
	for i, t := range r.trials {
		ratios = append(ratios, figure(t)/figure(other.trials[i]))
	}
	return ratios
}

func median[N float64 | time.Duration](values []N) N {
	values = slices.Sorted(slices.Values(values))
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (w *workload) hasPeers() bool {
	return slices.ContainsFunc(w.results, func(r *result) bool { return !r.isBridge })
}

// findComparison returns what one of our results is compared with, or nil: the correct
// peer that comes closest or, in a workload without peers, the first subject.
func (w *workload) findComparison(r *result) (comparison *result) {
	if !r.isBridge || !r.isCorrect() {
		return nil
	}
	if first := w.results[0]; !w.hasPeers() && first != r && first.isCorrect() {
		return first
	}
	for _, peer := range w.results {
		if !peer.isBridge && peer.isCorrect() && (comparison == nil || median(r.ratios(peer, trial.rate)) < median(r.ratios(comparison, trial.rate))) {
			comparison = peer
		}
	}
	return comparison
}
