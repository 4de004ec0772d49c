package roots

import (
	"bytes"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// A modern server asks for roots in an input_required result. The client gets
// that result without those requests, and their keys travel in its requestState,
// so the retry is completed on any replica. Forging that state gains a client
// nothing but the operator's roots.

// statePrefix precedes a JSON object with the "keys" and the server's own "state".
const statePrefix = "roots:"

const maxRootsResponses = 100

func hideRootsRequests(response *core.Message) *core.Message {
	required := inputrequest.Parse(response.Result)
	var keys [][]byte
	remaining := slices.DeleteFunc(required.Requests, func(request inputrequest.Request) bool {
		if request.Method == core.MethodListRoots {
			keys = append(keys, jsonrpc.String(request.Key))
		}
		return request.Method == core.MethodListRoots
	})
	if keys == nil {
		return response
	}
	var requests []byte
	if len(remaining) > 0 {
		requests = inputrequest.EncodeRequests(remaining)
	}
	state := jsonrpc.Object(jsonrpc.NewMember("keys", jsonrpc.Array(keys)), jsonrpc.NewMember("state", required.State))
	return new(core.Builder).With(response,
		jsonrpc.NewMember("inputRequests", requests), jsonrpc.NewMember("requestState", jsonrpc.String(statePrefix+string(state))))
}

// replaceInputResponses returns a request with our roots for the requests that
// were hidden, and in place of any that the client sent: a stateless server takes
// those without having asked.
func (s *server) replaceInputResponses(request *core.Message) (*core.Message, error) {
	responses, state := request.InputResponses, request.RequestState
	if !request.Is(core.MethodCallTool) { // an extension's method has neither scanned
		responses, state = nil, nil
		if err := request.Pick(request.Params, jsonrpc.NewField("inputResponses", &responses), jsonrpc.NewField("requestState", &state)); err != nil {
			return nil, err
		}
	}
	var replacements []jsonrpc.Member
	for key, response := range jsonrpc.Members(responses) {
		if hasRoots(response) {
			replacements = append(replacements, jsonrpc.NewMember(string(jsonrpc.Text(key)), s.result))
		}
	}
	if wrapped, ours := bytes.CutPrefix(jsonrpc.Text(state), []byte(statePrefix)); ours {
		if wrapped, err := jsonrpc.Validate(wrapped); err == nil {
			state = jsonrpc.Get(wrapped, "state")
			for key := range jsonrpc.Elements(jsonrpc.Get(wrapped, "keys")) {
				replacements = append(replacements, jsonrpc.NewMember(string(jsonrpc.Text(key)), s.result))
			}
		}
	}
	if len(replacements) > maxRootsResponses {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "inputResponses has %d responses with roots, and the limit is %d", len(replacements), maxRootsResponses)
	}
	if replacements == nil {
		return request, nil
	}
	slices.SortFunc(replacements, func(a, b jsonrpc.Member) int { return strings.Compare(a.Key, b.Key) })
	replacements = slices.CompactFunc(replacements, func(a, b jsonrpc.Member) bool { return a.Key == b.Key })
	return new(core.Builder).With(request,
		jsonrpc.NewMember("inputResponses", jsonrpc.AppendObject(nil, responses, replacements...)), jsonrpc.NewMember("requestState", state)), nil
}

// hasRoots ignores letter case, as some JSON decoders do.
func hasRoots(response []byte) bool {
	for key := range jsonrpc.Members(response) {
		if bytes.EqualFold(jsonrpc.Text(key), []byte("roots")) {
			return true
		}
	}
	return false
}
