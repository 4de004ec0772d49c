package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/agentbridge/agentbridge/internal/sse"
)

// caller speaks one protocol, for one call at a time, and passes what it
// receives to a [checker]. The requests that it returns are valid until the next.
type caller interface {
	// start returns the request that starts the checker's call.
	start() []byte
	// receive takes an event, and reports whether the call has advanced.
	receive(e sse.Event) (advanced bool)
	// position returns what the call can be resumed from, if anything.
	position() []byte
	// resume returns the request that resumes the call from there.
	resume() []byte
	// formatToolCall returns a request that is not part of the load, for the same tool.
	formatToolCall(arguments string) []byte
	// finish makes the checks that need the whole call.
	finish()
}

const (
	// trailingEventTimeout is how long a stream that stays open is watched for more.
	trailingEventTimeout = 100 * time.Millisecond
	// defaultRetryDelay separates attempts when the endpoint names no delay.
	defaultRetryDelay = 50 * time.Millisecond
)

var (
	errNoIDs = errors.New("the endpoint sends no event ids, so a cut stream cannot be resumed")
	errEnded = errors.New("the stream ended")
)

// worker makes one call after another on a connection of its own.
type worker struct {
	options       *Options
	recorder      *recorder
	sessionNumber int // from 1, or 0 unless calls share sessions
	conn          *conn
	checker       *checker
	caller        caller
	cutter        *cutter
	spec          *callSpec
	keyedRequest  []byte // the current request, if it has an Idempotency-Key
	// control makes the requests around a call. It is nil if there are none.
	control *controlConn

	lastActivity   time.Time     // the end of the last response that advanced a call
	disconnectTime time.Time     // when the stream broke, until it has resumed
	endTime        time.Time     // when the call's result came
	retryInterval  time.Duration // the stream's retry field
	outage         bool          // the call has met a failure other than a deliberate cut
	hadResult      bool          // an earlier call had a result
}

// makeCall makes one call and records it. An error means that no more can be made.
func (w *worker) makeCall(ctx context.Context, number int64, due time.Time) error {
	w.checker.reset(number)
	w.cutter.reset(number)
	w.disconnectTime, w.retryInterval, w.outage = time.Time{}, 0, false
	run := w.runCall
	if w.options.SessionPerCall {
		run = w.runCallInNewSession
	}
	err := run(ctx)
	w.caller.finish()
	if ctx.Err() != nil && !w.checker.ended && w.checker.fault == "" {
		return nil // interrupted, which is not the endpoint's fault
	}
	w.hadResult = w.hadResult || w.checker.counts.Calls > 0
	w.recorder.recordCall(w, number, w.endTime.Sub(due))
	return err
}

func (w *worker) runCallInNewSession(ctx context.Context) error {
	s, err := w.control.openSession(ctx)
	for errors.Is(err, errNotSent) {
		if abortErr := w.waitForRetry(ctx, err); abortErr != nil {
			return abortErr
		}
		s, err = w.control.openSession(ctx)
	}
	defer w.control.closeSession(ctx, s)
	w.lastActivity = time.Now()
	w.caller = newMCPCaller(s, w.conn.endpoint, w.options.Tool, w.spec, w.checker)
	if err == nil {
		return w.runCall(ctx)
	}
	if ctx.Err() == nil {
		w.checker.recordError(err.Error())
	}
	return nil
}

// runCall makes the call, with an early cut if one is drawn.
func (w *worker) runCall(ctx context.Context) error {
	request, cutsEarly := w.caller.start(), w.cutter.shouldCutEarly()
	hasKey := cutsEarly || w.options.IdempotencyKeys
	if hasKey {
		w.keyedRequest = appendWithNewKey(w.keyedRequest[:0], request)
		request = w.keyedRequest
	}
	if cutsEarly {
		w.cutBeforeResponse(ctx, request)
	}
	err := w.sendUntilEnded(ctx, request, hasKey)
	if err == nil && w.checker.counts.Cuts.Early > 0 {
		w.checkRunCount(ctx)
	}
	return err
}

// sendUntilEnded sends request, and resumes its stream until the call ends or
// times out. Only a request that hasKey is repeated once it may have been received.
func (w *worker) sendUntilEnded(ctx context.Context, request []byte, hasKey bool) error {
	for resuming := false; ; {
		advanced, err := w.sendAndRead(ctx, request, resuming)
		if ctx.Err() != nil {
			return nil
		}
		if advanced || w.checker.ended {
			w.lastActivity = time.Now()
		}
		if w.checker.ended {
			return nil
		}
		w.outage = w.outage || !errors.Is(err, errCut) && !errors.Is(err, errEnded)
		resuming = len(w.caller.position()) > 0
		if resuming {
			if w.disconnectTime.IsZero() {
				w.disconnectTime = time.Now()
			}
			request = w.caller.resume()
		}

		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, errNotSent):
			w.checker.recordLoss(fmt.Errorf("nothing happened for %v (--patience)", w.options.StallTimeout))
			return nil
		case resuming && (errors.Is(err, errCut) || advanced && w.retryInterval == 0):
			continue
		case resuming && isFinal(err):
			w.checker.recordLoss(fmt.Errorf("resuming got %w", err))
			return nil
		case hasKey && !isFinal(err): // the repeat cannot run the tool again
		case !resuming && !errors.Is(err, errNotSent) && !isBusy(err):
			return w.endUnresumableCall(ctx, err)
		}
		if abortErr := w.waitForRetry(ctx, err); abortErr != nil {
			if resuming && ctx.Err() == nil {
				w.checker.recordLoss(abortErr)
			}
			return abortErr
		}
	}
}

