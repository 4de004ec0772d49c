package load

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Ramp is the outcome of a search for the highest rate that an endpoint sustains.
type Ramp struct {
	Limit  float64 `json:"limit"` // in calls a second; 0 if no stage was sustained
	Stages []Stage `json:"stages"`
}

// Stage is a period of load at one rate.
type Stage struct {
	Rate    float64      `json:"rate"`
	Calls   int64        `json:"calls"`
	Failed  int64        `json:"failed"`
	Latency Distribution `json:"latency_ms"`
	// Overload says why the rate was not sustained, or is empty.
	Overload string `json:"overload,omitempty"`
}

const (
	// minStartedFraction of the calls that are due in a stage must start within it.
	minStartedFraction = 0.95
	// rampPrecision is the gap between the highest sustained rate and the lowest
	// other one, as a fraction of the latter, at which the search ends.
	rampPrecision = 0.1
)

func (c *Client) runRamp(ctx context.Context) *Ramp {
	return searchLimit(c.options.Rate, c.options.Duration, func(rate float64) (Stage, bool) {
		before := c.recorder.counts
		c.recorder.stageLatency = newHistogram()
		c.generateLoad(ctx, rate)
		after := c.recorder.counts
		stage := Stage{Rate: rate, Calls: after.Calls - before.Calls, Failed: after.Failed() - before.Failed(), Latency: newDistribution(c.recorder.stageLatency)}
		stage.Overload = c.options.findOverload(stage)
		return stage, ctx.Err() == nil && after.Faults() == 0 && c.recorder.abortErr == nil && !c.recorder.stoppedEarly.Load()
	})
}

// searchLimit doubles the rate until a stage is not sustained, and then bisects.
// It ends early at a stage that runStage reports as not valid.
func searchLimit(rate float64, stageDuration time.Duration, runStage func(rate float64) (stage Stage, valid bool)) *Ramp {
	ramp, lowestOverload := &Ramp{Stages: []Stage{}}, math.Inf(1)
	for {
		stage, valid := runStage(rate)
		if !valid {
			return ramp
		}
		ramp.Stages = append(ramp.Stages, stage)
		if stage.Overload == "" {
			ramp.Limit = rate
		} else {
			lowestOverload = rate
		}
		rate = min(2*rate, (ramp.Limit+lowestOverload)/2)
		if ramp.Limit >= (1-rampPrecision)*lowestOverload || ramp.Limit == 0 && rate*stageDuration.Seconds() < 1 {
			return ramp
		}
	}
}

// findOverload returns why a stage was not sustained, or "".
func (o *Options) findOverload(stage Stage) string {
	if exceeded := o.findExceededLimit(stage.Calls, stage.Failed, stage.Latency); exceeded != "" {
		return exceeded
	}
	started := float64(stage.Calls+stage.Failed) / (stage.Rate * o.Duration.Seconds())
	if started < minStartedFraction {
		return fmt.Sprintf("only %s of the calls that were due could start", formatPercent(started))
	}
	return ""
}

// findLimitStage returns the stage at the limit, and the lowest one above it. Either may be nil.
func (r *Ramp) findLimitStage() (atLimit, above *Stage) {
	for i, stage := range r.Stages {
		if stage.Overload == "" {
			atLimit = &r.Stages[i]
		} else {
			above = &r.Stages[i]
		}
	}
	return atLimit, above
}
