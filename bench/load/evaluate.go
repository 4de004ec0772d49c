package load

import (
	"fmt"
	"strings"
)

// findFailure returns why a run fails, or "".
func (c *Client) findFailure(report *Report) string {
	o, r := &c.options, c.recorder
	switch {
	case o.cutsStreams() && o.Protocol == Legacy && report.Calls > 0 && !r.resumable:
		return errNoIDs.Error()
	case r.broken != nil:
		return r.broken.String()
	case r.abortErr != nil:
		return r.abortErr.Error()
	case report.Calls == 0 && report.Errors > 0:
		return fmt.Sprintf("every call ended in an error, the first in %.200q", r.firstError)
	case report.Calls == 0:
		return "no call ended"
	case r.cutsCauseErrors():
		return fmt.Sprintf("cuts make calls fail: %s ended in an error after a cut, and none without one; the first error is %.200q",
			formatCount(r.cut.errors, "call"), r.firstError)
	}
	// A ramp overloads the endpoint on purpose, so the limits apply to its stages.
	if report.Ramp == nil {
		if exceeded := o.findExceededLimit(report.Calls, report.Failed(), report.Latency); exceeded != "" {
			return exceeded
		}
	} else if atLimit, above := report.Ramp.findLimitStage(); atLimit == nil && above != nil {
		return fmt.Sprintf("no rate was sustained; at %s, %s", formatRate(above.Rate), above.Overload)
	} else if atLimit == nil {
		return "no stage of the ramp was completed"
	}
	if report.Baseline != nil {
		return report.Baseline.findRegression(o.MaxRegression)
	}
	return ""
}

// findExceededLimit describes how calls exceed MaxErrorRate or MaxP99, or returns "".
func (o *Options) findExceededLimit(results, failed int64, latency Distribution) string {
	if errorRate := computeErrorRate(results, failed); errorRate > *o.MaxErrorRate {
		return fmt.Sprintf("%s of %s failed (%s), above --max-error-rate %v",
			formatInteger(failed), formatCount(results+failed, "call"), formatPercent(errorRate), *o.MaxErrorRate)
	}
	if limit := toMilliseconds(o.MaxP99); limit > 0 && latency.P99 > limit {
		return fmt.Sprintf("p99 latency is %s, above --max-p99 %v", Milliseconds(latency.P99), o.MaxP99)
	}
	return ""
}

// summarizePass claims that nothing was lost only if a loss would have been seen.
func (r *Report) summarizePass(detectsLoss bool) string {
	summary := "no fault was found"
	if detectsLoss {
		summary = "nothing was lost"
	}
	if r.Cuts.Total() == 0 {
		summary += ", but no stream was cut"
	} else {
		summary += " in " + formatCount(r.Cuts.Total(), "cut")
	}
	if r.Ramp != nil {
		summary += "; " + formatRate(r.Ramp.Limit) + " was sustained"
	}
	if r.Failed() > 0 {
		summary += "; " + formatCount(r.Failed(), "call") + " ended in an error or went unanswered"
	}
	return summary
}

// detectsLoss reports whether every missing event of a call would be noticed.
func (s *callSpec) detectsLoss(protocol Protocol) bool {
	if protocol == A2A {
		return s.text != nil
	}
	return s.isTestTool || s.steps > 0
}

// describeChecks says what a run has checked, and lists what it could not.
func (c *Client) describeChecks(counts Counts) (checked string, notChecked []string) {
	protocol, spec := c.options.Protocol, &c.spec
	passed := []string{"one result for each call", "no repeated, reordered or foreign event"}
	notChecked = []string{}
	if protocol == A2A {
		passed = []string{"one end for each task", "no foreign event"}
	}
	switch {
	case spec.text != nil:
		passed = append(passed, "the result's text")
	case protocol == A2A:
		notChecked = append(notChecked, "lost or repeated chunks of an artifact (needs --expect)")
	default:
		notChecked = append(notChecked, "the result's content (needs --expect)")
	}
	switch {
	case spec.steps > 0 && protocol == A2A:
		passed = append(passed, "the steps of progress, if statuses number them")
	case spec.steps > 0:
		passed = append(passed, fmt.Sprintf("every step of progress from 1 to %d", spec.steps))
	case protocol != A2A && !spec.isTestTool:
		notChecked = append(notChecked, "lost progress events (needs --steps)")
	}
	if counts.Cuts.Total() == counts.Cuts.Early && protocol != Modern {
		notChecked = append(notChecked, "resumption (no stream was cut after an event)")
	}
	if counts.RanOnce > 0 {
		passed = append(passed, "one run of the tool for "+formatCount(counts.RanOnce, "repeated request"))
	}
	if unchecked := counts.Cuts.Early - counts.RanOnce - counts.Repeated; unchecked > 0 {
		notChecked = append(notChecked, fmt.Sprintf("that the tool ran once for %s (only the test server's count reports its runs)", formatCount(unchecked, "repeated request")))
	}
	return strings.Join(passed, "; "), notChecked
}
