package remote

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// call is one request, from its POST to its response.
type call struct {
	*session
	id      core.CallID
	request outgoingMessage
	barrier <-chan struct{} // the POST waits for it
	ctx     context.Context
	stop    context.CancelFunc

	tracker   httpclient.SendTracker
	responded atomic.Bool
	detached  atomic.Bool // it waits for its response on the standalone stream
	// accepted is closed once the server has accepted the request, or never will.
	// For initialize, that is once the session is ready for other messages.
	accepted   chan struct{}
	acceptOnce sync.Once
}

const (
	// redialTimeout is how long a call that has not run waits for a server that was up before.
	redialTimeout = 10 * time.Second
	// maxHandshakeAttempts bounds the repeats of a handshake, which has no effects.
	maxHandshakeAttempts = 4
	// handshakeIdleTimeout is how long a handshake may be silent before it is
	// repeated. It leaves a server time to start, and to install itself first.
	handshakeIdleTimeout = core.RequestTimeout
)

func (s *session) newCall(id core.CallID, request outgoingMessage, barrier <-chan struct{}) *call {
	c := &call{session: s, id: id, request: request, barrier: barrier, accepted: make(chan struct{})}
	c.ctx, c.stop = context.WithCancel(s.ctx)
	return c
}

func (c *call) markAccepted() { c.acceptOnce.Do(func() { close(c.accepted) }) }

func (c *call) run() {
	err := c.prepareAndPost()
	if err != nil && c.ctx.Err() == nil { // otherwise the mux has ended it
		c.mux.End(c.id, err)
	}
	c.markAccepted()
	c.stop()
	c.releaseMessage(&c.request)
	c.mu.Lock()
	delete(c.calls, c.id)
	c.mu.Unlock()
	c.runningCalls.Add(-1)
}

