package stdio2http

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/idempotency"
)

var keepAliveMillis = strconv.FormatInt(httpserve.KeepAliveInterval.Milliseconds(), 10)

// announceIdempotency tells the client of a new session that it may repeat a POST
// under a key, and how long a live connection can be silent.
func announceIdempotency(header *fasthttp.ResponseHeader) {
	header.Set(idempotency.SupportHeader, idempotency.SupportValue)
	header.Set(idempotency.KeepAliveHeader, keepAliveMillis)
}

// keyClaim is the Idempotency-Key of a POST that is the first to use it. The zero
// value is that of a POST without a key.
type keyClaim struct {
	table   *idempotency.Table // nil once committed
	request idempotency.Request
}

// claimKey sets b.claim, unless the POST has no key or is a repeat. For a repeat
// it returns the stream of the first POST, which is 0 if that had none.
func (s *session) claimKey(ctx *fasthttp.RequestCtx, b *postBody, accepts acceptedTypes) (stream eventstore.StreamID, repeat bool, err error) {
	value := ctx.Request.Header.Peek(idempotency.Header)
	if value == nil {
		return 0, false, nil
	}
	key, err := idempotency.ParseKey(value)
	if err != nil {
		return 0, false, httpserve.Errorf(fasthttp.StatusBadRequest, b.errorID(), "%v", err)
	}
	var variant uint8 // a stream that was written for SSE cannot be served as JSON
	if accepts.prefersEvents && b.requestCount > 0 {
		variant = 1
	}
	s.loadKeys.Do(func() { s.keys = idempotency.LoadTable(s.journal) })
	request := idempotency.NewRequest(key, ctx.PostBody(), variant)
	stream, repeat, err = s.keys.Claim(request)
	switch {
	case errors.Is(err, idempotency.ErrKeyReused):
		return 0, false, httpserve.Errorf(fasthttp.StatusUnprocessableEntity, b.errorID(), "%v", err)
	case err != nil:
		return 0, false, httpserve.Errorf(fasthttp.StatusGone, b.errorID(), "%v; see --retention and --store-size", err)
	case !repeat:
		b.claim = keyClaim{s.keys, request}
	}
	return stream, repeat, nil
}

func (c *keyClaim) isHeld() bool { return c.table != nil }

func (c *keyClaim) commit(stream eventstore.StreamID) error {
	table := c.table
	if table == nil {
		return nil
	}
	c.table = nil
	return table.Commit(c.request, stream)
}

// abort frees the key of a POST that was rejected before it was committed.
func (c *keyClaim) abort() {
	if c.isHeld() {
		c.table.Abort(c.request)
	}
}

// commitKey stores the key with the stream, before any call starts. If that
// fails, it ends the calls.
func (w *responseWriter) commitKey(claim *keyClaim) error {
	stream := w.stream
	if w.session.isHTTPSSE {
		stream = 0 // its responses are on the session's one stream
	}
	err := claim.commit(stream)
	if err != nil {
		for i := range w.calls {
			w.calls[i].Deliver(core.NewError(fmt.Errorf("the call was not run, as its %s could not be stored: %w", idempotency.Header, err)))
		}
	}
	return err
}

// serveRepeat responds to a repeated POST with the first one's stream, from its start.
func (s *session) serveRepeat(ctx *fasthttp.RequestCtx, b *postBody, stream eventstore.StreamID, accepts acceptedTypes, prime bool) error {
	if stream == 0 {
		ctx.SetStatusCode(fasthttp.StatusAccepted)
		return nil
	}
	cursor, err := s.journal.Read(stream, 0)
	switch {
	case errors.Is(err, eventstore.ErrGap):
		return httpserve.Errorf(fasthttp.StatusGone, b.errorID(),
			"the request with this %s has run and is not run again, but %v; see --retention and --store-size", idempotency.Header, err)
	case err != nil:
		return toHTTPError(b.errorID(), err)
	}
	s.frontend.options.Stats.Resumes.Add(1)
	return s.serveResponseStream(ctx, b, stream, cursor, accepts, prime)
}
