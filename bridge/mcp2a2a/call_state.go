package mcp2a2a

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/agentbridge/agentbridge/bridge/internal/toolselect"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// callState is what a task knows of its tool call. A message turns one callState
// into the next, and has no other effect.
type callState struct {
	selection toolselect.Selection
	input     inputState
	// needsSignIn marks a call that the server rejected until the user has signed in.
	needsSignIn bool
	// pendingStatus, unless its state is Unknown, is the status to take instead of calling.
	pendingStatus a2a.Status
}

func (c callState) withStatus(state a2a.State, format string, args ...any) callState {
	c.pendingStatus = newStatus(state, format, args...)
	return c
}

func newStatus(state a2a.State, format string, args ...any) a2a.Status {
	return a2a.Status{State: state, Message: a2a.Message{Parts: []a2a.Part{a2a.NewTextPart(fmt.Sprintf(format, args...))}}}
}

// applyMessage returns the state that follows a user's message. An error comes from selector.Tools.
func (c callState) applyMessage(ctx context.Context, selector toolselect.Selector, m *a2a.Message) (callState, error) {
	in, isStructured, err := c.parseInput(m)
	switch {
	case err != nil:
		return c.repeatRequest(err, false), nil
	case c.input.hasOpenRequest():
		return c.addInputResponse(in, m.ElicitationResult(), isStructured), nil
	case c.needsSignIn:
		action := string(jsonrpc.Text(jsonrpc.Get(m.ElicitationResult(), "action")))
		if in.Confirmation().IsNegative() || action == "decline" || action == "cancel" {
			return c.withStatus(a2a.Canceled, "%s was not called.", c.selection.Tool.Name), nil
		}
		return callState{selection: c.selection, input: inputState{responseCount: c.input.responseCount}}, nil
	}
	selection, err := selector.Next(ctx, c.selection, in)
	next := callState{selection: selection}
	next.pendingStatus = next.buildRequestStatus()
	if isStructured && selection.Err != nil {
		next.pendingStatus.Message.Parts = append(next.pendingStatus.Message.Parts, newValidationErrorPart(selection.Err))
	}
	return next, err
}

// parseInput returns what a message says. A part that is tagged as Structured Input
// is all that it says; it is an error if that responds to another request.
func (c callState) parseInput(m *a2a.Message) (in toolselect.Input, isStructured bool, err error) {
	value, requestID, count := m.FindInputPart(a2a.StructuredInputPart)
	switch {
	case count == 0 || c.pendingStatus.State == a2a.Unknown:
		return toolselect.ParseInput(m.Parts), false, nil
	case count > 1:
		return in, true, errors.New("the message has more than one structured input part")
	case requestID != nil && !isSameString(requestID, c.formatRequestID()):
		return in, true, fmt.Errorf("the structured input is for the request %.100s, which is not open", requestID)
	}
	return toolselect.ParseInput([]a2a.Part{{Kind: a2a.DataPart, Value: value}}), true, nil
}

// formatRequestID returns the Structured Input id of the open request, or nil if it has no schema.
func (c callState) formatRequestID() []byte {
	switch {
	case c.input.hasOpenRequest():
		return jsonrpc.String("elicitation-" + strconv.Itoa(c.input.responseCount+1))
	case c.selection.State == toolselect.NeedsArguments:
		return jsonrpc.String("arguments-" + c.selection.Tool.Name)
	}
	return nil
}

// buildRequestStatus returns the status with which c waits or ends, or the zero
// status if the tool is to be called.
func (c callState) buildRequestStatus() (status a2a.Status) {
	var schema []byte
	switch s := &c.selection; {
	case c.input.hasOpenRequest():
		status = a2a.NewElicitationStatus(c.input.open[0].Params)
		if parts := status.Message.Parts; len(parts) > 1 {
			schema, status.Message.Parts = parts[1].Value, parts[:1]
		}
	case s.State == toolselect.Ready:
	case s.State == toolselect.Rejected:
		status = newStatus(a2a.Rejected, "%s", s.Prompt)
	case s.State == toolselect.Canceled:
		status = newStatus(a2a.Canceled, "%s", s.Prompt)
	default:
		status = newStatus(a2a.InputRequired, "%s", s.Prompt)
		if s.State == toolselect.NeedsArguments {
			schema = s.Tool.Input.Raw
		}
	}
	if schema != nil {
		status.Message.Parts = append(status.Message.Parts, a2a.NewInputPart(a2a.InputSchemaPart, c.formatRequestID(), schema))
		status.Message.Extensions = a2a.StructuredInputExtensions
	}
	return status
}

// repeatRequest returns c with its request for input again, and why the reply was not accepted.
func (c callState) repeatRequest(cause error, isValidationError bool) callState {
	if c.needsSignIn {
		return c
	}
	c.pendingStatus = c.buildRequestStatus()
	m := &c.pendingStatus.Message
	m.Parts = append(m.Parts, a2a.NewTextPart(fmt.Sprintf("That reply was not accepted: %v.", cause)))
	if isValidationError {
		m.Parts = append(m.Parts, newValidationErrorPart(cause))
	}
	return c
}

// newValidationErrorPart returns err in JSON Schema's Basic output format.
func newValidationErrorPart(err error) a2a.Part {
	output := fmt.Appendf(nil, `{"valid":false,"errors":[{"keywordLocation":"","instanceLocation":"","error":%s}]}`, jsonrpc.String(err.Error()))
	return a2a.NewInputPart(a2a.ValidationErrorPart, nil, output)
}
