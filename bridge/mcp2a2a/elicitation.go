package mcp2a2a

import (
	"bytes"
	"context"
	"fmt"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/bridge/internal/toolselect"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// inputState is the state of a call whose server has requested input. A task has one
// open request at a time, so they go to the user in sequence, and back to the server together.
type inputState struct {
	open          []inputrequest.Request // elicitations without a response
	responses     []byte                 // inputResponses so far
	a2aRequest    []byte
	abandonState  []byte          // see [inputrequest.MetaAbandon]; nil once the server has had the retry
	closed        context.Context // see [core.Annotations.InputClosed]
	roundCount    int
	responseCount int // over all rounds
	// needsTasks says that the server requires the tasks extension, and
	// serverTaskID is the id that it then returned.
	needsTasks   bool
	serverTaskID []byte
}

// maxInputRounds bounds how often one call may return input_required.
const maxInputRounds = 100

func (s *inputState) hasOpenRequest() bool { return len(s.open) > 0 }

// applyInputRequired returns the state after an input_required result, or after that
// status of the server's own task. It has no pendingStatus if there is no new request.
func (c callState) applyInputRequired(result []byte) callState {
	parsed, s := inputrequest.Parse(bytes.Clone(result)), &c.input
	s.open, s.a2aRequest, s.abandonState = nil, parsed.State, parsed.AbandonState
	if s.serverTaskID == nil {
		s.responses = nil
	}
	for _, request := range parsed.Requests {
		if request.Method != core.MethodElicit || !jsonrpc.IsObject(request.Params) {
			return c.withStatus(a2a.Failed, "The tool asked for %.100s, which A2A cannot pass on.", request.Method)
		}
		if jsonrpc.Get(s.responses, request.Key) == nil { // a task may still list a request that has its response
			s.open = append(s.open, request)
		}
	}
	if s.hasOpenRequest() || s.serverTaskID == nil {
		s.roundCount++
	}
	if s.roundCount > maxInputRounds {
		return c.withStatus(a2a.Failed, "The tool asked for more input over %d times.", maxInputRounds)
	}
	c.pendingStatus = c.buildRequestStatus()
	return c
}

// addInputResponse returns the state after a reply to the first open request. result,
// if not nil, is the elicitation's exact result, which another bridge sends.
func (c callState) addInputResponse(in toolselect.Input, result []byte, isStructured bool) callState {
	s := &c.input
	if result == nil {
		var err error
		result, err = buildElicitationResult(s.open[0].Params, in)
		if err != nil {
			return c.repeatRequest(err, isStructured)
		}
	}
	s.responses = jsonrpc.AppendObject(nil, s.responses, jsonrpc.NewMember(s.open[0].Key, result))
	s.open = s.open[1:]
	s.responseCount++
	c.pendingStatus = c.buildRequestStatus()
	return c
}

// buildElicitationResult returns the result that a reply means.
func buildElicitationResult(params []byte, in toolselect.Input) ([]byte, error) {
	newResult := func(action string, content []byte) []byte {
		return jsonrpc.Object(jsonrpc.NewMember("action", jsonrpc.String(action)), jsonrpc.NewMember("content", content))
	}
	form := toolselect.ParseSchema(jsonrpc.Get(params, "requestedSchema"))
	switch reply := in.Confirmation(); {
	case reply == toolselect.Cancel:
		return newResult("cancel", nil), nil
	case reply == toolselect.Decline, reply == toolselect.No && !form.HasFields():
		return newResult("decline", nil), nil
	case string(jsonrpc.Text(jsonrpc.Get(params, "mode"))) == "url":
		return newResult("accept", nil), nil // the server checks whether the user has signed in
	}
	content, err := form.ParseForm(in)
	if err != nil {
		return nil, fmt.Errorf("%w; send decline, or for example %s", err, form.Example())
	}
	return newResult("accept", content), nil
}
