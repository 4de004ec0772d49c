package a2a2mcp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"uuid"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// A call that outlasts [Options.DetachAfter] responds with a handle, and its
// goroutine goes on following the task. Its request to the agent stays open,
// because an agent may have no task to poll, or may stop when its client
// disconnects. A later call with the handle attaches to it and takes its outcome.

const (
	// How long the outcome of a detached call is held. After that, a task can be
	// read from its agent again.
	taskOutcomeRetention = 10 * time.Minute
	callOutcomeRetention = time.Hour
)

// detachment is the part of a [toolCall] that other goroutines use.
type detachment struct {
	allowed bool // set before the timer starts

	mu               sync.Mutex
	timer            *time.Timer
	remainingTimeout time.Duration // if above 0, the timer detaches and is restarted with this
	taskID           []byte
	status           string // the text of the latest status
	stopped          bool   // it is too late to detach
	detached         *detachedCall
	recipient        *call // the latest call that attached
}

// detachedKey identifies a detached call by the id in its handle.
type detachedKey struct {
	taskKey
	identity string
}

// detachedCall is a [toolCall] that has responded, and goes on.
type detachedCall struct {
	*toolCall
	key    detachedKey
	handle handle
	done   chan struct{} // closed when the toolCall's goroutine has let go of it
	err    error         // its outcome, once done is closed
	// removed is closed when it leaves the table. taken, set before that, is true
	// if a call that attached now owns its tracker.
	removed chan struct{}
	taken   bool
}

// detachedCalls is the table of detached calls. The zero value is empty.
type detachedCalls struct {
	mu    sync.Mutex
	byKey map[detachedKey]*detachedCall
}

// add reports false if the table has limit calls.
func (table *detachedCalls) add(d *detachedCall, limit int) bool {
	table.mu.Lock()
	defer table.mu.Unlock()
	if len(table.byKey) >= limit {
		return false
	}
	if table.byKey == nil {
		table.byKey = map[detachedKey]*detachedCall{}
	}
	if previous := table.byKey[d.key]; previous != nil { // both follow the same task
		close(previous.removed)
	}
	table.byKey[d.key] = d
	return true
}

func (table *detachedCalls) find(key detachedKey) *detachedCall {
	table.mu.Lock()
	defer table.mu.Unlock()
	return table.byKey[key]
}

// remove reports false if d had been removed before.
func (table *detachedCalls) remove(d *detachedCall, taken bool) bool {
	table.mu.Lock()
	defer table.mu.Unlock()
	if table.byKey[d.key] != d {
		return false
	}
	delete(table.byKey, d.key)
	d.taken = taken
	close(d.removed)
	return true
}

// computeDetachDelay counts from the first round, since a legacy host's timeout
// spans all rounds. A host that has waited longer than that gets a new interval.
func (t *toolCall) computeDetachDelay() (delay time.Duration, ok bool) {
	delay = t.server.options.DetachAfter
	if elapsed := time.Since(t.started); elapsed < delay {
		delay -= elapsed
	}
	return delay, t.detachment.allowed && delay > 0
}

// startTimer starts the one timer of a call, for [Options.DetachAfter] and then
// [Options.Timeout].
func (t *toolCall) startTimer() {
	state, timeout := &t.detachment, t.server.options.Timeout
	state.mu.Lock()
	defer state.mu.Unlock()
	state.taskID = t.tracker.Task.ID
	if delay, ok := t.computeDetachDelay(); ok && delay < timeout {
		timeout, state.remainingTimeout = delay, timeout-delay
	}
	state.timer = time.AfterFunc(timeout, t.handleTimer)
}

func (t *toolCall) handleTimer() {
	state := &t.detachment
	state.mu.Lock()
	remaining := state.remainingTimeout
	if remaining > 0 && !state.stopped {
		state.remainingTimeout = 0
		state.timer.Reset(remaining)
	}
	stopped := state.stopped
	state.mu.Unlock()
	switch {
	case stopped:
	case remaining > 0:
		t.detach()
	default:
		t.stop(errCallTimeout)
	}
}

// stopTimer returns nil unless the call has been detached.
func (t *toolCall) stopTimer() *detachedCall {
	state := &t.detachment
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.timer != nil {
		state.timer.Stop()
	}
	state.stopped = true
	return state.detached
}

func (t *toolCall) publishTaskID() {
	t.detachment.mu.Lock()
	defer t.detachment.mu.Unlock()
	t.detachment.taskID = t.tracker.Task.ID
}

