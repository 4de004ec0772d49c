package load

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// checker follows the events of one call at a time, and counts what is wrong.
type checker struct {
	steps           int
	tag, text, data template

	id            []byte // the call's id, progress token and tag
	counts        Counts
	fault         string // the first thing that was wrong
	failure       string // the error that the call ended in
	ended         bool
	eventIDHashes map[uint64]struct{} // hashes of the events' ids
	seen          []bool              // by step
	highest       float64             // progress so far
	hasProgress   bool                // highest is valid
}

func newChecker(p *callSpec) *checker {
	own := func(text []byte) template { return newTemplate(bytes.Clone(text)) }
	return &checker{
		steps: p.steps, tag: own(p.tag), text: own(p.text), data: own(p.data),
		eventIDHashes: map[uint64]struct{}{}, seen: make([]bool, p.steps),
	}
}

func (c *checker) reset(number int64) {
	c.id = appendCallID(c.id[:0], number)
	c.counts, c.fault, c.failure = Counts{}, "", ""
	c.ended, c.highest, c.hasProgress = false, 0, false
	c.tag.render(c.id)
	clear(c.eventIDHashes)
	clear(c.seen)
}

// addFault adds one to a counter of faults.
func (c *checker) addFault(counter *int64, format string, args ...any) {
	*counter++
	if c.fault == "" {
		c.fault = fmt.Sprintf(format, args...)
	}
}

var hashSeed = maphash.MakeSeed()

// isNewEvent reports whether no earlier event of the call had this id.
func (c *checker) isNewEvent(id []byte) bool {
	if len(id) == 0 {
		return true
	}
	before := len(c.eventIDHashes)
	c.eventIDHashes[maphash.Bytes(hashSeed, id)] = struct{}{}
	if len(c.eventIDHashes) == before {
		c.addFault(&c.counts.Duplicated, "the event with id %.100q came twice", id)
	}
	return len(c.eventIDHashes) > before
}

// isOwnID reports whether an id or a token names this call.
func (c *checker) isOwnID(what string, id []byte) bool {
	ours := bytes.Equal(id, c.id)
	if !ours {
		c.addFault(&c.counts.Foreign, "an event came with the %s %.100q of another call", what, id)
	}
	return ours
}

// receiveProgress takes the params of a progress notification. It returns the
// value within them, or nil if something else about them is wrong.
func (c *checker) receiveProgress(params []byte) []byte {
	var progress, tag []byte
	_ = jsonrpc.Pick(params, field("progress", &progress), field("message", &tag))
	switch value, err := strconv.ParseFloat(string(progress), 64); {
	case tag != nil && !matchesJSON(tag, c.tag.text):
		c.addFault(&c.counts.Foreign, "progress came with the tag %.100q of another call", jsonrpc.Text(tag))
	case err != nil:
		c.addFault(&c.counts.Altered, "progress %.100q is not a number", progress)
	default:
		c.checkProgress(value)
		return progress
	}
	return nil
}

// checkProgress takes a progress value, which MCP requires to rise.
func (c *checker) checkProgress(value float64) {
	step := int(value)
	isStep := float64(step) == value && 1 <= step && step <= c.steps
	switch {
	case c.steps > 0 && !isStep:
		c.addFault(&c.counts.Altered, "progress %v is not a step from 1 to %d", value, c.steps)
	case isStep && c.seen[step-1], c.hasProgress && value == c.highest:
		c.addFault(&c.counts.Duplicated, "progress %v came twice", value)
	case c.ended:
		c.addFault(&c.counts.Reordered, "progress %v came after the result", value)
	case c.hasProgress && value < c.highest:
		c.addFault(&c.counts.Reordered, "progress %v came after %v", value, c.highest)
	default:
		c.highest, c.hasProgress = value, true
	}
	if isStep {
		c.seen[step-1] = true
	}
}

// skipSteps passes over the steps from the highest so far up to last.
func (c *checker) skipSteps(last int) {
	for i := max(int(c.highest), 0); i < min(last, c.steps); i++ {
		c.seen[i] = true
	}
}

// markEnded takes the call's result or error, and reports whether it is the first.
func (c *checker) markEnded() bool {
	if c.ended {
		c.addFault(&c.counts.Duplicated, "a second result came")
		return false
	}
	c.ended = true
	return true
}

// recordResult takes a result's text and structured content, as JSON.
func (c *checker) recordResult(text, data []byte) {
	if !c.markEnded() {
		return
	}
	c.counts.Calls++
	if want := c.text.render(c.id); !matchesJSON(text, want) {
		c.addFault(&c.counts.Altered, "the result's text is %.100s (%d bytes of JSON), not %.100s (%d)", text, len(text), want, len(want))
	} else if want := c.data.render(c.id); !matchesJSON(data, want) {
		c.addFault(&c.counts.Altered, "the result's structured content is %.100q, not %.100q", data, want)
	}
}

// recordError takes the error that a call ended in. That is an end, not a loss.
func (c *checker) recordError(reason string) {
	if c.markEnded() {
		c.counts.Errors++
		c.failure = reason
	}
}

// recordLoss records that the call's result will not arrive.
func (c *checker) recordLoss(cause error) {
	c.ended = true
	c.addFault(&c.counts.Lost, "no result came: %v", cause)
}

// countGaps counts the steps that never came. For a call that did not
// succeed, only those before the last received step are required.
func (c *checker) countGaps() {
	required := c.seen
	if c.counts.Calls == 0 {
		required = required[:min(max(int(c.highest), 0), len(required))]
	}
	if first := slices.Index(required, false); first >= 0 {
		for _, seen := range required[first:] {
			if !seen {
				c.addFault(&c.counts.Lost, "progress %d of %d never came", first+1, c.steps)
			}
		}
	}
}
