package httpserve

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"
	"runtime/debug"
	"slices"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Handler writes the response to a request, or returns an error for the server
// to write; see [WriteError]. If the error says that another node owns what the
// request needs, the server forwards the request to that node, so it must not
// have had any effect yet.
//
// The body from PostBody is complete, may be modified, and is valid only until
// the handler returns.
type Handler func(ctx *fasthttp.RequestCtx) error

// Protocol is what a frontend tells the server about its requests, for the
// checks that run before its handler. Each field is optional.
type Protocol struct {
	// WriteError sets the body for e and reports true, if the request is one
	// whose errors are not JSON-RPC's.
	WriteError func(ctx *fasthttp.RequestCtx, e *Error) bool
	// IsPublicPath reports whether a credential is optional in a GET or HEAD of
	// a path, which is still percent-encoded; see [Principal.IsAnonymous].
	IsPublicPath func(path []byte) bool
	// CompletesRequest reports whether a request lets an open one finish, as a
	// cancellation does. [Options.MaxConcurrent] does not reject those.
	CompletesRequest func(ctx *fasthttp.RequestCtx) bool
}

// serveClient serves a request from the public listener.
func (s *Server) serveClient(ctx *fasthttp.RequestCtx) {
	r := s.acquireRequestState(ctx)
	s.respond(ctx, r, (*requestState).dispatch)
	r.releaseBody(ctx)
	s.finishResponse(ctx)
	if !ctx.Request.Header.IsHTTP11() && ctx.Response.IsBodyStream() && ctx.Response.Header.ContentLength() < 0 {
		writeUnchunked(ctx)
	}
}

// checkExpectation handles "Expect: 100-continue". It rejects a request from
// its headers, so that the client does not send the body in vain.
func (s *Server) checkExpectation(ctx *fasthttp.RequestCtx) int {
	r := s.acquireRequestState(ctx)
	s.respond(ctx, r, (*requestState).checkHeaders)
	if ctx.Response.StatusCode() == fasthttp.StatusOK {
		return fasthttp.StatusContinue
	}
	r.closeAfterResponse(ctx)
	s.finishResponse(ctx)
	return ctx.Response.StatusCode()
}

// rejectUnparsed is fasthttp's handler for a request that it could not read.
func (s *Server) rejectUnparsed(ctx *fasthttp.RequestCtx, err error) {
	WriteError(ctx, s.acquireRequestState(ctx).convertReadError(ctx, err), s.protocols...)
	s.finishResponse(ctx)
}

// respond runs step, and writes the response for its error or its panic.
func (s *Server) respond(ctx *fasthttp.RequestCtx, r *requestState, step func(*requestState, *fasthttp.RequestCtx) error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.opts.Logger.Error("a handler panicked", "cause", cause, "stack", string(debug.Stack()))
			ctx.Response.Reset()
			WriteError(ctx, errPanic, s.protocols...)
		}
	}()
	WriteError(ctx, step(r, ctx), s.protocols...)
}

var errPanic = NewError(fasthttp.StatusInternalServerError, nil, errors.New("internal error; the bridge's log has the cause"))

// finishResponse runs after the handler, which may have reset the headers.
func (s *Server) finishResponse(ctx *fasthttp.RequestCtx) {
	if origin := ctx.Request.Header.Peek(fasthttp.HeaderOrigin); len(origin) > 0 && s.origins.allowsOrigin(origin) {
		setCORSHeaders(ctx, origin)
	}
	if status := ctx.Response.StatusCode(); status >= fasthttp.StatusBadRequest && s.opts.OnErrorStatus != nil {
		s.opts.OnErrorStatus(status)
	}
}

