package httpserve

import (
	"bytes"
	"errors"
	"net"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Error is a handler's error, with what its HTTP response needs.
type Error struct {
	// Status is the HTTP status. If it is 0, Cause decides: 503 for a failure
	// that may pass, and otherwise 502.
	Status int
	// ID is the JSON-RPC id of the request as raw JSON, or nil if it is unknown.
	ID    []byte
	Cause error
	// Unparsed reports that the request could not be read, so that its path
	// may be missing.
	Unparsed bool
}

func (e *Error) Error() string { return e.Cause.Error() }

func (e *Error) Unwrap() error { return e.Cause }

// ErrNoRoute is what a router returns for a path that it does not serve.
var ErrNoRoute = Errorf(fasthttp.StatusNotFound, nil, "no endpoint has this path")

// NewError returns an [*Error]. It copies id.
func NewError(status int, id []byte, cause error) error {
	return &Error{Status: status, ID: bytes.Clone(id), Cause: cause}
}

// Errorf returns an [*Error] whose cause is JSON-RPC's "invalid request".
func Errorf(status int, id []byte, format string, args ...any) error {
	return NewError(status, id, jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, format, args...))
}

// WithID returns an [*Error] whose status follows from cause.
func WithID(id []byte, cause error) error { return NewError(0, id, cause) }

// MethodNotAllowed sets the Allow header, and returns the error for status 405.
func MethodNotAllowed(ctx *fasthttp.RequestCtx, allowed string) error {
	ctx.Response.Header.Set(fasthttp.HeaderAllow, allowed)
	return Errorf(fasthttp.StatusMethodNotAllowed, nil, "this endpoint takes %s", allowed)
}

// WriteError writes the response for err, unless that is nil. The body is that
// of the first protocol that claims the request, or else a JSON-RPC error.
func WriteError(ctx *fasthttp.RequestCtx, err error, protocols ...Protocol) {
	if err == nil {
		return
	}
	e := resolveError(err)
	ctx.SetStatusCode(e.Status)
	ctx.SetContentType("application/json")
	isRetryable := e.Status == fasthttp.StatusServiceUnavailable || e.Status == fasthttp.StatusTooManyRequests
	if isRetryable && len(ctx.Response.Header.Peek(fasthttp.HeaderRetryAfter)) == 0 {
		ctx.Response.Header.Set(fasthttp.HeaderRetryAfter, "1")
	}
	for _, p := range protocols {
		if p.WriteError != nil && p.WriteError(ctx, e) {
			return
		}
	}
	ctx.Response.SetBodyRaw(jsonrpc.AppendError(nil, e.ID, jsonrpc.AsError(e.Cause)))
}

// resolveError returns a new [*Error] for err, with its status set.
func resolveError(err error) *Error {
	resolved := Error{Cause: err}
	if e, ok := errors.AsType[*Error](err); ok {
		resolved = *e
	}
	switch {
	case resolved.Status != 0:
	case errors.Is(err, core.ErrBusy) || errors.Is(err, eventstore.ErrUnavailable) ||
		errors.Is(err, eventstore.ErrFull) || errors.Is(err, eventstore.ErrClosed):
		resolved.Status = fasthttp.StatusServiceUnavailable
	default:
		resolved.Status = fasthttp.StatusBadGateway
	}
	return &resolved
}

// convertReadError returns the error for a request whose headers or body could
// not be read. It never quotes err, which may quote a credential.
func (r *requestState) convertReadError(ctx *fasthttp.RequestCtx, err error) error {
	newError := func(status int, format string, args ...any) error {
		return &Error{Status: status, Cause: jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, format, args...), Unparsed: true}
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		ctx.SetConnectionClose()
		return newError(fasthttp.StatusRequestTimeout, "the request was not received within --read-timeout, now %s", r.server.opts.ReadTimeout)
	}
	r.closeAfterResponse(ctx)
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		return newError(fasthttp.StatusRequestHeaderFieldsTooLarge, "the request's headers are over the fixed limit of %d KiB", maxHeaderSize>>10)
	}
	return newError(fasthttp.StatusBadRequest, "the request is not well-formed HTTP/1.1")
}
