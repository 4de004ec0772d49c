//go:build !race

package httpserve_test

import (
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

// The race detector makes sync.Pool drop what it is given.

func TestARequestAllocatesNothing(t *testing.T) {
	const page = "https://app.example.com"
	for name, opts := range map[string]httpserve.Options{"no auth": {}, "token": {Auth: newTwoTokenAuth(t)}} {
		opts.AllowOrigins = []string{page}
		conn := servetest.Serve(t, opts, func(ctx *fasthttp.RequestCtx) error {
			ctx.SetBodyString(httpserve.PrincipalOf(ctx).Identity)
			return httpserve.AuthorizeTool(ctx, ctx.PostBody()[:1])
		}, testProtocol).Dial()
		request := servetest.FormatPost("/mcp", bodyOfSize(8<<10), "Authorization: Bearer a", "Origin: "+page)
		if n := alloctest.Count(200, 0, func() { conn.Send(request).Expect(200) }); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}
