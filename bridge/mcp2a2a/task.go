package mcp2a2a

import (
	"context"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// An unfinished task reserves taskOverheadBytes and the size of its messages, and
	// an identity may reserve maxReservedBytes: about 65,000 small tasks.
	taskOverheadBytes, maxReservedBytes = 4 << 10, 256 << 20
	// maxMessages bounds the messages of one task, and so its history.
	maxMessages = 1000
)

var errShuttingDown = taskjournal.ErrShuttingDown

// task is an unfinished task. While it is working, exactly one request, call or
// poll is responsible for moving it to its next interrupted or terminal state.
type task struct {
	taskRef
	upstream      *upstreamConn
	id, contextID []byte
	token         core.CancelToken // of all its calls

	mu                sync.Mutex
	state             a2a.State
	call              callState
	messageIndex      int // of the user's latest message
	lastMessageNumber int // in the id of the latest message that we named
	reservedBytes     int64
	blobStreams       []eventstore.StreamID
	done              chan struct{} // closed when the task stops working
	callMeta          []byte        // the end of the call's _meta, from the latest message
	inputTimer        *time.Timer
	stopInputWatch    func() bool // of inputState.closed, or nil
	isCancelled       bool
	stopPolling       context.CancelFunc // set while the server's own task is polled

	idBuffer   [2 * quotedIDLength]byte // of id and contextID
	metaBuffer [64]byte                 // of callMeta
}

// createTask stores a new task for a message, and sets the message's ids. A message
// that has a task id already is a draft's. size is that of its request.
func (j *journal) createTask(upstream *upstreamConn, m *a2a.Message, size int) (acceptedMessage, error) {
	t := &task{journal: j, upstream: upstream, token: core.NewCancelToken()}
	if !t.reserveBytes(taskOverheadBytes + size) {
		return acceptedMessage{}, errOverloaded
	}
	stream, cursor, err := j.Begin(eventstore.Finite, nil)
	if err != nil {
		t.reserveBytes(-taskOverheadBytes - size)
		return acceptedMessage{}, err
	}
	t.stream = stream
	t.assignIDs(m)
	j.identity.Retain()
	upstream.retain()
	if m.TaskID != nil {
		err = t.storeDraftID(j.frontend.ctx, m.TaskID)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	j.mu.Lock()
	j.tasks[stream] = t
	j.mu.Unlock()
	accepted := t.setWorking()
	if err == nil {
		err = t.writeFirstEvent(m)
	}
	if err != nil {
		_ = j.Discard(stream) // if that fails too, the next owner does it
		t.setState(a2a.Failed)
		cursor.Close()
		return acceptedMessage{}, err
	}
	accepted.cursor = cursor
	return accepted, nil
}

// assignIDs generates the ids that the message does not have.
func (t *task) assignIDs(m *a2a.Message) {
	ids := append(t.idBuffer[:0], m.TaskID...)
	if m.TaskID == nil {
		ids = t.appendID(ids, false)
	}
	idLength := len(ids)
	ids = append(ids, m.ContextID...)
	if m.ContextID == nil {
		ids = t.appendID(ids, true)
	}
	t.id, t.contextID = ids[:idLength], ids[idLength:]
}

// reserveBytes changes the task's reservation. It reports false if that would exceed
// maxReservedBytes, unless the identity has reserved nothing else.
func (t *task) reserveBytes(delta int) bool {
	total := &t.journal.identity.reservedBytes
	if reserved := total.Add(int64(delta)); delta > 0 && reserved > maxReservedBytes && reserved > int64(delta) {
		total.Add(-int64(delta))
		return false
	}
	t.reservedBytes += int64(delta)
	return true
}

// getInterruptedState returns the call state of a task that waits for a message, and its messageIndex.
func (t *task) getInterruptedState() (callState, int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.state.Interrupted() {
		return callState{}, 0, newNotInterruptedError(t.state)
	}
	return t.call, t.messageIndex, nil
}

// getLastMessage returns the fields of [acceptedMessage] for the latest message.
func (t *task) getLastMessage() (index int, done <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.messageIndex, t.done
}

func newNotInterruptedError(state a2a.State) error {
	return jsonrpc.Errorf(a2a.CodeUnsupported, "the task is %v, and takes no message; leave out the task's id to start another", state)
}

// addMessage stores the message that follows the one at lastIndex. size is that of its request.
func (t *task) addMessage(lastIndex int, m *a2a.Message, size int) (acceptedMessage, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.state.Interrupted():
		return acceptedMessage{}, newNotInterruptedError(t.state)
	case t.messageIndex != lastIndex:
		return acceptedMessage{}, jsonrpc.Errorf(a2a.CodeUnsupported, "another message has responded to the task's request for input")
	case t.messageIndex >= maxMessages:
		return acceptedMessage{}, jsonrpc.Errorf(a2a.CodeUnsupported, "a task takes at most %d messages", maxMessages)
	case !t.reserveBytes(size):
		return acceptedMessage{}, errOverloaded
	}
	if err := t.writeMessage(m); err != nil {
		t.reserveBytes(-size)
		return acceptedMessage{}, err
	}
	if err := t.resumeWork(); err != nil {
		return acceptedMessage{}, err
	}
	return acceptedMessage{taskRef: t.taskRef, task: t, index: t.messageIndex, done: t.done}, nil
}

