package remote

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/sse"
)

// responseReader reads the messages of one JSON response, or of one stream over
// all its connections.
type responseReader struct {
	session *session
	call    *call         // whose stream this is, or nil; in the modern era, never nil
	sent    *http.Request // of the current connection, with its credentials

	lastEventID []byte
	retryDelay  time.Duration // the delay between connections that the server asked for
	hadMessage  bool

	events  sse.Reader
	body    []byte
	large   largeMessage
	message core.Message
}

var readerPool = sync.Pool{New: func() any { return new(responseReader) }}

func acquireReader(s *session, c *call) *responseReader {
	r := readerPool.Get().(*responseReader)
	r.session, r.call, r.lastEventID, r.retryDelay, r.hadMessage = s, c, r.lastEventID[:0], 0, false
	// Other calls depend on a stream that belongs to none, so that skips an oversized message.
	r.large = largeMessage{skipOversized: c == nil, buffer: budget.Buffer{Budget: s.options.Budget, Capacity: s.options.MaxMessage}}
	return r
}

func releaseReader(r *responseReader) {
	r.large.reset()
	r.session, r.call, r.sent, r.message, r.body = nil, nil, nil, core.Message{}, buffer.Reset(r.body)
	r.events.Reset(nil, 0)
	readerPool.Put(r)
}

func (r *responseReader) beginResponse(resp *http.Response) {
	r.sent, r.large.buffer.Cancel = resp.Request, r.session.ctx.Done()
	if r.call != nil {
		r.large.buffer.Cancel = r.call.ctx.Done()
	}
}

func (r *responseReader) beginStream(resp *http.Response) {
	r.beginResponse(resp)
	r.events.Reset(resp.Body, r.smallMessageLimit())
	r.events.Overflow = &r.large
}

// smallMessageLimit is the size above which a message is collected in r.large.
func (r *responseReader) smallMessageLimit() int {
	return min(budget.SmallMessage, r.session.options.MaxMessage)
}

// connectionSummary is how one connection of a stream went.
type connectionSummary struct {
	hadEvent, hadMessage, endedCleanly bool
	lifetime                           time.Duration // without a final silence
}

// readStream reads and closes one connection of a stream, and returns why it ended.
func (r *responseReader) readStream(resp *http.Response, backoff *retryBackoff) error {
	defer resp.Body.Close()
	opened := time.Now()
	r.beginStream(resp)
	summary, err := r.readEvents()
	summary.lifetime = time.Since(opened)
	switch {
	case errors.Is(err, httpclient.ErrIdleTimeout):
		summary.lifetime -= r.session.route.Load().idleTimeout
	case errors.Is(err, io.EOF):
		summary.endedCleanly, err = true, errStreamEnded
		summary.hadEvent = summary.hadEvent || r.retryDelay > 0 // an earlier retry field still applies
	}
	backoff.recordConnection(summary)
	return err
}

// readEvents dispatches the stream's messages until its connection ends.
func (r *responseReader) readEvents() (summary connectionSummary, err error) {
	// The end should follow the response, and reading it lets the connection be reused.
	const lingerTimeout = time.Second
	defer r.large.reset()
	for lingering := false; ; summary.hadEvent = true {
		event, err := r.events.Next()
		if errors.Is(err, sse.ErrTooLarge) {
			err = errTooLarge
		}
		if err != nil {
			return summary, err
		}
		if len(event.ID) > 0 {
			r.lastEventID = append(r.lastEventID[:0], event.ID...)
		}
		if event.Retry > 0 {
			r.retryDelay = event.Retry
		}
		switch string(event.Name) {
		case "", "message":
			if event.Overflowed || len(event.Data) > 0 {
				summary.hadMessage, r.hadMessage = true, true
				r.dispatchPayload(event.Data, event.Overflowed)
			}
		case endpointEvent:
			if r.call != nil && r.call.request.isHandshake() && !r.hadMessage {
				return summary, errEndpointEvent
			}
		}
		r.large.reset()
		if c := r.call; c != nil && !lingering && c.responded.Load() {
			lingering = true
			defer time.AfterFunc(lingerTimeout, c.stop).Stop()
		}
	}
}

// readJSON reads and closes a response that is not a stream. If that lacks the
// call's response, the error wraps [errNotMCP].
func (r *responseReader) readJSON(resp *http.Response) error {
	const minRead = 4 << 10
	defer resp.Body.Close()
	defer r.large.reset()
	if resp.ContentLength > int64(r.session.options.MaxMessage) {
		return errTooLarge
	}
	r.beginResponse(resp)
	for overflowed := false; ; {
		r.body = buffer.Grow(r.body, minRead)
		n, err := resp.Body.Read(r.body[len(r.body):cap(r.body)])
		r.body = r.body[:len(r.body)+n]
		if overflowed || len(r.body) > r.smallMessageLimit() {
			if _, err := r.large.Write(r.body); err != nil {
				return err
			}
			overflowed, r.body = true, r.body[:0]
		}
		if errors.Is(err, io.EOF) {
			r.dispatchPayload(r.body, overflowed)
			if r.call.responded.Load() {
				return nil
			}
			return fmt.Errorf("%w: it responded with HTTP %d, %.60q and no JSON-RPC response", errNotMCP, resp.StatusCode, resp.Header.Get("Content-Type"))
		}
		if err != nil {
			return err
		}
	}
}
