package httpserve

import (
	"errors"
	"time"

	"github.com/valyala/fasthttp"
)

// Principal is the caller of a request. It is shared, and never modified.
// Replicas of different versions exchange it as JSON, so the keys are fixed.
type Principal struct {
	// Identity owns what the request creates. It is empty if there is no
	// [Authenticator].
	Identity string `json:"Identity"`
	// QuotaKey names the quota that a request counts against, if not Identity's:
	// a caller has an identity for each Env that it sends.
	QuotaKey string `json:"Account"`
	// Env holds the caller's own credentials as NAME=value. It is never stored
	// or logged.
	Env []string `json:"Env"`
	// Expires is when the caller's streams must end, unless it is zero.
	Expires time.Time `json:"Expires"`
	// Scopes are those of the caller's token.
	Scopes []string `json:"Scopes"`
}

var (
	// sharedPrincipal makes all requests where there is no [Authenticator].
	sharedPrincipal = new(Principal)
	// anonymousPrincipal reads the public paths of a server that has one. Its
	// identity is part of stored journal names.
	anonymousPrincipal = &Principal{Identity: "visitor"}
)

// IsAnonymous reports whether the server authenticates callers, and this one
// sent no credential to a public path.
func (p *Principal) IsAnonymous() bool { return p.Identity == anonymousPrincipal.Identity }

// ErrNoCredential is in the chain of the error that [Authenticator.Authenticate]
// returns for a request with no credential.
var ErrNoCredential = errors.New("this server needs a credential, such as the header Authorization: Bearer TOKEN")

// Authenticator establishes who the caller is, and what it may call. With an
// error, its methods may set response headers such as WWW-Authenticate.
type Authenticator interface {
	// Authenticate returns the caller. It runs before the body is read.
	Authenticate(ctx *fasthttp.RequestCtx) (*Principal, error)
	// AuthorizeTool returns an error unless the caller may call the named tool.
	AuthorizeTool(ctx *fasthttp.RequestCtx, caller *Principal, name []byte) error
	// CheckToolScopes is AuthorizeTool for the full name of a merged tool, when
	// the request that used another name for it is no longer at hand.
	CheckToolScopes(scopes []string, fullName []byte) error
	// AuthorizeOperator returns an error unless the caller operates the server.
	AuthorizeOperator(ctx *fasthttp.RequestCtx, caller *Principal) error
	// FindHandler returns the handler of a request that is part of signing in,
	// and therefore needs no credential, or else nil.
	FindHandler(ctx *fasthttp.RequestCtx) Handler
	// Schemes describes the credentials that are accepted at ctx's path.
	Schemes(ctx *fasthttp.RequestCtx) Schemes
}

// Schemes lists the ways to authenticate, any one of which is enough. The zero
// value means that none is needed.
type Schemes struct {
	// StaticToken is sent as a bearer token or in the header [HeaderAPIKey].
	StaticToken bool
	ClientCert  bool
	// Issuer, if not empty, issues OAuth bearer tokens, which need Scopes.
	// DiscoveryURL is its OpenID configuration.
	Issuer, DiscoveryURL string
	Scopes               []string
}

// HeaderAPIKey carries a static token, as an alternative to Authorization.
const HeaderAPIKey = "X-API-Key"

// PrincipalOf returns the caller of a request. It is never nil.
func PrincipalOf(ctx *fasthttp.RequestCtx) *Principal { return requestStateOf(ctx).principal }

// AuthorizeTool returns an [*Error] unless the caller may call the tool with
// the given name, which is unquoted.
func AuthorizeTool(ctx *fasthttp.RequestCtx, name []byte) error {
	r := requestStateOf(ctx)
	if r.server.opts.Auth == nil {
		return nil
	}
	err := r.server.opts.Auth.AuthorizeTool(ctx, r.principal, name)
	if err != nil && r.server.opts.OnToolDenied != nil {
		r.server.opts.OnToolDenied(ctx, name)
	}
	return err
}

// AuthorizeOperator returns an [*Error] unless the caller operates the server.
// With no [Authenticator] every caller does, but only if all are local.
func AuthorizeOperator(ctx *fasthttp.RequestCtx) error {
	r := requestStateOf(ctx)
	switch opts := &r.server.opts; {
	case opts.Auth != nil:
		return opts.Auth.AuthorizeOperator(ctx, r.principal)
	case opts.NoAuth || opts.PublicURL != "":
		return Errorf(fasthttp.StatusNotFound, nil, "%.100s is disabled under --no-auth, and under --public-url without authentication", ctx.Path())
	}
	return nil
}

// SchemesOf returns the credentials that are accepted at ctx's path.
func SchemesOf(ctx *fasthttp.RequestCtx) Schemes {
	if auth := requestStateOf(ctx).server.opts.Auth; auth != nil {
		return auth.Schemes(ctx)
	}
	return Schemes{}
}