// resumeWork makes an interrupted task working, or else failed. The caller holds t.mu.
func (t *task) resumeWork() error {
	if err := t.writeStatus(tagResumed, a2a.Status{State: a2a.Working}, nil); err != nil {
		t.failAfterStoreError(err)
		return err
	}
	t.stopWaitingForInput()
	t.setWorking()
	return nil
}

// setWorking needs t.mu.
func (t *task) setWorking() acceptedMessage {
	t.journal.frontend.inFlight.Add(1)
	t.state, t.done = a2a.Working, make(chan struct{})
	t.messageIndex++
	return acceptedMessage{taskRef: t.taskRef, task: t, index: t.messageIndex, done: t.done}
}

// setStatus stores an interrupted or terminal status. The caller holds t.mu.
func (t *task) setStatus(status a2a.Status, metadata []byte) {
	if t.isCancelled && status.State.Interrupted() {
		status = a2a.Status{State: a2a.Canceled}
	}
	if err := t.writeStatus(tagStatus, status, metadata); err != nil {
		t.failAfterStoreError(err)
		return
	}
	t.setState(status.State)
}

func (t *task) failAfterStoreError(cause error) {
	// A full store still takes this event. Otherwise the journal's next owner fails the task.
	_ = t.writeStatus(tagStatus, newStatus(a2a.Failed, "The outcome could not be stored: %.1000v.", cause), nil)
	t.setState(a2a.Failed)
}

// setState enters an interrupted or terminal state, and releases all that a
// terminal task holds. The caller holds t.mu.
func (t *task) setState(state a2a.State) {
	j := t.journal
	if t.state == a2a.Working {
		defer j.frontend.inFlight.Add(-1) // last, after the outbox has counted its notifications
		defer close(t.done)
	}
	t.state = state
	if state.Interrupted() {
		t.startWaitingForInput()
		return
	}
	t.stopWaitingForInput()
	t.finishBlobs()
	j.mu.Lock()
	delete(j.tasks, t.stream)
	j.mu.Unlock()
	j.outbox.countFinalNotifications(t.stream)
	j.identity.reservedBytes.Add(-t.reservedBytes)
	j.identity.Release()
	t.releaseUpstream()
	t.call = callState{} // a stream may keep the task for long
}

// startWaitingForInput needs t.mu.
func (t *task) startWaitingForInput() {
	index := t.messageIndex
	t.inputTimer = time.AfterFunc(t.journal.frontend.opts.InputTimeout, func() { t.expireInput(index) })
	if closed := t.call.input.closed; closed != nil {
		t.stopInputWatch = context.AfterFunc(closed, func() { t.retryWithoutInput(index) })
	}
}

// stopWaitingForInput needs t.mu.
func (t *task) stopWaitingForInput() {
	if t.inputTimer != nil {
		t.inputTimer.Stop()
	}
	if t.stopInputWatch != nil {
		t.stopInputWatch()
	}
}

func (t *task) expireInput(messageIndex int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state.Interrupted() && t.messageIndex == messageIndex {
		t.setStatus(newStatus(a2a.Failed, "No input arrived within %v; see --input-timeout.", t.journal.frontend.opts.InputTimeout), nil)
	}
}

// cancel asks the task to stop, and reports false if it has ended. A running tool
// may still finish first.
func (t *task) cancel() bool {
	t.mu.Lock()
	state, stopPolling := t.state, t.stopPolling
	t.isCancelled = true
	if state.Interrupted() {
		t.setStatus(a2a.Status{State: a2a.Canceled}, nil)
	}
	t.mu.Unlock()
	if state.Terminal() {
		return false
	}
	// Also for an interrupted task: a legacy server's call is only suspended.
	t.token.Cancel("the A2A task was canceled")
	if stopPolling != nil {
		stopPolling()
	}
	return true
}

// rollBack stops work on a message of which the server has seen nothing. A task that
// had requested input requests it again, and any other fails.
func (t *task) rollBack(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	status := t.call.pendingStatus
	if !status.State.Interrupted() {
		status = newStatus(a2a.Failed, "The tool could not be called: %v.", cause)
	}
	t.setStatus(status, nil)
}
