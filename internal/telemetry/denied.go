package telemetry

import (
	"strings"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
)

// DefaultServerName labels the only backend of a process.
const DefaultServerName = "default"

// recordDeniedCall records a tool call that a frontend rejects for its caller's scopes,
// before any layer sees it. The server follows from the request's path.
func (t *Telemetry) recordDeniedCall(ctx *fasthttp.RequestCtx, name []byte) {
	tool := truncateName(name)
	var server *serverSeries
	switch entry, rest, _ := strings.Cut(strings.Trim(string(ctx.Path()), "/"), "/"); {
	case !t.hasMergedLayer.Load():
		server = t.metrics.findSeries(DefaultServerName)
	case rest != "":
		server = t.metrics.findExistingSeries(entry)
	}
	if server == nil {
		server, tool = t.resolveMergedName(tool)
	}
	now := time.Now()
	t.recordEnd(&callRecord{
		server: server, method: server.findMethod([]byte(core.MethodCallTool)), tool: tool, started: now,
		identity: auth.Subject(httpserve.PrincipalOf(ctx).Identity), session: string(ctx.Request.Header.Peek(mcpheader.Session)),
	}, outcomeDenied, nil, now)
}