// checkHeaders applies the checks that need no body. It sets r.principal, and
// r.builtin if the request is for one of the server's own endpoints.
func (r *requestState) checkHeaders(ctx *fasthttp.RequestCtx) error {
	s := r.server
	origin := ctx.Request.Header.Peek(fasthttp.HeaderOrigin)
	switch {
	case len(origin) > 0 && !s.origins.allowsOrigin(origin):
		return Errorf(fasthttp.StatusForbidden, nil, "the origin %.100q may not call this server; see --allow-origin", origin)
	case s.opts.Auth == nil && !s.origins.allowsHost(ctx):
		return Errorf(fasthttp.StatusForbidden, nil, "the host %.100q is not this server's; see --public-url", ctx.Host())
	case s.origins.rejectsProxiedClients && isProxiedFromRemoteClient(&ctx.Request.Header):
		return Errorf(fasthttp.StatusForbidden, nil, "a proxy forwarded this request from another machine, and the server has no authentication; see --public-url")
	case hasDotDotSegment(ctx.URI().PathOriginal()):
		return Errorf(fasthttp.StatusBadRequest, nil, `the path has a ".." segment`)
	}
	r.builtin = s.findBuiltinHandler(ctx)
	if r.builtin == nil && s.opts.Auth != nil {
		principal, err := s.opts.Auth.Authenticate(ctx)
		switch {
		case err == nil:
			r.principal = principal
		case errors.Is(err, ErrNoCredential) && s.isPublicRequest(ctx):
			// The challenge stays, to say that a credential would change the response
			// (RFC 9110, section 11.6.1).
		default:
			return err
		}
	}
	return r.checkBodyHeaders(ctx)
}

// findBuiltinHandler returns the handler of an endpoint that needs no
// credential and counts against no quota, or nil.
func (s *Server) findBuiltinHandler(ctx *fasthttp.RequestCtx) Handler {
	switch {
	case ctx.IsOptions() && len(ctx.Request.Header.Peek(fasthttp.HeaderOrigin)) > 0:
		return servePreflight
	case isRead(ctx) && (string(ctx.Path()) == livenessPath || string(ctx.Path()) == readinessPath):
		return s.serveHealth
	case s.opts.Auth != nil:
		return s.opts.Auth.FindHandler(ctx)
	}
	return nil
}

func (s *Server) isPublicRequest(ctx *fasthttp.RequestCtx) bool {
	return isRead(ctx) && !isBodyPending(ctx) && slices.ContainsFunc(s.protocols, func(p Protocol) bool {
		return p.IsPublicPath != nil && p.IsPublicPath(ctx.URI().PathOriginal())
	})
}

func isRead(ctx *fasthttp.RequestCtx) bool { return ctx.IsGet() || ctx.IsHead() }

// hasDotDotSegment reports whether a path, as sent, has a ".." segment in any
// encoding. Access is decided on the resolved path, which a handler that routes
// on the original could then disagree with.
func hasDotDotSegment(path []byte) bool {
	return bytes.ContainsAny(path, ".%") && dotDotSegment.Match(path)
}

var dotDotSegment = regexp.MustCompile(`(?i)(^|[/\\]|%2f|%5c)(\.|%2e){2}($|[/\\]|%2f|%5c)`)

// dispatch checks a request, and runs the handler of its endpoint.
func (r *requestState) dispatch(ctx *fasthttp.RequestCtx) error {
	s := r.server
	if err := r.checkHeaders(ctx); err != nil {
		return err
	}
	switch {
	case r.builtin != nil:
		if err := r.readBody(ctx); err != nil {
			return err
		}
		return r.builtin(ctx)
	case isRead(ctx) && s.opts.Metrics != nil && string(ctx.Path()) == "/metrics":
		s.opts.Metrics(ctx)
		return nil
	}
	if err := r.admitRequest(ctx); err != nil {
		return err
	}
	if s.opts.BeforeHandler != nil {
		s.opts.BeforeHandler(ctx)
	}
	if s.opts.Auth != nil && s.isPublicRequest(ctx) {
		defer ctx.Response.Header.Add(fasthttp.HeaderVary, "Authorization, "+HeaderAPIKey)
	}
	return r.runHandler(ctx)
}

// admitRequest counts a request against its caller's quota, and reads its body.
func (r *requestState) admitRequest(ctx *fasthttp.RequestCtx) error {
	s := r.server
	var quotaErr error
	r.quota, quotaErr = s.quotas.acquire(cmp.Or(r.principal.QuotaKey, r.principal.Identity), ctx.Time())
	if quotaErr != nil && isBodyPending(ctx) {
		return NewError(fasthttp.StatusTooManyRequests, nil, quotaErr)
	}
	if err := r.readBody(ctx); err != nil || quotaErr == nil {
		return err
	}
	completesRequest := func(p Protocol) bool { return p.CompletesRequest != nil && p.CompletesRequest(ctx) }
	if errors.Is(quotaErr, errConcurrencyLimit) && slices.ContainsFunc(s.protocols, completesRequest) {
		return nil
	}
	var m jsonrpc.Message
	_ = m.Parse(ctx.PostBody()) // only for the id, if there is one
	return NewError(fasthttp.StatusTooManyRequests, m.ID, quotaErr)
}
