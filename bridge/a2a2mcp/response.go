package a2a2mcp

import (
	"errors"
	"fmt"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/a2aclient"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// buildResponse returns the result or the JSON-RPC error of a call whose work
// ended with err.
func (t *toolCall) buildResponse(err error) ([]byte, error) {
	if err == nil {
		return t.buildTaskResponse()
	}
	if pending, ok := errors.AsType[stillDetachedError](err); ok {
		return t.buildDetachedResult(pending.call), nil
	}
	if _, isRPCError := errors.AsType[*jsonrpc.Error](err); isRPCError || errors.Is(err, core.ErrCancelled) || errors.Is(err, core.ErrClosed) {
		return nil, err
	}
	return t.buildErrorResult(err), nil
}

// buildTaskResponse returns the response for a task that is terminal or interrupted.
func (t *toolCall) buildTaskResponse() ([]byte, error) {
	task := &t.tracker.Task
	status := &task.Status
	if status.State.Interrupted() {
		return t.requestInput(), nil
	}
	failed := status.State != a2a.Completed
	if t.native {
		if result, ok := task.AppendToolResult(nil); ok {
			if failed {
				result = t.tracker.CredentialRedactor().JSON(result)
			}
			return append([]byte(`{"resultType":"complete",`), result[1:]...), nil
		}
		if err := task.ToolError(); err != nil {
			redactor := t.tracker.CredentialRedactor()
			err.Message, err.Data = redactor.String(err.Message), redactor.JSON(err.Data)
			return nil, err
		}
	}
	var r resultBuilder
	if failed {
		redactor := t.tracker.ErrorRedactor()
		for i, part := range status.Message.Parts {
			if part.Kind == a2a.TextPart || part.Kind == a2a.DataPart {
				status.Message.Parts[i].Value = redactor.JSON(part.Value)
			}
		}
		r.addMessage(status.Message.Parts, nil)
		if r.isEmpty() {
			r.addText(fmt.Sprintf("The task of agent %s ended as %s, with no reason given.", t.agent, status.State))
		}
		r.addArtifacts(task.Artifacts)
	} else {
		r.addArtifacts(task.Artifacts)
		r.addMessage(status.Message.Parts, task.Artifacts)
		if r.isEmpty() || t.tracker.EndedWithMessage {
			r.addMessage(findLastAgentParts(task), task.Artifacts)
		}
	}
	t.addIgnoredMessageNotice(&r)
	if task.ContextID != nil && !t.native {
		r.addHandle(t, "To go on with this conversation, pass context: ", t.buildHandle(contextHandle))
	}
	return t.finishResult(&r, failed), nil
}

// buildErrorResult returns the result for a call that could not be completed. It
// is no JSON-RPC error, so that the model sees it and can act on it.
func (t *toolCall) buildErrorResult(err error) []byte {
	var r resultBuilder
	if _, isArgumentError := errors.AsType[argumentError](err); isArgumentError || t.agent == nil || errors.Is(err, errDeclined) {
		r.addText(err.Error())
		return r.finishResult(true)
	}
	t.server.options.Logger.Warn("a call failed", "agent", t.agent.String(), "tool", t.name, "error", err)
	r.addText(fmt.Sprintf("agent %s: %v", t.agent, err))
	task := &t.tracker.Task
	if !errors.Is(err, a2aclient.ErrTooLarge) {
		r.addArtifacts(task.Artifacts)
	}
	if task.ID != nil && !task.Status.State.Terminal() && !errors.Is(err, a2aclient.ErrTaskNotFound) {
		r.addHandle(t, `Its task may still be open. To wait for it, call this tool with an empty "message", and with task: `, t.buildHandle(waitHandle))
	}
	return t.finishResult(&r, true)
}

// finishResult removes the agent's credentials from a result that is an error.
// A successful one is not changed: a header's value may be no secret.
func (t *toolCall) finishResult(r *resultBuilder, isError bool) []byte {
	if isError {
		return t.tracker.CredentialRedactor().JSON(r.finishResult(true))
	}
	return r.finishResult(false)
}

func (t *toolCall) addIgnoredMessageNotice(r *resultBuilder) {
	if t.messageIgnored {
		r.addNotice(`This is the outcome of the earlier request. The "message" of this call was not sent to the agent.`)
	}
}

func (t *toolCall) buildHandle(kind handleKind) handle {
	task := &t.tracker.Task
	return handle{kind: kind, contextID: string(jsonrpc.Text(task.ContextID)), taskID: string(jsonrpc.Text(task.ID))}
}

// findLastAgentParts returns the message that ends the history, if it is the
// agent's. With no task, it returns all of the agent's messages.
func findLastAgentParts(task *a2a.Task) (parts []a2a.Part) {
	history := task.History
	if task.ID != nil && len(history) > 0 {
		history = history[len(history)-1:]
	}
	for _, message := range history {
		if message.Role != a2a.User {
			parts = append(parts, message.Parts...)
		}
	}
	return parts
}
