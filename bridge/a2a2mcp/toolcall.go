package a2a2mcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/a2aclient"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// toolCall is one tools/call: at most one message to an agent, and its task
// followed until it is terminal or interrupted. Except for detachment, only the
// call's goroutine uses it.
type toolCall struct {
	*call
	name    string // of the tool, as it was called
	agent   *agent
	native  bool
	started time.Time // of the first round
	tracker a2aclient.Tracker

	// authTimedOut is true if the user was sent to sign in, and the task did not continue.
	authTimedOut bool
	// messageIgnored is true if the call has a message but only waits.
	messageIgnored bool

	lastProgress   int64
	lastStatusHash uint64 // of the last status that was reported as progress
	detachment     detachment
}

var errCallTimeout = errors.New("the call timed out")

// argumentError is the caller's mistake, and not the agent's.
type argumentError struct{ error }

// callTool responds to a tools/call, and releases its slot.
func (c *call) callTool() {
	t := &toolCall{call: c, name: string(jsonrpc.Text(c.request.Name)), started: time.Now()}
	t.tracker.Observer, t.tracker.Header = t, buildTraceHeader(c.request.Meta)
	var err error
	if c.request.RequestState == nil || jsonrpc.IsNull(c.request.RequestState) {
		err = t.startTask()
	} else {
		err = t.resumeTask()
	}
	detached := t.stopTimer()

	switch cause := context.Cause(c.ctx); {
	case c.cancelled.Load():
		c.respond(nil, core.ErrCancelled)
		c.server.logCancelError(&t.tracker, t.tracker.Cancel(context.Background()))
		err = core.ErrCancelled
	case err == nil:
	case errors.Is(cause, core.ErrClosed):
		err = cause
	case errors.Is(cause, errCallTimeout):
		err = fmt.Errorf("the task has not finished within %s (--call-timeout)", c.server.options.Timeout)
	}
	if detached != nil {
		c.releaseRequest()
		detached.holdOutcome(err)
		return
	}
	t.respondWithOutcome(err)
}

// respondWithOutcome responds to a call whose work ended with err.
func (t *toolCall) respondWithOutcome(err error) {
	defer t.tracker.Memory.Release()
	var large largeValue
	if err == nil {
		large, err = t.extractLargeValue()
	}
	result, err := t.buildResponse(err)
	t.server.callSlots.Release(1) // first, as the response may trigger the next call
	if err != nil {
		t.respond(nil, err)
		return
	}
	t.deliverResponse(func(b *core.Builder) *core.Message { return t.buildMessage(b, result, large) })
}

// buildTraceHeader returns the W3C trace context in a request's _meta, or nil.
func buildTraceHeader(meta []byte) http.Header {
	if jsonrpc.Get(meta, "traceparent") == nil {
		return nil
	}
	header := http.Header{}
	for _, key := range []string{"traceparent", "tracestate", "baggage"} {
		if value := string(jsonrpc.Text(jsonrpc.Get(meta, key))); value != "" && httpguts.ValidHeaderFieldValue(value) {
			header.Set(key, value)
		}
	}
	return header
}

// startTask executes a call that has no requestState.
func (t *toolCall) startTask() error {
	tool, err := t.findTool()
	if err != nil {
		return err
	}
	t.agent, t.tracker.Client, t.native = tool.agent, tool.agent.Client, tool.isMCPTool
	if t.native && !t.hasTaskHandle() {
		t.startTimer()
		return t.tracker.Send(t.ctx, a2a.NewToolCallMessage(tool.skill, t.request.Arguments))
	}
	args, err := readArguments(t.request.Arguments)
	if err != nil {
		return argumentError{err}
	}
	h, err := t.parseHandleArgument(args)
	if err != nil {
		return argumentError{err}
	}
	t.detachment.allowed = !t.native && !t.request.RunsAsTask && !t.request.DeclaresTasks()
	message := a2a.Message{Parts: args.parts, Metadata: tool.metadata}
	t.tracker.Task.ContextID = encodeOptionalString(h.contextID)
	if h.taskID != "" {
		return t.continueTask(h, message)
	}
	t.startTimer()
	return t.tracker.Send(t.ctx, message)
}

// continueTask executes a call that has the handle of a task or of a detached call.
func (t *toolCall) continueTask(h handle, message a2a.Message) error {
	task := &t.tracker.Task
	t.messageIgnored = len(message.Parts) > 0
	if attached, err := t.attachDetachedCall(h); attached {
		return err
	}
	if h.kind == callHandle {
		return argumentError{errors.New(`the call that "task" refers to is no longer held: its result was delivered or has expired, ` +
			`or the bridge has restarted. The agent may have executed it`)}
	}
	task.ID = jsonrpc.String(h.taskID)
	t.server.elicitations.remove(t.buildTaskKey())
	t.startTimer()
	if h.kind == waitHandle || len(message.Parts) == 0 {
		return t.waitForTask()
	}
	t.messageIgnored = false
	if _, err := t.tracker.Refresh(t.ctx); err != nil {
		return err
	}
	if task.Status.State.Terminal() {
		if t.native { // its message is an input response, which a new task would take for arguments
			return nil
		}
		message.References = jsonrpc.Array([][]byte{task.ID})
		*task = a2a.Task{ContextID: task.ContextID}
		t.publishTaskID()
	}
	tagStructuredInput(&message, &task.Status.Message)
	return t.tracker.Send(t.ctx, message)
}

