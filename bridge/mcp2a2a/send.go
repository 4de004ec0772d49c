package mcp2a2a

import (
	"errors"
	"fmt"
	"time"

	"github.com/agentbridge/agentbridge/bridge/internal/toolselect"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// maxIDLength bounds the ids that a client chooses, which every event repeats.
	maxIDLength = 256
	// messageCopies is how often a message may be copied on its way to the server: as text, as
	// the tool's arguments, for their validation, in the MCP request, and in its translation.
	messageCopies = 6
	// disconnectProbeInterval is how often a blocking send checks for its client.
	disconnectProbeInterval = 500 * time.Millisecond
)

// acceptedMessage is a user's message that is stored in a task.
type acceptedMessage struct {
	taskRef
	task  *task // nil for a repeated request
	index int   // counts the task's messages from 1
	// done is closed when the task next is interrupted or terminal. It is nil if that has happened.
	done <-chan struct{}
	// cursor is at the start of the task's stream, or where requestState.view has read to.
	cursor eventstore.Cursor
}

// isInView reports whether a view has read as far as this message.
func (m acceptedMessage) isInView(v *taskView) bool { return v.messageIndex >= m.index }

func (r *a2aRequest) sendMessage() error {
	if err := r.validateMessage(); err != nil {
		return err
	}
	var accepted acceptedMessage
	err := httpserve.WithBodyCopies(r.http, messageCopies, func() (err error) {
		if r.envelope.dialect == a2a.Draft {
			r.identity.draftMu.Lock()
			defer r.identity.draftMu.Unlock()
		}
		if key := r.http.Request.Header.Peek(idempotency.Header); key != nil {
			accepted, err = r.acceptMessageOnce(key)
		} else {
			accepted, err = r.acceptMessage(nil)
		}
		return err
	})
	if err != nil {
		return err
	}
	if r.params.Op == a2a.Stream {
		return r.streamFromMessage(accepted)
	}
	defer accepted.cursor.Close()
	// Each read may make the store write, so read only once the outcome is there.
	hasOutcome := !r.params.Immediate && r.waitForOutcome(accepted)
	err = r.view.waitUntil(accepted.cursor, httpserve.Closing(r.http), func(v *taskView) bool {
		return accepted.isInView(v) && (!hasOutcome || v.task.Status.State.EndsStream())
	})
	if err == nil {
		result := a2a.Event{Task: r.view.limitHistory(r.params.HistoryLength)}
		err = r.writeTaskResponse(result.AppendJSON(r.startResponse(r.view.sizeBytes()), r.envelope.dialect), accepted.journal)
	}
	return r.wrapReadError(accepted, err)
}

// waitForOutcome reports false if the bridge shuts down first, or if the client
// disconnects, whose request would otherwise count against its limits until the tool ends.
func (r *a2aRequest) waitForOutcome(accepted acceptedMessage) bool {
	if accepted.done == nil {
		return true
	}
	defer r.probeTimer.Stop()
	for {
		r.probeTimer.Reset(disconnectProbeInterval)
		select {
		case <-accepted.done:
			return true
		case <-httpserve.Closing(r.http):
			return false
		case <-r.probeTimer.C:
			if httpserve.IsDisconnected(r.http.Conn()) {
				return false
			}
		}
	}
}

// wrapReadError keeps err from becoming a 503, which would tell the client that the
// tool has not run. It returns nil for nil.
func (r *a2aRequest) wrapReadError(accepted acceptedMessage, err error) error {
	if err == nil {
		return nil
	}
	id := r.view.task.ID
	if accepted.task != nil {
		id = accepted.task.id
	}
	return jsonrpc.Errorf(jsonrpc.CodeInternal, "the task %s has started, but cannot be read: %v", id, err)
}

func (r *a2aRequest) validateMessage() error {
	m := &r.params.Message
	for i, id := range [...][]byte{m.ID, m.TaskID, m.ContextID} {
		if len(id) > maxIDLength+len(`""`) {
			return a2a.NewInvalidParamError("message."+[...]string{"messageId", "taskId", "contextId"}[i], "an id may have at most %d bytes", maxIDLength)
		}
	}
	for _, p := range m.Parts {
		if p.Kind == a2a.RawPart || p.Kind == a2a.URLPart {
			return jsonrpc.Errorf(a2a.CodeContentType, "a tool takes no files; send its arguments as text or as a data part")
		}
	}
	if len(r.http.Request.Header.Peek(lastEventIDHeader)) > 0 {
		return jsonrpc.Errorf(a2a.CodeUnsupported, "to send again would run the tool again; give %s when you subscribe to the task", lastEventIDHeader)
	}
	if r.params.Push.URL != nil {
		return r.frontend.pusher.validateConfig(r.frontend.ctx, &r.params.Push)
	}
	return nil
}

