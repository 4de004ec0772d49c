package httpserve

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/budget"
)

const (
	// smallBodySize is how much of a body is read along with the headers. Up to
	// that size, a body costs less than its connection, and is not budgeted.
	smallBodySize = 8 << 10
	// readChunkSize is how much of a body must arrive within each read timeout.
	readChunkSize = 64 << 10
	// maxAnonymousBodySize limits a body at an endpoint that needs no credential.
	maxAnonymousBodySize = smallBodySize
)

var errBudgetExhausted = NewError(fasthttp.StatusServiceUnavailable, nil, errors.New("too many large requests are in flight; see --max-in-flight"))

func (r *requestState) maxBodySize() int {
	if r.builtin != nil {
		return maxAnonymousBodySize
	}
	return r.server.opts.MaxMessage
}

func (r *requestState) newTooLargeError() error {
	limit := humanize.IBytes(uint64(r.maxBodySize()))
	if r.builtin != nil {
		return Errorf(fasthttp.StatusRequestEntityTooLarge, nil, "the body is over this endpoint's limit of %s", limit)
	}
	return Errorf(fasthttp.StatusRequestEntityTooLarge, nil, "the message is over the limit of %s; see --max-message", limit)
}

// isBodyPending reports whether the body, being large or of unknown size, is
// still to be read.
func isBodyPending(ctx *fasthttp.RequestCtx) bool { return ctx.RequestBodyStream() != nil }

// checkBodyHeaders rejects a body that is declared too large, or compressed.
func (r *requestState) checkBodyHeaders(ctx *fasthttp.RequestCtx) error {
	switch encoding := ctx.Request.Header.ContentEncoding(); {
	case ctx.Request.Header.ContentLength() > r.maxBodySize():
		return r.newTooLargeError()
	case len(encoding) > 0 && !bytes.EqualFold(encoding, []byte("identity")):
		ctx.Response.Header.Set(fasthttp.HeaderAcceptEncoding, "identity") // RFC 9110, section 15.5.16
		return Errorf(fasthttp.StatusUnsupportedMediaType, nil, "Content-Encoding %.40q is not supported; send the body uncompressed", encoding)
	}
	return nil
}

// readBody makes PostBody return the whole body. Memory follows the bytes that
// arrive, not those declared, so a sender that stalls holds little.
func (r *requestState) readBody(ctx *fasthttp.RequestCtx) error {
	stream, size := ctx.RequestBodyStream(), ctx.Request.Header.ContentLength()
	if stream == nil {
		return nil
	}
	maxSize := r.maxBodySize()
	if size < 0 {
		size = maxSize + 1 // chunked: the end shows as io.EOF
	}
	timeout := r.server.opts.ReadTimeout
	for {
		n := min(size-len(r.body.Data), smallBodySize)
		if len(r.body.Data) > 0 {
			n = min(size-len(r.body.Data), readChunkSize)
			if !r.server.opts.Budget.Reserve(&r.reservation, budget.Requests, n, timeout, nil) {
				return errBudgetExhausted
			}
			if err := ctx.SetReadDeadline(time.Now().Add(timeout)); err != nil {
				return r.convertReadError(ctx, err)
			}
		}
		r.body.Grow(n)
		for end := len(r.body.Data) + n; len(r.body.Data) < end; {
			n, err := stream.Read(r.body.Data[len(r.body.Data):end])
			r.body.Data = r.body.Data[:len(r.body.Data)+n]
			switch {
			case len(r.body.Data) > maxSize:
				return r.newTooLargeError()
			case err == io.EOF && len(r.body.Data) < ctx.Request.Header.ContentLength():
				return r.convertReadError(ctx, io.ErrUnexpectedEOF)
			case err == io.EOF || len(r.body.Data) == size:
				ctx.Request.SetBodyRaw(r.body.Data)
				return nil
			case err != nil:
				return r.convertReadError(ctx, err)
			}
		}
	}
}

// WithBodyCopies calls process, which holds up to count copies of the request's body. For a
// large body it first reserves that memory, and fails with 503 if there is none in time.
func WithBodyCopies(ctx *fasthttp.RequestCtx, count int, process func() error) error {
	r, size := requestStateOf(ctx), count*len(ctx.PostBody())
	memory := r.server.opts.Budget
	if len(ctx.PostBody()) <= budget.SmallMessage {
		return process()
	}
	if !memory.Reserve(&r.reservation, budget.Requests, size, r.server.opts.ReadTimeout, nil) {
		return errBudgetExhausted
	}
	defer memory.Shrink(&r.reservation, size)
	defer budget.ReportGarbage(size)
	return process()
}

// releaseBody runs when the handler returns, so a stream holds no body.
func (r *requestState) releaseBody(ctx *fasthttp.RequestCtx) {
	if isBodyPending(ctx) && !ctx.Response.ConnectionClose() {
		r.closeAfterResponse(ctx)
	}
	ctx.Request.SetBodyRaw(nil)
	r.body.Reset()
	r.server.opts.Budget.Release(&r.reservation)
}
