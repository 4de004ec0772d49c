package httpserve

import (
	"io"
	"net"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
)

// lingerTimeout is how long a client that is still sending has to read the
// response that rejects its request.
const lingerTimeout = 2 * time.Second

// requestState is the state of one request. It is a user value of the
// RequestCtx, which closes it once the response, even a stream, has ended.
type requestState struct {
	server      *Server
	response    *fasthttp.Response
	principal   *Principal
	builtin     Handler      // nil unless the endpoint is one of the server's own
	isForwarded bool         // it came from another node
	quota       *quota       // nil unless the request counts against one
	body        budget.Bytes // if it was streamed
	reservation budget.Reservation
	unreadConn  net.Conn // set if the client may still be sending
}

type requestStateKey struct{}

var (
	requestStatePool = sync.Pool{New: func() any { return new(requestState) }}
	// standaloneState applies when a frontend is mounted on a plain fasthttp server.
	standaloneState = &requestState{server: &Server{origins: new(originPolicy)}, principal: sharedPrincipal}
)

func requestStateOf(ctx *fasthttp.RequestCtx) *requestState {
	if r, ok := ctx.UserValue(requestStateKey{}).(*requestState); ok {
		return r
	}
	return standaloneState
}

// acquireRequestState returns the state of ctx, which the first call creates.
func (s *Server) acquireRequestState(ctx *fasthttp.RequestCtx) *requestState {
	r := requestStateOf(ctx)
	if r == standaloneState {
		r = requestStatePool.Get().(*requestState)
		ctx.SetUserValue(requestStateKey{}, r)
	}
	r.server, r.response, r.principal = s, &ctx.Response, sharedPrincipal
	if s.opts.Auth != nil {
		r.principal = anonymousPrincipal
	}
	return r
}

// Close releases the state and its share of the quota.
func (r *requestState) Close() error {
	if r.quota != nil {
		r.server.quotas.release(r.quota)
	}
	if r.unreadConn != nil {
		// Closing with unread bytes resets the connection, which can discard the
		// response (RFC 9112, section 9.6).
		_ = r.unreadConn.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, r.unreadConn)
	}
	r.response.ReleaseBody(buffer.Small) // or an idle connection would keep its largest
	*r = requestState{body: r.body}
	requestStatePool.Put(r)
	return nil
}

// closeAfterResponse closes the connection after the response, with the rest of
// the request unread.
func (r *requestState) closeAfterResponse(ctx *fasthttp.RequestCtx) {
	ctx.SetConnectionClose()
	r.unreadConn = ctx.Conn()
}

// BaseURL returns [Server.URL] of the server that received a request.
func BaseURL(ctx *fasthttp.RequestCtx) string { return requestStateOf(ctx).server.URL() }

// Closing returns a channel that is closed when shutdown has drained the calls,
// and open streams must end. It may be kept after the handler returns.
func Closing(ctx *fasthttp.RequestCtx) <-chan struct{} { return requestStateOf(ctx).server.closing }