// parseHandleArgument returns the handle in "task" or else "context", or the zero handle.
func (t *toolCall) parseHandleArgument(args arguments) (handle, error) {
	name, text := "task", args.task
	if text == "" {
		name, text = "context", args.context
	}
	if text == "" {
		return handle{}, nil
	}
	h, ok := t.server.handles.parseHandle(text, t.identity, t.agent.Key())
	switch {
	case !ok:
		return h, fmt.Errorf("%q is not a handle that this bridge gave this caller for this agent: copy it exactly from an earlier result "+
			"of one of the agent's tools. If it is exact, it is no longer valid: omit it to start a new conversation", name)
	case h.kind == contextHandle && name == "task":
		return h, errors.New(`"task" holds a context handle: pass it as "context"`)
	case h.kind != contextHandle && name == "context":
		return h, errors.New(`"context" holds a task handle: pass it as "task"`)
	}
	return h, nil
}

// hasTaskHandle reports whether the arguments continue a task. A native tool may
// have a "task" argument of its own, but not one that we signed.
func (t *toolCall) hasTaskHandle() bool {
	text := jsonrpc.Text(jsonrpc.Get(t.request.Arguments, "task"))
	if len(text) == 0 {
		return false
	}
	_, err := t.parseHandleArgument(arguments{task: string(text)})
	return err == nil
}

func (t *toolCall) findTool() (*tool, error) {
	// Until every card has been tried, a name may yet turn out to conflict.
	if err := t.waitForStartup(); err != nil {
		return nil, err
	}
	if tool := t.server.catalog.Load().tools[t.name]; tool != nil {
		return tool, nil
	}
	if err := t.server.Err(); err != nil {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown tool %.100q; it may belong to an agent that is not available: %v", t.name, err)
	}
	return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown tool %.100q", t.name)
}

// resumeTask executes the retry of a call, after an elicitation or a restart. The
// state names the agent, since a tool's name may have changed meanwhile.
func (t *toolCall) resumeTask() error {
	state, err := t.server.sealer.open(t.request.RequestState, t.identity, t.name)
	if err != nil {
		return err
	}
	t.agent = t.server.findAgent(state.AgentKey)
	if t.agent == nil {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the agent of the tool %q is no longer configured", t.name)
	}
	t.tracker.Client, t.native = t.agent.Client, state.Native
	t.started, t.lastProgress = time.UnixMilli(state.Started), state.Progress
	t.tracker.Task.ID, t.tracker.Task.ContextID = jsonrpc.String(state.TaskID), encodeOptionalString(state.ContextID)
	t.server.elicitations.remove(t.buildTaskKey())
	if state.Step == stepCancel {
		return t.cancelDeclinedTask()
	}
	t.detachment.allowed = state.Detachable && !t.request.RunsAsTask
	t.startTimer()
	if state.Step == stepWait {
		t.tracker.IgnoreStatus(state.Fingerprint, a2aclient.StaleStatusTimeout)
		return t.waitForTask()
	}
	return t.sendInputResponse(state)
}

func (t *toolCall) waitForTask() error {
	t.TaskStarted()
	return t.tracker.Wait(t.ctx)
}

// sealState completes state with what every retry needs, and seals it.
func (t *toolCall) sealState(state requestState) []byte {
	state.AgentKey, state.Native, state.Detachable = t.agent.Key(), t.native, t.detachment.allowed
	state.Started, state.Progress = t.started.UnixMilli(), t.lastProgress
	state.TaskID, state.ContextID = string(jsonrpc.Text(t.tracker.Task.ID)), string(jsonrpc.Text(t.tracker.Task.ContextID))
	return t.server.sealer.seal(state, t.identity, t.name)
}

// TaskStarted implements [a2aclient.Observer].
func (t *toolCall) TaskStarted() {
	t.publishTaskID()
	t.offerCheckpoint()
}

// offerCheckpoint offers the request that resumes the task. It omits the arguments,
// which are no longer needed and may be large.
func (t *toolCall) offerCheckpoint() {
	state := t.sealState(requestState{Step: stepWait, Fingerprint: t.tracker.IgnoredStatus()})
	const keysSize = 64
	params := jsonrpc.AppendObject(make([]byte, 0, keysSize+len(t.request.Name)+len(state)+len(t.request.Meta)), nil,
		jsonrpc.NewMember("name", t.request.Name), jsonrpc.NewMember("requestState", state), jsonrpc.NewMember("_meta", t.request.Meta))
	t.findRecipient().useSink(func(sink core.Sink, b *core.Builder) { sink.Checkpoint(b.Request(core.MethodCallTool, params)) })
}

// encodeOptionalString returns text as JSON, or nil if it is empty.
func encodeOptionalString(text string) []byte {
	if text == "" {
		return nil
	}
	return jsonrpc.String(text)
}
