package a2aclient

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/redact"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Observer is called on the goroutine that uses a [Tracker].
type Observer interface {
	// SetTaskIDPending is given true while a message is in flight and its task's id
	// is unknown. To abort the request then leaves a task that cannot be cancelled.
	SetTaskIDPending(pending bool)
	// TaskStarted reports that the agent may be working on [Tracker.Task], which
	// has its id. From now on [Tracker.Wait] can resume it, in any process.
	TaskStarted()
	// StatusReceived is given the status of each event, which may be empty or a
	// repeat, and is valid until the method returns.
	StatusReceived(status *a2a.Status)
}

// Tracker sends at most one message to an agent, and follows a task until its
// state is terminal or interrupted. Only one goroutine may use it at a time.
type Tracker struct {
	Client *Client
	// Observer is required by Send and Wait.
	Observer Observer
	// Header is added to each request. It may be nil.
	Header http.Header
	// Task is the task so far. Set its ids to continue a task or a conversation.
	// If the agent responds with a message and no task, that is in its history.
	Task a2a.Task
	// EndedWithMessage is true if the last event was a message.
	EndedWithMessage bool
	// Memory holds the large values of Task. It must be released.
	Memory Memory

	endpoint *endpoint     // the last that reached the agent
	sent     *http.Request // the last that got a response

	// staleStatus is the fingerprint of an interrupted status that the client has
	// responded to. Until staleUntil, a task that still has it is not final.
	staleStatus string
	staleUntil  time.Time

	eventCount    int
	retainedBytes int            // of the events that Task refers to
	artifactBytes map[string]int // each streamed artifact's share of retainedBytes
	// artifactsUnconfirmed is true if artifacts were streamed, and no snapshot of
	// the task has had any since.
	artifactsUnconfirmed bool
}

// Fingerprint identifies a status. It omits the timestamp, which an agent may
// change when it stores a status that it has streamed. Its values are stored.
func Fingerprint(s *a2a.Status) string {
	return Digest(s.State.String() + string(jsonrpc.Text(s.Message.ID)) + a2a.JoinText(s.Message.Parts))
}

// IgnoreStatus makes Wait ignore the interrupted status with the given
// fingerprint, for at most timeout.
func (t *Tracker) IgnoreStatus(fingerprint string, timeout time.Duration) {
	t.staleStatus, t.staleUntil = fingerprint, time.Now().Add(timeout)
}

// IgnoredStatus returns the fingerprint that is being ignored, or "".
func (t *Tracker) IgnoredStatus() string { return t.staleStatus }

// CredentialRedactor returns a redactor of the credentials that the agent was sent.
func (t *Tracker) CredentialRedactor() *redact.Redactor {
	return redact.New(t.Client.listCredentials(t.sent)...)
}

// ErrorRedactor is CredentialRedactor for an error message. It also removes the
// parts of the agent's URL that could be a credential.
func (t *Tracker) ErrorRedactor() *redact.Redactor { return t.Client.newRedactor(t.sent) }

// isFinal reports whether the task is terminal, or interrupted with a new status.
func (t *Tracker) isFinal() bool {
	status := &t.Task.Status
	stale := t.staleStatus != "" && status.State.Interrupted() && Fingerprint(status) == t.staleStatus && time.Now().Before(t.staleUntil)
	return status.State.EndsStream() && !stale
}

// runRequest makes one request. w may be nil.
func (t *Tracker) runRequest(ctx context.Context, e *endpoint, params a2a.Request, w *watchdog, handle eventHandler) error {
	t.Memory.budget = t.Client.options.Budget
	r := acquireRequest()
	defer releaseRequest(r)
	r.tracker, r.client = t, t.Client
	r.ctx, r.endpoint, r.params, r.watchdog, r.handle = ctx, e, params, w, handle
	err := r.run()
	t.Memory.releaseUnused(&t.Task)
	return err
}

// handleEvent passes the event of r to its handler, and then accounts for what
// the task holds.
func (t *Tracker) handleEvent(r *agentRequest, size int) error {
	if err := r.handle(t, r, size); err != nil {
		return err
	}
	if size > budget.SmallMessage {
		t.Memory.releaseUnused(&t.Task)
	}
	t.Memory.heapBytes = max(t.retainedBytes-t.Memory.bufferBytes, 0)
	if t.retainedBytes <= budget.SmallMessage {
		return nil
	}
	return r.reserveMemory(0)
}

func (t *Tracker) tryEndpoints(attempt func(*endpoint) error) error {
	e, err := t.Client.tryEndpoints(attempt)
	if e != nil {
		t.endpoint = e
	}
	return err
}

// applyEvent is the [eventHandler] that updates the task.
func (t *Tracker) applyEvent(r *agentRequest, size int) error {
	e := &r.event
	if err := t.countEvent(); err != nil {
		return err
	}
	if err := t.countRetainedBytes(e, size); err != nil {
		return err
	}
	t.redactStatus(&e.Status)
	hadID := t.Task.ID != nil
	t.Task.Apply(e)
	t.EndedWithMessage = e.Kind == a2a.MessageEvent
	if t.EndedWithMessage && e.Message.ContextID != nil {
		t.Task.ContextID = e.Message.ContextID
	}
	if e.Kind == a2a.StatusEvent || e.Kind == a2a.TaskEvent && !e.Status.State.Interrupted() {
		t.staleStatus = ""
	}
	if t.Observer == nil {
		return nil
	}
	if !hadID && t.Task.ID != nil {
		t.Observer.SetTaskIDPending(false)
		if !t.Task.Status.State.Terminal() {
			t.Observer.TaskStarted()
		}
	}
	t.Observer.StatusReceived(&e.Status)
	return nil
}

// redactStatus removes our credentials from a status message, which in any state
// but completed may report a problem with them.
func (t *Tracker) redactStatus(status *a2a.Status) {
	if status.State == a2a.Completed || len(status.Message.Parts) == 0 {
		return
	}
	redactor := t.CredentialRedactor()
	for i, part := range status.Message.Parts {
		if part.Kind == a2a.TextPart || part.Kind == a2a.DataPart {
			status.Message.Parts[i].Value = redactor.JSON(part.Value)
		}
	}
}

func (t *Tracker) countEvent() error {
	t.eventCount++
	if limit := t.Client.options.MaxEvents; t.eventCount > limit {
		return fmt.Errorf("the task has not finished after %d events (--max-events)", limit)
	}
	return nil
}

// countRetainedBytes counts the bytes that the task will refer to once it has e.
func (t *Tracker) countRetainedBytes(e *a2a.Event, size int) error {
	switch e.Kind {
	case a2a.TaskEvent:
		if len(e.Artifacts) > 0 {
			t.retainedBytes, t.artifactBytes, t.artifactsUnconfirmed = size, nil, false
		}
	case a2a.ArtifactEvent:
		if t.artifactBytes == nil {
			t.artifactBytes = map[string]int{}
		}
		id := string(e.Artifact.ID)
		if !e.Append && id != "" { // it replaces the previous one
			t.retainedBytes -= t.artifactBytes[id]
			t.artifactBytes[id] = 0
		}
		t.artifactBytes[id] += size
		t.retainedBytes, t.artifactsUnconfirmed = t.retainedBytes+size, true
	case a2a.MessageEvent:
		t.retainedBytes += size
	case a2a.StatusEvent:
	}
	if t.retainedBytes > t.Client.options.MaxMessage {
		return ErrTooLarge
	}
	return nil
}