// endUnresumableCall ends a call that failed before it gave a cursor. It is not
// sent again, since it may have run.
func (w *worker) endUnresumableCall(ctx context.Context, err error) error {
	statusErr, rejected := errors.AsType[*statusError](err)
	switch {
	case errors.Is(err, errNoResponse), rejected && isGatewayFailure(statusErr.status):
		w.checker.counts.Unanswered++
		return w.waitForRetry(ctx, err)
	case rejected && w.isSessionExpired(statusErr.status):
		return fmt.Errorf("the endpoint no longer knows session %d: %w", w.sessionNumber, err)
	case rejected:
		w.checker.recordError(err.Error())
		w.lastActivity = time.Now()
	default:
		w.checker.recordLoss(fmt.Errorf("%w, and there is nothing to resume from", err))
		w.lastActivity = time.Now()
	}
	return nil
}

// isSessionExpired reports whether a status says that the session is unknown. MCP has
// 404 for that, but many servers respond 400 to a call that they accepted before.
func (w *worker) isSessionExpired(status int) bool {
	return w.sessionNumber > 0 && (status == http.StatusNotFound || status == http.StatusBadRequest && w.hadResult)
}

// waitForRetry waits before another attempt, or returns why there will be none.
func (w *worker) waitForRetry(ctx context.Context, cause error) error {
	delay := retryDelay(cause)
	if errors.Is(cause, errEnded) && w.retryInterval > 0 {
		delay = w.retryInterval
	}
	if sleepWithin(ctx, delay, w.lastActivity.Add(w.options.StallTimeout)) {
		return nil
	}
	return fmt.Errorf("gave up after %v (--patience): %w", w.options.StallTimeout, cause)
}

// sendAndRead sends one request and takes in its response. The error says why the
// response stopped, and matters only if the call has not ended.
func (w *worker) sendAndRead(ctx context.Context, request []byte, resuming bool) (advanced bool, err error) {
	if err := w.conn.send(ctx, request, w.options.StallTimeout); err != nil {
		return false, err
	}
	defer w.conn.release()
	if err := w.conn.readStatusError(); err != nil {
		return false, err
	}
	if resuming && w.conn.header.StatusCode() == http.StatusNoContent {
		return false, &statusError{status: http.StatusNoContent}
	}
	advanced, err = w.readEvents()
	if w.options.StormEvery > 0 && w.cutter.unmarkResumable() {
		w.conn.close()
		if !w.checker.ended && !errors.Is(err, errCut) {
			w.checker.counts.Cuts.Storm++
			err = errCut
		}
	}
	return advanced, err
}

// readEvents takes in events until the response ends or is cut.
func (w *worker) readEvents() (advanced bool, err error) {
	for {
		event, err := w.conn.nextEvent()
		if errors.Is(err, io.EOF) {
			return advanced, errEnded
		} else if err != nil {
			return advanced, err
		}
		if event.Retry > 0 {
			w.retryInterval = event.Retry
		}
		if name := event.Name; len(name) > 0 && string(name) != "message" && string(name) != "error" {
			event.Data = nil // a keep-alive, say, which clients pass over
		}
		if endedBefore := w.checker.ended; !w.caller.receive(event) || endedBefore {
			continue
		}
		if !w.disconnectTime.IsZero() {
			w.recorder.recordResume(time.Since(w.disconnectTime))
			w.disconnectTime = time.Time{}
		}
		resumable := len(w.caller.position()) > 0
		if resumable && !advanced && w.options.StormEvery > 0 {
			w.cutter.markResumable(w.conn.tcp)
		}
		advanced = true
		if w.checker.ended {
			w.endTime = time.Now()
			w.conn.setReadTimeout(trailingEventTimeout)
			continue
		}
		w.conn.setReadTimeout(w.options.StallTimeout)
		if w.cutter.shouldCut() {
			if resumable {
				w.cutter.cutStream(w.conn, &w.checker.counts.Cuts)
				return true, errCut
			}
			w.checker.addFault(&w.checker.counts.Unresumable, "%v", errNoIDs)
		}
		if resumable && w.cutter.stormPending.Load() {
			return true, net.ErrClosed // what is still buffered goes with the connection
		}
	}
}

// isBusy reports whether the endpoint declined a request, and invites another try.
func isBusy(err error) bool {
	statusErr, ok := errors.AsType[*statusError](err)
	return ok && (statusErr.status == http.StatusServiceUnavailable || statusErr.status == http.StatusTooManyRequests)
}

// isFinal reports whether another attempt to resume cannot help. A conflict can
// pass: the endpoint has yet to notice that the last connection is gone.
func isFinal(err error) bool {
	statusErr, ok := errors.AsType[*statusError](err)
	return ok && statusErr.status < http.StatusInternalServerError && statusErr.status != http.StatusConflict && !isBusy(err)
}

func isGatewayFailure(status int) bool {
	return status == http.StatusBadGateway || status == http.StatusGatewayTimeout
}

func retryDelay(cause error) time.Duration {
	if statusErr, ok := errors.AsType[*statusError](cause); ok {
		return max(statusErr.retryAfter, defaultRetryDelay)
	}
	return defaultRetryDelay
}

// sleepWithin waits for delay. It reports false if the context ends first, or at
// once if the wait would pass a deadline that is not zero.
func sleepWithin(ctx context.Context, delay time.Duration, deadline time.Time) bool {
	if !deadline.IsZero() && time.Until(deadline) < delay {
		return false
	}
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
		return false
	}
}