// prepareAndPost returns the error to end the call with, or nil if its response
// has arrived or will arrive on the stream of the HTTP+SSE transport.
func (c *call) prepareAndPost() error {
	select {
	case <-c.barrier:
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
	if c.assumeHTTPSSE.Load() {
		if err := c.preferHTTPSSE(); err != nil {
			return err
		}
	}
	if c.toolHeaders != nil {
		c.request.params = c.toolHeaders.lookupParams(c.ctx, &c.request.source.Message)
	}
	releaseSlot, err := c.acquireConnSlot(c.ctx)
	if err != nil {
		return err
	}
	defer releaseSlot()
	if !c.request.isHandshake() {
		c.request.key = c.route.Load().newKey()
	}
	return c.postUntilAccepted()
}

// postUntilAccepted repeats the POST while the call is known not to have run, or
// is a handshake. [call.resume] takes over once a call may have run.
func (c *call) postUntilAccepted() error {
	backoff, corrected := newRetryBackoff(redialTimeout), false
	for attempt := 1; !c.isLost(); attempt++ {
		r := c.route.Load()
		err := c.postOnce(r)
		switch rejection := asHTTPError(err); {
		case err == nil || c.responded.Load():
			return nil
		case isSessionExpired(err, r):
			_ = c.markLost(err)
			return core.ErrNotRun
		case errors.Is(err, errEndpointEvent) && !corrected && c.canFallBack(r):
			corrected = true
			if err := c.openHTTPSSE(c.ctx); err != nil {
				return err
			}
		case rejection != nil && !corrected && c.correctRequest(r, rejection):
			corrected = true
		case rejection != nil:
			// A bridge responds with 503 while it drains, and a replacement may follow.
			if c.request.key == nil || rejection.status != http.StatusServiceUnavailable || !backoff.sleep(c.ctx, err, 0) {
				return rejection.callError()
			}
		case isOAuthError(err):
			return err
		case !c.tracker.Sent():
			if !c.reached.Load() || !isRetryable(err) || !backoff.sleep(c.ctx, err, 0) {
				return c.newUnreachableError(err)
			}
		case errors.Is(err, httpclient.ErrRedirect) || errors.Is(err, errNotMCP) || errors.Is(err, errEndpointEvent):
			return err
		case !c.request.isHandshake():
			return newUnknownOutcomeError(err)
		case attempt >= maxHandshakeAttempts || !isRetryable(err) || !backoff.sleep(c.ctx, err, 0):
			return c.newUnreachableError(err)
		}
	}
	_ = c.markLost(nil)
	return core.ErrNotRun
}

// postOnce posts the request and reads its response, resuming if necessary. Only
// the rejection of this POST is returned as an [*httpError].
func (c *call) postOnce(r *route) error {
	reader := acquireReader(c.session, c)
	defer releaseReader(reader)
	gap := c.standalone.nextGap()
	resp, err := c.postMessage(c.tracker.Track(c.ctx), r, &c.request)
	if err == nil && !httpclient.IsSuccess(resp) {
		err = readHTTPError(resp)
	}
	backoff := newRetryBackoff(c.options.ResumeTimeout)
	switch {
	case err != nil && c.request.key != nil && c.tracker.Sent() && isNetworkFailure(err):
		return c.resume(reader, &backoff, err)
	case err != nil:
		return err
	case r.httpSSE:
		httpclient.DiscardBody(resp)
		return nil
	case c.request.method != core.MethodInitialize:
		c.markAccepted()
	case c.era == core.Legacy && r.version == "":
		announced := newSessionRoute(r.postURL, resp.Header)
		c.route.Store(announced)
		if announced.idleTimeout > 0 {
			httpclient.SetIdleTimeout(resp, announced.idleTimeout)
		}
	}
	if httpclient.HasContentType(resp, sse.ContentType) {
		err = reader.readStream(resp, &backoff)
	} else {
		err = reader.readJSON(resp)
	}
	switch {
	case c.responded.Load():
		return nil
	case resp.StatusCode == http.StatusAccepted && c.era == core.Legacy:
		return c.waitOnStandaloneStream(gap)
	case errors.Is(err, errNotMCP) || errors.Is(err, errEndpointEvent):
		return err
	}
	return c.resume(reader, &backoff, err)
}

// isNetworkFailure reports whether a POST failed between us and the server, in a
// way that a repeat may overcome.
func isNetworkFailure(err error) bool {
	e := asHTTPError(err)
	if e == nil {
		return isRetryable(err) && !isOAuthError(err)
	}
	return e.status == http.StatusRequestTimeout || e.status == http.StatusBadGateway || e.status == http.StatusGatewayTimeout ||
		e.status == http.StatusServiceUnavailable && e.rpcError == nil
}

// correctRequest fixes the cause of a rejection, and reports whether to post
// again. The server has rejected the request before running it.
func (c *call) correctRequest(r *route, rejection *httpError) bool {
	switch code := rejection.rpcCode(); {
	case c.era == core.Modern && code == core.CodeHeaderMismatch:
		stale := c.request.params
		c.request.params = c.toolHeaders.refreshParams(c.ctx, &c.request.source.Message)
		return stale != nil || c.request.params != nil
	case c.era == core.Modern && code == core.CodeUnsupportedVersion:
		// During a rolling upgrade, it may list the revision that it rejected.
		return bytes.Contains(jsonrpc.Get(rejection.rpcError.Data, "supported"), []byte(core.Version20260728))
	case c.canFallBack(r) && rejection.suggestsHTTPSSE():
		err := c.openHTTPSSE(c.ctx)
		if err != nil {
			c.log.Debug("the server has no HTTP+SSE transport either", "error", err)
		}
		if isOAuthError(err) || errors.Is(err, errForeignEndpoint) {
			rejection.rpcError = jsonrpc.AsError(err)
		}
		return err == nil
	}
	return false
}

// fail ends the call with err in place of its response, and closes its stream.
func (c *call) fail(err error) {
	c.responded.Store(true)
	c.mux.End(c.id, err)
	c.stop()
}

// recordResponse marks the call as responded, and returns the response as the
// client should see it.
func (c *call) recordResponse(response *core.Message) *core.Message {
	switch {
	case c.responded.Swap(true):
	case c.toolHeaders != nil && c.request.method == core.MethodListTools:
		response = c.toolHeaders.removeInvalidTools(response)
	case c.era == core.Legacy && c.request.method == core.MethodInitialize:
		c.completeHandshake(response)
	}
	if c.detached.Load() {
		c.stop()
	}
	return response
}
