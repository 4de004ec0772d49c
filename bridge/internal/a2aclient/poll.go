package a2aclient

import (
	"context"
	"errors"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/wait"
)

const (
	initialPollInterval = 5 * time.Millisecond
	maxPollInterval     = 2 * time.Second
	initialRetryBackoff = 10 * time.Millisecond
	maxRetryBackoff     = 2 * time.Second
	// requestTimeout limits one attempt of a get or a cancel.
	requestTimeout = time.Minute
	// CancelTimeout limits [Tracker.Cancel], with its retries.
	CancelTimeout = 30 * time.Second
)

// Wait follows the task until it is terminal or interrupted, and sends no
// message. The result always comes from a get. A subscription only gives
// progress and triggers the get, since not every agent replays what was missed.
func (t *Tracker) Wait(ctx context.Context) error {
	canSubscribe := true
	for interval := wait.NewBackoff(initialPollInterval, maxPollInterval); ; {
		if err := t.requestWithRetry(ctx, a2a.Get, (*Tracker).applyEvent); err != nil {
			return err
		}
		if t.isFinal() {
			if t.artifactsUnconfirmed {
				return errors.New("the stream broke, and the agent has not kept the artifacts that were missed")
			}
			return nil
		}
		var err error
		if canSubscribe && t.endpoint.streams && t.staleStatus == "" {
			err = t.subscribe(ctx)
			canSubscribe = err == nil || isRetryable(err)
		}
		if err := wait.Sleep(ctx, max(interval.Next(), findRetryAfter(err))); err != nil {
			return err
		}
	}
}

// Refresh reads the task before a message is sent to it, and reports whether the
// agent returned it. An agent that does not implement get is no error.
func (t *Tracker) Refresh(ctx context.Context) (found bool, err error) {
	err = t.requestWithRetry(ctx, a2a.Get, (*Tracker).applyEvent)
	if isTransportError(err) {
		return false, err
	}
	t.eventCount = 0 // Send depends on the count of its own events
	return err == nil, nil
}

// Cancel cancels the task, if there is one that is not terminal.
func (t *Tracker) Cancel(ctx context.Context) error {
	if t.Task.ID == nil || t.Task.Status.State.Terminal() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, CancelTimeout)
	defer cancel()
	err := t.requestWithRetry(ctx, a2a.Cancel, func(*Tracker, *agentRequest, int) error { return nil })
	if errors.Is(err, ErrTaskNotFound) { // an earlier attempt may have purged it
		return nil
	}
	return err
}

// requestWithRetry makes an idempotent request about the task.
func (t *Tracker) requestWithRetry(ctx context.Context, op a2a.Op, handle eventHandler) error {
	for retry := (retryPolicy{timeout: t.Client.options.ResumeTimeout}); ; {
		attemptCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		err := t.tryEndpoints(func(e *endpoint) error {
			return t.runRequest(attemptCtx, e, a2a.Request{Op: op, TaskID: t.Task.ID}, nil, handle)
		})
		cancel()
		if !retry.waitForRetry(ctx, err) {
			return err
		}
	}
}

// retryPolicy allows retries, with backoff, for timeout after the first failure.
type retryPolicy struct {
	timeout  time.Duration
	deadline time.Time
	backoff  wait.Backoff
}

// waitForRetry waits until the request that failed with err may be repeated, and
// reports false if it may not. It honours Retry-After even past the deadline.
func (p *retryPolicy) waitForRetry(ctx context.Context, err error) bool {
	if !isRetryable(err) {
		return false
	}
	if p.deadline.IsZero() {
		p.deadline, p.backoff = time.Now().Add(p.timeout), wait.NewBackoff(initialRetryBackoff, maxRetryBackoff)
	}
	return time.Now().Before(p.deadline) && wait.Sleep(ctx, max(p.backoff.Next(), findRetryAfter(err))) == nil
}

var errSubscriptionDone = errors.New("the subscription has nothing more to deliver")

// subscribe returns nil when it is time for a get: the task is final, or the
// subscription has ended or has been silent for silenceTimeout.
func (t *Tracker) subscribe(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceTimeout, func() { cancel(errSubscriptionDone) })
	defer silence.Stop()
	err := t.runRequest(ctx, t.endpoint, a2a.Request{Op: a2a.Subscribe, TaskID: t.Task.ID}, nil, func(_ *Tracker, r *agentRequest, _ int) error {
		silence.Reset(silenceTimeout)
		if r.event.Status.State.EndsStream() {
			return errSubscriptionDone
		}
		t.Observer.StatusReceived(&r.event.Status)
		return t.countEvent()
	})
	if errors.Is(err, errSubscriptionDone) || errors.Is(context.Cause(ctx), errSubscriptionDone) {
		return nil
	}
	return err
}
