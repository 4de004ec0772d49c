package remote

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// toolHeaders knows which arguments of a modern server's tools are mirrored in
// headers. If the tools cannot be listed, a call is sent without those headers,
// and the server rejects it if it needs them.
type toolHeaders struct {
	catalog *core.Catalog
	log     *slog.Logger
	// listFailed keeps each call from waiting for a list that the server does not give.
	listFailed atomic.Bool
}

const listTimeout = 10 * time.Second

func newToolHeaders(conn core.Conn, log *slog.Logger) *toolHeaders {
	return &toolHeaders{catalog: core.NewCatalog(conn, core.Modern, core.CatalogOptions{}), log: log}
}

// lookupParams returns the arguments that a request mirrors.
func (t *toolHeaders) lookupParams(ctx context.Context, request *core.Message) mcpheader.Params {
	if !request.Is(core.MethodCallTool) {
		return nil
	}
	name := jsonrpc.Text(request.Name)
	tool, known := t.catalog.Cached(name, request.Capabilities)
	if !known && !t.listFailed.Load() {
		listCtx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		var err error
		tool, err = t.catalog.Lookup(listCtx, name, request.Capabilities)
		t.listFailed.Store(err != nil && ctx.Err() == nil)
	}
	if tool == nil {
		return nil
	}
	return core.Memoize(&tool.Derived, func() mcpheader.Params {
		params, _ := mcpheader.ParseSchema(jsonrpc.Get(tool.Raw, "inputSchema")) // removeInvalidTools has seen it
		return params
	})
}

// refreshParams is lookupParams after the server has rejected the request's headers.
func (t *toolHeaders) refreshParams(ctx context.Context, request *core.Message) mcpheader.Params {
	if request.Is(core.MethodCallTool) {
		t.catalog.Invalidate()
		t.listFailed.Store(false)
	}
	return t.lookupParams(ctx, request)
}

// removeInvalidTools returns a response to tools/list without the tools whose
// annotations are invalid, as the transport's specification requires.
func (t *toolHeaders) removeInvalidTools(response *core.Message) *core.Message {
	tools := jsonrpc.Get(response.Result, "tools")
	var valid [][]byte
	removed := false
	for tool := range jsonrpc.Elements(tools) {
		if _, err := mcpheader.ParseSchema(jsonrpc.Get(tool, "inputSchema")); err != nil {
			t.log.Warn("omitted a tool with an invalid definition", "tool", string(jsonrpc.Text(jsonrpc.Get(tool, "name"))), "error", err)
			removed = true
			continue
		}
		valid = append(valid, tool)
	}
	if !removed {
		return response
	}
	return core.NewMessage(copyWithEdits(response.Raw, jsonrpc.Edit{Old: tools, New: jsonrpc.Array(valid)}))
}
