package merge

import (
	"context"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// An MCP App's tool names its view by a ui:// URI, which need not be in any list
// of resources. Servers made from one template use the same URI, so one that
// several entries use is served as ui://NAME__rest.

const viewScheme = "ui://"

// viewURIs holds the JSON strings in a tool that name its view.
type viewURIs [][]byte

func findViewURIs(tool *core.Entry) viewURIs {
	return core.Memoize(&tool.Derived, func() (uris viewURIs) {
		meta := jsonrpc.Get(tool.Raw, "_meta")
		for _, uri := range [][]byte{jsonrpc.Get(meta, "ui", "resourceUri"), jsonrpc.Get(meta, "ui/resourceUri")} { // the SDK writes both
			if strings.HasPrefix(string(jsonrpc.Text(uri)), viewScheme) {
				uris = append(uris, uri)
			}
		}
		return uris
	})
}

// viewSet holds the URIs of the views of a list's tools.
type viewSet map[string]bool

func collectViews(tools *core.List) viewSet {
	return core.Memoize(&tools.Derived, func() viewSet {
		views := viewSet{}
		for _, tool := range tools.Entries {
			for _, uri := range findViewURIs(tool) {
				views[string(jsonrpc.Text(uri))] = true
			}
		}
		return views
	})
}

// findConflictingViews maps each view's URI to whether several entries use it.
func findConflictingViews(toolLists []entryResult[*core.List]) map[string]bool {
	conflicts := map[string]bool{}
	for _, result := range toolLists {
		for uri := range collectViews(result.value) {
			_, conflicts[uri] = conflicts[uri]
		}
	}
	return conflicts
}

// renameViews returns the edits that put the entry's prefix into a tool's conflicting URIs.
func (e *entry) renameViews(tool *core.Entry, conflicts map[string]bool) (edits []jsonrpc.Edit) {
	for _, value := range findViewURIs(tool) {
		if uri := string(jsonrpc.Text(value)); conflicts[uri] {
			edits = append(edits, jsonrpc.Edit{Old: value, New: jsonrpc.String(viewScheme + e.prefix + uri[len(viewScheme):])})
		}
	}
	return edits
}

// splitViewURI undoes renameViews. It returns nil if uri is not a renamed view.
func (c *conn) splitViewURI(ctx context.Context, uri string, capabilities []byte) (*entryConn, string) {
	path, isView := strings.CutPrefix(uri, viewScheme)
	e, ownPath := c.splitName([]byte(path))
	if !isView || e == nil {
		return nil, ""
	}
	ownURI := viewScheme + string(ownPath)
	if tools := c.gatherLists(ctx, []*entryConn{e}, toolsIndex, capabilities, false)[0].value; tools == nil || !collectViews(tools)[ownURI] {
		return nil, ""
	}
	return e, ownURI
}

// forwardViewRead passes resources/read of a renamed view to its entry.
func (e *entryConn) forwardViewRead(ctx context.Context, call core.Call, ownURI string) error {
	renamed := call.Request.Name
	call.Request = new(core.Builder).Splice(call.Request, jsonrpc.Edit{Old: renamed, New: jsonrpc.String(ownURI)})
	call.Sink = core.EditResponse(call.Sink, func(response *core.Message) *core.Message {
		var uris [][]byte
		for content := range jsonrpc.Elements(jsonrpc.Get(response.Result, "contents")) {
			if uri := jsonrpc.Get(content, "uri"); string(jsonrpc.Text(uri)) == ownURI {
				uris = append(uris, uri)
			}
		}
		return core.EditValues(response, uris, func(uri []byte) jsonrpc.Edit { return jsonrpc.Edit{Old: uri, New: renamed} })
	})
	return e.ensureUpstream().forward(ctx, call)
}
