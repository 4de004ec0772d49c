// Package inputrequest parses and builds the input_required result of MCP
// 2026-07-28, and the retry that responds to one.
package inputrequest

import (
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// MetaAbandon is the key, in an input_required result's _meta, of the requestState
// of a retry that only tells the server that no response will come. MCP has no
// way to say so, and a dismissed elicitation would let the tool go on.
const MetaAbandon = "agentbridge/abandon"

// Request is one input request: an elicitation, a sampling or a roots request.
type Request struct {
	Key    string // names it in the result, and its response in the retry
	Method string
	Params []byte // raw JSON, or nil
}

// Result is an input_required result. The states are raw JSON, or nil.
type Result struct {
	Requests     []Request // empty if the server only asks to be called again
	State        []byte
	AbandonState []byte // see [MetaAbandon]
}

// Parse reads the result member of a response. The returned value refers to its bytes.
func Parse(result []byte) Result {
	parsed := Result{State: jsonrpc.Get(result, "requestState")}
	if state := jsonrpc.Get(result, "_meta", MetaAbandon); jsonrpc.IsString(state) {
		parsed.AbandonState = state
	}
	for key, request := range jsonrpc.Members(jsonrpc.Get(result, "inputRequests")) {
		parsed.Requests = append(parsed.Requests, Request{
			Key:    string(jsonrpc.Text(key)),
			Method: string(jsonrpc.Text(jsonrpc.Get(request, "method"))),
			Params: jsonrpc.Get(request, "params"),
		})
	}
	return parsed
}

// Encode returns r as the result member of a response.
func (r Result) Encode() []byte {
	var meta []byte
	if r.AbandonState != nil {
		meta = jsonrpc.Object(jsonrpc.NewMember(MetaAbandon, r.AbandonState))
	}
	return jsonrpc.Object(
		jsonrpc.NewMember("resultType", []byte(core.ResultInputRequired)),
		jsonrpc.NewMember("inputRequests", EncodeRequests(r.Requests)),
		jsonrpc.NewMember("requestState", r.State),
		jsonrpc.NewMember("_meta", meta))
}

// EncodeRequests returns the inputRequests object of a result or a task.
func EncodeRequests(requests []Request) []byte {
	members := make([]jsonrpc.Member, len(requests))
	for i, r := range requests {
		members[i] = jsonrpc.NewMember(r.Key, jsonrpc.Object(jsonrpc.NewMember("method", jsonrpc.String(r.Method)), jsonrpc.NewMember("params", r.Params)))
	}
	return jsonrpc.Object(members...)
}

// BuildRetry returns the original request with r's state and the given
// responses, which are under the keys of r.Requests.
func (r Result) BuildRetry(original *core.Message, responses []jsonrpc.Member) *core.Message {
	var object []byte
	if len(responses) > 0 {
		object = jsonrpc.Object(responses...)
	}
	return new(core.Builder).With(original, jsonrpc.NewMember("requestState", r.State), jsonrpc.NewMember("inputResponses", object))
}

// Abandon tells the server that the original request will not be retried, if r
// offers a way to. It does not wait for the outcome.
func (r Result) Abandon(conn core.Conn, original *core.Message) {
	if r.AbandonState != nil {
		core.DoAsync(conn, Result{State: r.AbandonState}.BuildRetry(original, nil))
	}
}
