package mcp2a2a

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// MetaKey is the member of a tool call's _meta that holds the A2A messageId,
// taskId, contextId and any referenceTaskIds.
const MetaKey = "agentbridge/a2a"

const (
	elicitationCapability = `"elicitation":{"form":{},"url":{}}`
	metaPrefix            = `{"` + core.MetaVersion + `":"` + core.Version20260728 + `","` + core.MetaCapabilities + `":`
	// plainMeta and taskMeta are the _meta of a request, without its closing brace. A
	// server's own task must be polled, so the extension is declared only if it is required.
	plainMeta = metaPrefix + `{` + elicitationCapability + `}`
	taskMeta  = metaPrefix + `{` + elicitationCapability + `,"extensions":{"` + core.ExtensionTasks + `":{}}}`
)

var clientCapabilities = []byte(`{` + elicitationCapability + `}`)

// applyCallState acts on the state that follows from message m: it sets the pending
// status, or calls the tool. After an error the task has been rolled back.
func (t *task) applyCallState(next callState, m *a2a.Message, header *fasthttp.RequestHeader) error {
	next.selection.Arguments = bytes.Clone(next.selection.Arguments)
	t.mu.Lock()
	previous := t.call
	t.call, t.callMeta = next, appendCallMeta(t.metaBuffer[:0], m, header)
	if next.pendingStatus.State != a2a.Unknown {
		defer t.mu.Unlock()
		t.setStatus(next.pendingStatus, nil)
		return nil
	}
	t.mu.Unlock()
	err := t.callTool()
	if err != nil {
		t.mu.Lock()
		t.call = previous
		t.mu.Unlock()
		t.rollBack(err)
	}
	return err
}

// appendCallMeta appends the end of our own member of _meta, and the trace context.
func appendCallMeta(dst []byte, m *a2a.Message, header *fasthttp.RequestHeader) []byte {
	dst = append(append(dst, `,"messageId":`...), m.ID...)
	if m.References != nil {
		dst = append(append(dst, `,"referenceTaskIds":`...), m.References...)
	}
	dst = append(dst, '}')
	for _, key := range [...]string{"traceparent", "tracestate", "baggage"} {
		value := header.Peek(key)
		if len(value) == 0 && key == "traceparent" {
			break
		}
		if len(value) > 0 {
			dst = jsonrpc.AppendString(append(jsonrpc.AppendString(append(dst, ','), key), ':'), value)
		}
	}
	return dst
}

// callTool starts or continues the call of a working task. After an error the caller
// is still responsible for the task.
func (t *task) callTool() error {
	e := acquireEncoder()
	defer releaseEncoder(e)
	t.mu.Lock()
	switch {
	case t.isCancelled:
		t.setStatus(a2a.Status{State: a2a.Canceled}, nil)
		t.mu.Unlock()
		return nil
	case t.call.input.serverTaskID != nil:
		t.startPolling(true)
		t.mu.Unlock()
		return nil
	}
	e.buf = t.appendCallParams(e.buf[:0])
	arguments := t.call.selection.Arguments
	t.mu.Unlock()
	scratch := core.AcquireScratch()
	defer core.ReleaseScratch(scratch)
	request := e.builder.Request(core.MethodCallTool, e.buf)
	request = scratch.Splice(request, jsonrpc.Edit{Old: request.Arguments, New: arguments})
	request.RunsAsTask = true
	return t.upstream.conn.Call(core.Call{ID: core.NewCallID(), Request: request, Sink: t, Token: t.token})
}

// appendCallParams leaves the arguments empty, so that large ones are copied only once.
func (t *task) appendCallParams(dst []byte) []byte {
	selection, input := &t.call.selection, &t.call.input
	dst = append(append(dst, `{"name":`...), selection.Tool.QuotedName...)
	dst = append(dst, `,"arguments":{}`...)
	if input.responses != nil {
		dst = append(append(dst, `,"inputResponses":`...), input.responses...)
	}
	if input.a2aRequest != nil {
		dst = append(append(dst, `,"requestState":`...), input.a2aRequest...)
	}
	dst = append(dst, `,"_meta":`...)
	if input.needsTasks {
		dst = append(dst, taskMeta...)
	} else {
		dst = append(dst, plainMeta...)
	}
	dst = append(append(dst, `,"progressToken":0,"`+MetaKey+`":{"taskId":`...), t.id...)
	dst = append(append(dst, `,"contextId":`...), t.contextID...)
	return append(append(dst, t.callMeta...), "}}"...)
}

// scheduleRetry calls the tool again from another goroutine, since a sink must not.
// The delay grows with each round. The caller holds t.mu.
func (t *task) scheduleRetry() {
	time.AfterFunc(time.Duration(t.call.input.roundCount)*10*time.Millisecond, func() {
		if err := t.callTool(); err != nil {
			t.rollBack(err)
		}
	})
}

