package load

import (
	"cmp"
	"crypto/rand"
	"strconv"
	"strings"

	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/internal/testserver"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// callSpec is what each call sends, and what is known of its response. The values are
// JSON that may hold [Placeholder], or nil where nothing is known.
type callSpec struct {
	arguments    []byte
	headerParams mcpheader.Params // the arguments that 2026-07-28 repeats in headers
	steps        int              // progress runs from 1 to this
	tag          []byte           // the message of each progress event
	text         []byte           // of the result
	data         []byte           // the result's structured content
	isTestTool   bool             // all that the tool sends is known
	runKey       []byte           // under which the tool counts its runs

	tenant    []byte // of the agent's interface
	canStream bool   // the agent's card does not rule out streaming
}

// newCallSpec knows the tools of the test server by their description.
func newCallSpec(o *Options, description string) callSpec {
	spec := callSpec{arguments: []byte(o.Arguments), isTestTool: true}
	switch {
	case strings.Contains(description, testserver.EchoDescription):
		spec.text, spec.data = jsonrpc.Get(spec.arguments, "text"), jsonrpc.Get(spec.arguments, "data")
	case strings.Contains(description, testserver.LargeDescription):
		size := parseWholeNumber(jsonrpc.Get(spec.arguments, "bytes"))
		spec.text = jsonrpc.String(strings.Repeat(testserver.Pattern, size/len(testserver.Pattern)+1)[:size])
	case strings.Contains(description, testserver.CountDescription):
		spec.tag = jsonrpc.Get(spec.arguments, "tag")
		if spec.tag == nil {
			spec.tag = jsonrpc.String(Placeholder)
			spec.arguments = jsonrpc.AppendObject(nil, spec.arguments, jsonrpc.Member{Key: "tag", Value: spec.tag})
		}
		spec.steps = parseWholeNumber(jsonrpc.Get(spec.arguments, "n"))
		spec.text = jsonrpc.String(testserver.AppendCounted(nil, spec.steps, jsonrpc.Text(spec.tag)))
		if o.EarlyCutRate > 0 {
			// The random part keeps the keys of earlier runs against the same server apart.
			spec.runKey = jsonrpc.String(rand.Text() + Placeholder)
			spec.arguments = jsonrpc.AppendObject(nil, spec.arguments, jsonrpc.NewMember("run_key", spec.runKey))
		}
	default:
		spec.isTestTool = false
	}
	if o.Expect != "" {
		spec.text = jsonrpc.String(o.Expect)
	}
	if o.Protocol == A2A {
		spec.data = nil // a task has no single field for it
	}
	spec.steps = cmp.Or(o.Steps, spec.steps)
	return spec
}

// parseWholeNumber returns 0 for a value that the test server rejects.
func parseWholeNumber(value []byte) int {
	n, _ := strconv.ParseFloat(string(value), 64)
	if n < 0 || n > maxMessage {
		return 0
	}
	return int(n)
}
