package httpserve

import (
	"errors"
	"fmt"

	"github.com/goccy/go-json"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
)

// ErrOwnerChanged is what [Options.Forward] returns if the request did not run
// and its owner has changed. The handler then runs again; Forward bounds the
// number of attempts.
var ErrOwnerChanged = errors.New("the owner node has changed")

// headerPrincipal tells a peer who the caller is, which it could not learn from
// a client certificate. It is read on [Options.Peers] alone.
const headerPrincipal = "Bridge-Principal"

// runHandler runs the handler, and forwards the request if another node owns
// what it needs.
func (r *requestState) runHandler(ctx *fasthttp.RequestCtx) error {
	for {
		handlerErr := r.server.handler(ctx)
		if handlerErr == nil {
			return nil
		}
		notOwner, ok := errors.AsType[*eventstore.NotOwnerError](handlerErr)
		if !ok {
			return handlerErr
		}
		switch err := r.forwardRequest(ctx, notOwner); {
		case err == nil:
			return nil
		case !errors.Is(err, ErrOwnerChanged):
			return WithID(resolveError(handlerErr).ID, err)
		}
		ctx.Response.Reset()
	}
}

func (r *requestState) forwardRequest(ctx *fasthttp.RequestCtx, notOwner *eventstore.NotOwnerError) error {
	if r.server.opts.Forward == nil || r.isForwarded {
		return fmt.Errorf("%w: what the request needs is %w", core.ErrBusy, notOwner)
	}
	principal, err := json.Marshal(r.principal)
	if err != nil {
		return err
	}
	h := &ctx.Request.Header
	for _, name := range []string{fasthttp.HeaderAuthorization, HeaderAPIKey, headerPrincipal} {
		h.Del(name)
	}
	h.SetBytesV(headerPrincipal, principal)
	return r.server.opts.Forward(ctx, notOwner.Node)
}

// servePeer serves a request that another node has checked and counted.
func (s *Server) servePeer(ctx *fasthttp.RequestCtx) {
	r := s.acquireRequestState(ctx)
	s.respond(ctx, r, (*requestState).dispatchForwarded)
	r.releaseBody(ctx)
}

func (r *requestState) dispatchForwarded(ctx *fasthttp.RequestCtx) error {
	r.principal, r.isForwarded = new(Principal), true
	if json.Unmarshal(ctx.Request.Header.Peek(headerPrincipal), r.principal) != nil {
		return Errorf(fasthttp.StatusBadRequest, nil, "a forwarded request needs the header %s", headerPrincipal)
	}
	if err := r.readBody(ctx); err != nil {
		return err
	}
	return r.runHandler(ctx)
}