// acceptMessage stores the message in its task, new or old, and acts on it. After an
// error the server has seen nothing of it. claim is nil without an idempotency key.
func (r *a2aRequest) acceptMessage(claim *keyClaim) (acceptedMessage, error) {
	accepted, next, err := r.storeMessage(claim)
	if err != nil {
		return acceptedMessage{}, err
	}
	if claim != nil {
		err = claim.commit(accepted.stream)
	}
	if err == nil && r.params.Push.URL != nil {
		err = r.view.waitUntil(accepted.cursor, httpserve.Closing(r.http), accepted.isInView)
		if err == nil {
			_, err = r.addPushConfig(accepted.taskRef)
		}
	}
	if err != nil {
		accepted.task.rollBack(err)
	} else if callErr := accepted.task.applyCallState(next, &r.params.Message, &r.http.Request.Header); callErr != nil {
		err = fmt.Errorf("call the tool: %w", callErr)
	}
	if err != nil {
		accepted.cursor.Close()
		return acceptedMessage{}, err
	}
	return accepted, nil
}

// storeMessage stores the message, and returns the call state that follows from it.
func (r *a2aRequest) storeMessage(claim *keyClaim) (accepted acceptedMessage, next callState, err error) {
	t, err := r.findContinuedTask()
	var lastIndex int
	if t != nil {
		next, lastIndex, err = t.getInterruptedState()
	}
	if err != nil {
		return accepted, next, err
	}
	upstream, err := r.identity.acquireUpstream(httpserve.PrincipalOf(r.http))
	if err == nil {
		defer upstream.release()
		selector := toolselect.Selector{Tools: upstream, ToolName: r.findToolName(), DefaultTool: r.frontend.opts.DefaultTool}
		next, err = next.applyMessage(r.frontend.ctx, selector, &r.params.Message)
	}
	if err != nil {
		return accepted, next, fmt.Errorf("select a tool: %w", err)
	}
	if tool := next.selection.Tool; tool != nil {
		if err := httpserve.AuthorizeTool(r.http, jsonrpc.Text(tool.QuotedName)); err != nil {
			return accepted, next, err
		}
	}
	if t == nil {
		accepted, err = r.createTask(upstream, claim)
		return accepted, next, err
	}
	cursor, err := r.view.openCursor(t.journal, t.stream)
	if err != nil {
		return accepted, next, err
	}
	accepted, err = t.addMessage(lastIndex, &r.params.Message, len(r.http.PostBody()))
	if err != nil {
		cursor.Close()
	}
	accepted.cursor = cursor
	return accepted, next, err
}

func (r *a2aRequest) createTask(upstream *upstreamConn, claim *keyClaim) (accepted acceptedMessage, err error) {
	f := r.frontend
	// Counted first, so that a drain either rejects the task or waits for it.
	f.inFlight.Add(1)
	defer f.inFlight.Add(-1)
	if f.draining.Load() {
		return accepted, errShuttingDown
	}
	var j *journal
	if claim != nil {
		j = claim.journal
	} else {
		j, err = r.identity.journals.OpenWritable(f.ctx, r.identity.attach)
	}
	if err != nil {
		return accepted, err
	}
	return j.createTask(upstream, &r.params.Message, len(r.http.PostBody()))
}

// findToolName returns the tool that the URL or the metadata names, or nil.
func (r *a2aRequest) findToolName() []byte {
	name := r.pathTool
	for _, metadata := range [...][]byte{r.params.Message.Metadata, r.params.Metadata} {
		if name == nil {
			name = jsonrpc.Text(jsonrpc.Get(metadata, a2a.SkillKey))
		}
	}
	return name
}

// findContinuedTask returns the task that the message continues, or nil if it starts one.
func (r *a2aRequest) findContinuedTask() (*task, error) {
	m := &r.params.Message
	if m.TaskID == nil {
		return nil, nil
	}
	ref, _, err := r.identity.resolveTaskID(r.frontend.ctx, m.TaskID)
	var t *task
	if err == nil {
		t = ref.findUnfinished()
	}
	switch {
	case t != nil && m.ContextID != nil && !isSameString(m.ContextID, t.contextID):
		return nil, a2a.NewInvalidParamError("message.contextId", "the task belongs to another context")
	case t != nil:
		return t, nil
	case r.envelope.dialect == a2a.Draft && (err == nil || errors.Is(err, errTaskNotFound)):
		return nil, nil // the draft starts a task under any id, even one that has ended
	case err == nil:
		err = r.view.loadTask(ref.journal, ref.stream)
	}
	if err != nil {
		return nil, err
	}
	return nil, newNotInterruptedError(r.view.task.Status.State)
}

// isSameString reports whether two JSON strings have the same value.
func isSameString(a, b []byte) bool { return string(jsonrpc.Text(a)) == string(jsonrpc.Text(b)) }