func (t *toolCall) publishStatus(text string) {
	t.detachment.mu.Lock()
	defer t.detachment.mu.Unlock()
	if text != "" {
		t.detachment.status = text
	}
}

// findRecipient returns the call that gets t's progress and checkpoints.
func (t *toolCall) findRecipient() *call {
	t.detachment.mu.Lock()
	defer t.detachment.mu.Unlock()
	if t.detachment.recipient != nil {
		return t.detachment.recipient
	}
	return t.call
}

// detach runs on the timer's goroutine. If the table is full, the call goes on waiting.
func (t *toolCall) detach() {
	state := &t.detachment
	state.mu.Lock()
	d := &detachedCall{toolCall: t, done: make(chan struct{}), removed: make(chan struct{})}
	d.handle = handle{kind: waitHandle, taskID: string(jsonrpc.Text(state.taskID))}
	if state.taskID == nil {
		d.handle = handle{kind: callHandle, taskID: uuid.NewV4().String()}
	}
	d.key = detachedKey{taskKey{t.agent, d.handle.taskID}, t.identity}
	if state.stopped || t.cancelled.Load() || !t.server.detached.add(d, t.server.options.MaxCalls) {
		state.mu.Unlock()
		return
	}
	state.detached = d
	state.mu.Unlock()

	// From here on the call belongs to the server, and no longer to its connection.
	t.removeCall(t.id)
	unregister := context.AfterFunc(t.server.ctx, func() { t.stop(core.ErrClosed) })
	context.AfterFunc(t.ctx, func() { unregister() })
	t.server.callSlots.Release(1)
	t.respond(t.buildDetachedResult(d), nil)
}

// holdOutcome publishes the outcome, and holds it until it is taken or expires.
func (d *detachedCall) holdOutcome(err error) {
	d.err = err
	close(d.done)
	retention := taskOutcomeRetention
	if d.handle.kind == callHandle {
		retention = callOutcomeRetention
	}
	select {
	case <-d.removed:
	case <-time.After(retention):
	case <-d.server.ctx.Done():
	}
	d.server.detached.remove(d, false)
	if !d.taken {
		d.tracker.Memory.Release()
	}
}

// stillDetachedError is the outcome of a call that attached, and whose own
// [Options.DetachAfter] has passed.
type stillDetachedError struct{ call *detachedCall }

func (stillDetachedError) Error() string { return "the detached call has not finished" }

// attachDetachedCall waits for the detached call that h refers to, and makes its outcome t's
// own. It reports false if there is none, or another call took the outcome.
func (t *toolCall) attachDetachedCall(h handle) (attached bool, err error) {
	d := t.server.detached.find(detachedKey{taskKey{t.agent, h.taskID}, t.identity})
	if d == nil {
		return false, nil
	}
	d.detachment.mu.Lock()
	d.detachment.recipient = t.call
	t.tracker.Task.ID = d.detachment.taskID
	d.detachment.mu.Unlock()
	if t.tracker.Task.ID != nil {
		t.offerCheckpoint()
	}
	var timeout <-chan time.Time
	if delay, ok := t.computeDetachDelay(); ok {
		timeout = time.After(delay)
	}
	select {
	case <-d.done:
	case <-timeout:
		return true, stillDetachedError{d}
	case <-t.ctx.Done():
		if t.cancelled.Load() {
			t.respond(nil, core.ErrCancelled)
			t.tracker.Task.ID = nil // d cancels the task
			d.cancel()
			<-d.done
			t.server.detached.remove(d, false)
		}
		return true, context.Cause(t.ctx)
	}
	if !t.server.detached.remove(d, true) {
		return false, nil
	}
	t.tracker, t.authTimedOut = d.tracker, d.authTimedOut
	t.tracker.Observer = t
	if errors.Is(d.err, core.ErrCancelled) || errors.Is(d.err, core.ErrClosed) {
		return true, fmt.Errorf("the detached call ended: %s", d.err.Error())
	}
	return true, d.err
}

func (t *toolCall) buildDetachedResult(d *detachedCall) []byte {
	d.detachment.mu.Lock()
	text := "The agent is still working."
	if status := d.detachment.status; status != "" {
		text += fmt.Sprintf(" Latest status: %.2000s", status)
	}
	d.detachment.mu.Unlock()
	var r resultBuilder
	r.addText(text)
	r.addHandle(t, `Do not send the request again. To get its result, call this tool with an empty "message", and with task: `, d.handle)
	return r.finishResult(false)
}