// retryWithoutInput gets the outcome of a call whose server has stopped waiting for
// the input that the task requested after the message at messageIndex.
func (t *task) retryWithoutInput(messageIndex int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state.Interrupted() && t.messageIndex == messageIndex && t.resumeWork() == nil {
		t.call.input.open, t.call.input.responses, t.call.pendingStatus = nil, nil, a2a.Status{}
		t.scheduleRetry()
	}
}

// Checkpoint implements [core.Sink]. A task that a restart interrupts fails.
func (*task) Checkpoint(*core.Message) {}

// Deliver implements [core.Sink].
func (t *task) Deliver(m *core.Message) {
	if m.Kind == jsonrpc.Request {
		core.Decline(t.upstream.conn, m, "under 2026-07-28 an input request is part of a result")
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.Is(core.MethodProgress) {
		t.writeProgress(a2a.NewProgressMessage(m.Params))
	}
	if m.Kind != jsonrpc.Response {
		return
	}
	t.call.input.abandonState = nil
	switch {
	case m.Error != nil:
		t.handleError(m)
	case m.ResultType() == core.ResultInputRequired:
		t.call.input.closed = m.InputClosed
		if !t.requestInput(m.Result) {
			t.scheduleRetry()
		}
	case m.ResultType() == core.ResultTask:
		t.call.input.serverTaskID, t.call.input.responses = bytes.Clone(m.Get(m.Result, "taskId")), nil
		t.startPolling(false)
	default:
		t.completeWithResult(m.Result)
	}
}

func (t *task) writeProgress(m a2a.Message) {
	// A store that rejects progress will reject the result, which fails the task.
	_ = t.writeStatus(tagProgress, a2a.Status{State: a2a.Working, Message: m}, nil)
}

// requestInput passes on a result's input requests, and reports false if it has none.
func (t *task) requestInput(result []byte) bool {
	t.call = t.call.applyInputRequired(result)
	if t.call.pendingStatus.State == a2a.Unknown {
		return false
	}
	t.setStatus(t.call.pendingStatus, nil)
	return true
}

func (t *task) handleError(response *core.Message) {
	e, input := response.Err(), &t.call.input
	elicitations := slices.Collect(jsonrpc.Elements(jsonrpc.Get(e.Data, "elicitations")))
	switch {
	case response.Cancelled():
		t.setStatus(a2a.Status{State: a2a.Canceled}, nil)
	case e.Code == core.CodeMissingCapability && !input.needsTasks && jsonrpc.Get(e.Data, "requiredCapabilities", "extensions", core.ExtensionTasks) != nil:
		input.needsTasks = true
		t.scheduleRetry()
	case e.Code == core.CodeURLElicitationRequired && len(elicitations) > 0 && jsonrpc.IsObject(elicitations[0]):
		// The server keeps nothing of this call, so the user's next message makes a new one.
		t.call.input, t.call.needsSignIn = inputState{responseCount: input.responseCount}, true
		t.call.pendingStatus = a2a.NewElicitationStatus(bytes.Clone(elicitations[0]))
		t.setStatus(t.call.pendingStatus, nil)
	case errors.Is(response.Cause, core.ErrUnknownRequestState):
		t.setStatus(newStatus(a2a.Failed, "The call was cancelled while it waited for input; see --input-timeout."), nil)
	case e.Code == jsonrpc.CodeInvalidParams && input.a2aRequest != nil && input.responses != nil:
		const format = "The server rejected the reply, perhaps because its request had expired; start another task. The server said: %.2000s"
		t.setStatus(newStatus(a2a.Failed, format, e.Message), a2a.NewErrorMetadata(response.Error))
	default:
		t.failWithError(response.Error)
	}
}

// failWithError ends the task with a JSON-RPC error object.
func (t *task) failWithError(rpcError []byte) {
	reason := jsonrpc.Text(jsonrpc.Get(rpcError, "message"))
	if len(reason) == 0 {
		reason = []byte("The call failed.")
	}
	t.setStatus(newStatus(a2a.Failed, "%s", reason), a2a.NewErrorMetadata(rpcError))
}

var resultArtifactID = []byte(`"result"`)

func (t *task) completeWithResult(result []byte) {
	e := acquireEncoder()
	defer releaseEncoder(e)
	parts, metadata, isError := a2a.SplitResult(e.parts, result)
	e.parts = parts
	tool, status := t.call.selection.Tool, a2a.Status{State: a2a.Completed}
	if isError {
		reason := a2a.JoinText(parts)
		if reason == "" {
			reason = "The tool " + strconv.Quote(tool.Name) + " failed."
		}
		status = newStatus(a2a.Failed, "%.2000s", reason)
	}
	if len(parts) > 0 { // an artifact cannot be empty
		if err := t.writeArtifact(e, a2a.Artifact{ID: resultArtifactID, Name: tool.QuotedName, Parts: parts}); err != nil {
			t.failAfterStoreError(err)
			return
		}
	}
	t.setStatus(status, metadata)
}
