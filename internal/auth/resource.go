package auth

import (
	"bytes"
	"net/url"
	"slices"
	"strings"

	"github.com/goccy/go-json"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/httpserve"
)

const (
	wellKnownSegment = ".well-known"
	metadataPath     = "/.well-known/oauth-protected-resource"
)

// endpoint is the protected resource that a path lies in.
type endpoint struct {
	path   []byte // /mcp, /sse or /a2a, perhaps under /NAME; empty for the rest
	server []byte // the first segment, unless that is the protocol
}

func endpointOf(path []byte) endpoint {
	first, rest, _ := bytes.Cut(bytes.TrimPrefix(path, []byte("/")), []byte("/"))
	second, _, _ := bytes.Cut(rest, []byte("/"))
	switch {
	case !bytes.HasPrefix(path, []byte("/")):
	case isProtocol(second):
		return endpoint{path[:len(first)+len(second)+2], first}
	case isProtocol(first):
		return endpoint{path: path[:len(first)+1]}
	case string(first) == wellKnownSegment: // an agent card belongs to the agent's endpoint
		return endpoint{path: []byte("/a2a")}
	case string(second) == wellKnownSegment:
		return endpoint{slices.Concat(path[:len(first)+1], []byte("/a2a")), first}
	}
	return endpoint{server: first}
}

// isProtocol must know every path that a frontend serves, or that path would be
// taken for a server's name, and escape the rules of the servers merged there.
func isProtocol(segment []byte) bool {
	return string(segment) == "mcp" || string(segment) == "sse" || string(segment) == "a2a"
}

// reachesAllServers reports whether e may reach every server. So may the root, where
// A2A's draft sends its requests.
func (e endpoint) reachesAllServers() bool { return len(e.server) == 0 }

func (e endpoint) escapedPath() string { return (&url.URL{Path: string(e.path)}).EscapedPath() }

// canonicalizeAudience returns an audience without the differences that clients are
// allowed: the case of the scheme and host, a default port, a final slash.
func canonicalizeAudience(audience string) string {
	u, err := url.Parse(audience)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return audience
	}
	return httpserve.OriginOf(u) + strings.TrimSuffix(u.EscapedPath(), "/")
}

// isAudience reports whether a credential is for an endpoint (RFC 8707, section
// 2). Only access tokens have audiences. One of our own for the root is for all.
func (a *Authenticator) isAudience(cred *credential, base string, at endpoint) bool {
	if cred.keys == nil && (cred.access == nil || cred.access.Resource == base) {
		return true
	}
	return slices.ContainsFunc(cred.audiences, func(audience string) bool {
		if len(a.opts.Audiences) > 0 {
			return slices.Contains(a.opts.Audiences, audience)
		}
		path, ok := strings.CutPrefix(audience, base)
		return ok && path == string(at.path)
	})
}

// FindHandler implements [httpserve.Authenticator].
func (a *Authenticator) FindHandler(ctx *fasthttp.RequestCtx) httpserve.Handler {
	if (ctx.IsGet() || ctx.IsHead()) && bytes.HasPrefix(ctx.Path(), []byte(metadataPath)) {
		return a.serveMetadata
	}
	if a.oauthServer != nil {
		return a.oauthServer.FindHandler(ctx)
	}
	return nil
}

// serveMetadata serves an endpoint's protected resource metadata (RFC 9728).
//
// Under a public URL with a path prefix, the document's standard path is
// outside that prefix, where a proxy may route nothing to us. So the challenge
// names a path within it, and both are served.
func (a *Authenticator) serveMetadata(ctx *fasthttp.RequestCtx) error {
	path := ctx.Path()[len(metadataPath):]
	base := httpserve.BaseURL(ctx)
	if u, err := url.Parse(base); err == nil {
		if rest, ok := bytes.CutPrefix(path, []byte(u.Path)); ok && len(endpointOf(rest).path) > 0 {
			path = rest
		}
	}
	at := endpointOf(path)
	issuer, _ := a.describeIssuer(ctx)
	if issuer == "" || !bytes.Equal(at.path, bytes.TrimSuffix(path, []byte("/"))) {
		return httpserve.ErrNoRoute
	}
	ctx.SetContentType("application/json")
	return json.NewEncoder(ctx).Encode(struct {
		Resource string   `json:"resource"`
		Servers  []string `json:"authorization_servers"`
		Scopes   []string `json:"scopes_supported,omitempty"`
		Methods  []string `json:"bearer_methods_supported"`
	}{base + at.escapedPath(), []string{issuer}, a.scopes.listRequired(at, nil), []string{"header"}})
}
