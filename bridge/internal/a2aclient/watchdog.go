package a2aclient

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
)

const (
	// lingerTimeout is how long a stream may stay open after its final event.
	// Reading to the end keeps the connection, and artifacts that trail the status.
	lingerTimeout = 500 * time.Millisecond
	// silenceTimeout is how long a stream may have no event before the task is polled.
	silenceTimeout = 15 * time.Second
)

var (
	errLingered     = errors.New("the stream stayed open after its final event")
	errStreamSilent = errors.New("the stream went silent")
)

// watchdog aborts the response to a send once nothing more is expected of it.
// While that is silent it polls the task, and aborts only if the task is final:
// some agents cancel a task, or drop its artifacts, when its stream is closed.
// A nil watchdog does nothing.
type watchdog struct {
	ctx         context.Context
	abort       context.CancelCauseFunc
	client      *Client
	endpoint    *endpoint
	header      http.Header
	staleStatus string

	mu         sync.Mutex
	timer      *time.Timer // nil until first needed
	delay      time.Duration
	generation int // changes with each event
	taskID     []byte
	abortCause error // if not nil, the timer aborts instead of polling
}

// startWatchdog returns the context to make the request with.
func startWatchdog(ctx context.Context, t *Tracker, e *endpoint) (*watchdog, context.Context) {
	w := &watchdog{client: t.Client, endpoint: e, header: t.Header, staleStatus: t.staleStatus}
	w.ctx, w.abort = context.WithCancelCause(ctx)
	if t.Task.ID != nil {
		w.restart(t.Task.ID, false)
	}
	return w, w.ctx
}

// pause stops the timer while an event is handled, or memory is awaited.
func (w *watchdog) pause() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.generation++
	if w.timer != nil {
		w.timer.Stop()
	}
}

// resume undoes pause when there has been no event.
func (w *watchdog) resume() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.scheduleTimer(w.delay, w.abortCause)
	}
}

// restart starts the timer after an event.
func (w *watchdog) restart(taskID []byte, isFinal bool) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.taskID = taskID
	if isFinal {
		w.scheduleTimer(lingerTimeout, errLingered)
	} else {
		w.scheduleTimer(silenceTimeout, nil)
	}
}

// scheduleTimer requires w.mu.
func (w *watchdog) scheduleTimer(delay time.Duration, abortCause error) {
	w.delay, w.abortCause = delay, abortCause
	if w.timer == nil {
		w.timer = time.AfterFunc(delay, w.handleTimeout)
	} else {
		w.timer.Reset(delay)
	}
}

func (w *watchdog) handleTimeout() {
	w.mu.Lock()
	abortCause, taskID, generation := w.abortCause, w.taskID, w.generation
	w.mu.Unlock()
	if abortCause != nil {
		w.abort(abortCause)
		return
	}
	isFinal, err := w.pollTask(taskID)
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.generation != generation:
	case isFinal: // a live stream is about to say so too
		w.scheduleTimer(lingerTimeout, errStreamSilent)
	default:
		w.scheduleTimer(max(silenceTimeout, findRetryAfter(err)), nil)
	}
}

func (w *watchdog) pollTask(taskID []byte) (isFinal bool, err error) {
	ctx, cancel := context.WithTimeout(w.ctx, requestTimeout)
	defer cancel()
	poller := Tracker{Client: w.client, Header: w.header}
	defer poller.Memory.Release()
	err = poller.runRequest(ctx, w.endpoint, a2a.Request{Op: a2a.Get, TaskID: taskID}, nil, func(_ *Tracker, r *agentRequest, _ int) error {
		isFinal = r.event.Status.State.EndsStream() && Fingerprint(&r.event.Status) != w.staleStatus
		return nil
	})
	return isFinal, err
}

// stop ends the watchdog, and returns the outcome of a request that ended with err.
func (w *watchdog) stop(err error) error {
	if w == nil {
		return err
	}
	w.pause()
	cause := context.Cause(w.ctx)
	w.abort(nil)
	switch {
	case errors.Is(cause, errLingered):
		return nil
	case errors.Is(cause, errStreamSilent) && err != nil:
		return newTransportError(cause)
	}
	return err
}
