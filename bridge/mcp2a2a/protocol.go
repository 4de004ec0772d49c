package mcp2a2a

import (
	"bytes"
	"regexp"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Protocol returns what the HTTP server must know about A2A.
func Protocol() httpserve.Protocol {
	return httpserve.Protocol{WriteError: writeStatusError, IsPublicPath: isCardPath}
}

// isCardPath reports whether a path is that of an agent card, which clients
// read to learn how to authenticate.
func isCardPath(path []byte) bool {
	return bytes.HasSuffix(path, []byte(a2a.CardPath)) || bytes.HasSuffix(path, []byte(a2a.LegacyCardPath))
}

// httpBindingPath matches the paths of the HTTP+JSON binding.
var httpBindingPath = regexp.MustCompile(`/a2a(/tools/[^/]+)?/(message:|tasks(/|$)|extendedAgentCard)`)

// writeStatusError writes a google.rpc.Status for the HTTP+JSON binding and for
// agent cards. If the path is unknown, the body is also a JSON-RPC error.
func writeStatusError(ctx *fasthttp.RequestCtx, e *httpserve.Error) bool {
	if path := ctx.URI().PathOriginal(); !e.Unparsed && !httpBindingPath.Match(path) && !isCardPath(path) {
		return false
	}
	body := a2a.AppendHTTPFailure(nil, e.Status, jsonrpc.AsError(e.Cause).Message)
	if e.Unparsed {
		body = append([]byte(`{"jsonrpc":"2.0","id":null,`), body[1:]...)
	}
	ctx.Response.SetBodyRaw(body)
	return true
}
