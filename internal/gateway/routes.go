package gateway

import (
	"bytes"
	"errors"
	"slices"

	"github.com/goccy/go-json"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// agentsPath is where the published agents are listed.
const agentsPath = "/agents"

// routeTable holds the running entries. It is immutable once published.
type routeTable struct {
	inOrder []*entry
	byName  map[string]*entry
}

func (g *gateway) listEntries() []*entry { return g.routes.Load().inOrder }

// findEntry returns nil if no entry has that name.
func (g *gateway) findEntry(name string) *entry { return g.routes.Load().byName[name] }

// routeRequest is an [app.Router].
func (g *gateway) routeRequest(ctx *fasthttp.RequestCtx, path []byte) error {
	if err := g.mergedFrontend.Route(ctx, path); !errors.Is(err, httpserve.ErrNoRoute) {
		return err
	}
	routes := g.routes.Load()
	if string(bytes.TrimSuffix(path, []byte("/"))) == agentsPath {
		return serveAgentList(ctx, routes.inOrder)
	}
	name, _, _ := bytes.Cut(bytes.TrimPrefix(path, []byte("/")), []byte("/"))
	if e := routes.byName[string(name)]; e != nil {
		return e.endpoint.Route(ctx, bytes.TrimPrefix(path, e.pathPrefix))
	}
	// Scopes and metrics know an entry by its name alone, so a path with its key redirects.
	for _, e := range routes.inOrder {
		if rest, ok := bytes.CutPrefix(path, []byte("/"+e.config.Key)); ok && slices.Contains([]string{"/mcp", "/mcp/", "/sse", "/a2a"}, string(rest)) {
			ctx.Response.Header.Set(fasthttp.HeaderLocation, httpserve.BaseURL(ctx)+string(e.pathPrefix)+string(rest))
			ctx.SetStatusCode(fasthttp.StatusPermanentRedirect)
			return nil
		}
	}
	return httpserve.ErrNoRoute
}

func serveAgentList(ctx *fasthttp.RequestCtx, entries []*entry) error {
	if !ctx.IsGet() && !ctx.IsHead() {
		return httpserve.MethodNotAllowed(ctx, "GET, HEAD")
	}
	type agent struct {
		Name string `json:"name"`
		URL  string `json:"url"`
		Card string `json:"card"`
	}
	agents := []agent{}
	for _, e := range entries {
		if base := httpserve.BaseURL(ctx) + string(e.pathPrefix); e.endpoint.A2A != nil {
			agents = append(agents, agent{e.config.Name, base + "/a2a", base + a2a.CardPath})
		}
	}
	ctx.SetContentType("application/json")
	return json.NewEncoder(ctx).Encode(map[string][]agent{"agents": agents})
}
