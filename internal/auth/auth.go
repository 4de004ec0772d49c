// Package auth authenticates callers by a static token, an OAuth access token
// or a client certificate. The access token is an outside issuer's, or that of
// package oauthserver.
package auth

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/valyala/fasthttp"
	"golang.org/x/time/rate"

	"github.com/agentbridge/agentbridge/internal/authserver"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/oauthserver"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Options names the sources of an identity, of which one is needed, and what
// callers must have. Rules are written as on the command line.
type Options struct {
	Tokens []Token
	// ClientCerts accepts the certificates that the TLS listener has verified.
	ClientCerts bool

	// OAuthServer lets clients obtain access tokens that stand for Tokens; see
	// [Authenticator.StartOAuthServer].
	OAuthServer bool

	// Issuer is the OAuth authorization server whose JWT access tokens are accepted.
	Issuer string
	// JWKSURL, if set, is where the keys of Issuer are, in place of discovery.
	JWKSURL string
	// Audiences, if any, are accepted in place of an endpoint's own URL.
	Audiences []string
	// Scopes are needed in every OAuth token. Here and in the rules below,
	// "read|admin" is met by either.
	Scopes []string
	// ScopeClaims name claims whose values count as scopes, beside scope and scp.
	ScopeClaims []string

	// ServerScopes are rules NAME=SCOPE for the endpoints under /NAME, and for
	// the /mcp that merges them. They apply to every kind of caller.
	ServerScopes []string
	// ToolScopes are rules GLOB=SCOPE for calls of tools, likewise.
	ToolScopes []string

	// UserEnv are rules VAR=header:NAME or VAR=claim:NAME, which fill
	// [httpserve.Principal.Env].
	UserEnv []string

	// Logger gets the reason for each rejected request. It defaults to [slog.Default].
	Logger *slog.Logger
}

// cacheSize bounds each cache of what has been checked. Beyond it, callers are
// checked again, which takes some tens of microseconds.
const cacheSize = 1 << 14

// digest stands for a credential as a key, so that no look-up's timing depends
// on a secret.
type digest = [sha256.Size]byte

// credential is what a verified token or certificate allows. It is never modified.
type credential struct {
	httpserve.Principal
	key digest
	// The rest is for OAuth tokens.
	keys      *keySet             // that verified an outside issuer's
	access    *oauthserver.Access // for one of our own
	audiences []string            // in canonical form
	claims    []string            // values for the userEnv rules, by index
}

// Authenticator implements [httpserve.Authenticator].
type Authenticator struct {
	opts         Options
	staticTokens map[digest]*credential
	issuer       *issuer             // nil without Options.Issuer
	oauthServer  *oauthserver.Server // nil without Options.OAuthServer
	scopes       *scopeRules
	userEnv      []envRule
	// Reads use Peek, which takes no write lock: the oldest entry goes first.
	verifiedCache *lru.Cache[digest, *credential]
	envCache      *lru.Cache[digest, *httpserve.Principal]
	logLimiter    *rate.Limiter
}

// New returns an authenticator. It does not wait for the issuer, so that one
// that is down cannot keep the bridge from starting.
func New(opts Options) (*Authenticator, error) {
	if opts.OAuthServer && opts.Issuer != "" {
		return nil, errors.New("--oauth-server and --oauth-issuer each name the authorization server; give one of them")
	}
	if len(opts.Tokens) == 0 && opts.Issuer == "" && !opts.ClientCerts && !opts.OAuthServer {
		return nil, errors.New("scopes and --user-env need a way to tell callers apart: set BRIDGE_TOKEN, --token-file, --oauth-server, --oauth-issuer or --tls-client-ca")
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	a := &Authenticator{opts: opts, logLimiter: rate.NewLimiter(5, 100)}
	a.verifiedCache, _ = lru.New[digest, *credential](cacheSize) // fails only for a size below 1
	a.envCache, _ = lru.New[digest, *httpserve.Principal](cacheSize)

	var err error
	a.staticTokens, err = indexTokens(opts.Tokens)
	if err != nil {
		return nil, err
	}
	a.scopes, err = parseScopeRules(opts)
	if err != nil {
		return nil, err
	}
	a.userEnv, err = parseEnvRules(opts)
	if err != nil {
		return nil, err
	}
	if opts.Issuer != "" {
		a.issuer, err = newIssuer(strings.TrimSpace(opts.Issuer), strings.TrimSpace(opts.JWKSURL), opts.Logger)
	} else if len(opts.Audiences)+len(opts.Scopes)+len(opts.ScopeClaims)+len(opts.JWKSURL) > 0 {
		err = errors.New("--oauth-audience, --oauth-scope, --oauth-scope-claim and --oauth-jwks-url need --oauth-issuer")
	}
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Authenticate implements [httpserve.Authenticator].
func (a *Authenticator) Authenticate(ctx *fasthttp.RequestCtx) (*httpserve.Principal, error) {
	at := endpointOf(ctx.Path())
	cred, err := a.identifyCaller(ctx)
	switch {
	case err != nil:
	case !cred.Expires.IsZero() && !ctx.Time().Before(cred.Expires):
		err = newInvalidTokenError("the credential has expired")
	case !a.isAudience(cred, httpserve.BaseURL(ctx), at):
		err = newInvalidTokenError("the token is for another server: its audience is %.200q; see --public-url and --oauth-audience", cred.audiences)
	case !a.scopes.isSatisfied(cred.Scopes, cred.keys != nil, at, nil):
		err = errInsufficientScope
	default:
		return a.addEnv(ctx, cred)
	}
	return nil, a.rejectRequest(ctx, err)
}

// identifyCaller lets a token decide if there is one, even a bad one beside a good
// certificate: the certificate may be a gateway's, and the token its user's.
func (a *Authenticator) identifyCaller(ctx *fasthttp.RequestCtx) (*credential, error) {
	token, bearer, err := extractToken(&ctx.Request.Header)
	if err != nil {
		return nil, err
	}
	if len(token) == 0 {
		return a.identifyByCertificate(ctx)
	}
	key := sha256.Sum256(token)
	if cred := a.staticTokens[key]; cred != nil {
		return cred, nil
	}
	isOwn := a.oauthServer != nil && oauthserver.IsAccessToken(token)
	if !bearer || a.issuer == nil && !isOwn {
		return nil, newInvalidTokenError("the token is not one of this server's")
	}
	cred, ok := a.verifiedCache.Peek(key)
	switch {
	case ok && a.isCurrent(cred, ctx.Time()):
		return cred, nil
	case isOwn:
		cred, err = a.verifyOwnToken(string(token))
	default:
		cred, err = a.verifyJWT(string(token), time.Now())
	}
	if err != nil {
		return nil, err
	}
	cred.key = key
	a.verifiedCache.Add(key, cred)
	return cred, nil
}

// isCurrent reports whether a cached access token needs no new verification.
func (a *Authenticator) isCurrent(cred *credential, now time.Time) bool {
	return cred.access != nil && cred.access.IsCurrent(now) || cred.keys != nil && cred.keys == a.issuer.currentKeys(now)
}

// extractToken returns a request's token, if any. A scheme other than Bearer counts
// as no credential, and not as a malformed one (RFC 6750, section 3.1).
func extractToken(h *fasthttp.RequestHeader) (token []byte, bearer bool, err error) {
	values := h.PeekAll(fasthttp.HeaderAuthorization)
	if len(values) > 1 {
		return nil, false, errMalformedHeader
	}
	for _, value := range values {
		if scheme, token, _ := bytes.Cut(value, []byte(" ")); bytes.EqualFold(scheme, []byte("Bearer")) {
			token = bytes.TrimSpace(token)
			if len(token) == 0 || bytes.IndexByte(token, ' ') >= 0 {
				return nil, false, errMalformedHeader
			}
			return token, true, nil
		}
	}
	return h.Peek(httpserve.HeaderAPIKey), false, nil
}

// AuthorizeTool implements [httpserve.Authenticator].
func (a *Authenticator) AuthorizeTool(ctx *fasthttp.RequestCtx, caller *httpserve.Principal, name []byte) error {
	if len(a.scopes.tools) == 0 {
		return nil
	}
	at := endpointOf(ctx.Path())
	if a.scopes.isSatisfied(caller.Scopes, false, at, name) {
		return nil
	}
	err := fmt.Errorf("%s may not call %.128q: %w", Subject(caller.Identity), name, errInsufficientScope)
	return a.rejectRequest(ctx, err, a.scopes.listRequired(at, name)[len(a.scopes.listRequired(at, nil)):]...)
}

// CheckToolScopes implements [httpserve.Authenticator].
func (a *Authenticator) CheckToolScopes(scopes []string, fullName []byte) error {
	at := endpointOf([]byte("/mcp"))
	if a.scopes.isSatisfied(scopes, false, at, fullName) {
		return nil
	}
	required := a.scopes.listRequired(at, fullName)
	return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "cannot call %.128q: %v; needed: %s", fullName, errInsufficientScope, strings.Join(required, " "))
}

// operatorScope makes a caller an operator.
const operatorScope = "admin"

// AuthorizeOperator implements [httpserve.Authenticator]. An operator has the
// scope admin, or is the only identity that the server accepts.
func (a *Authenticator) AuthorizeOperator(ctx *fasthttp.RequestCtx, caller *httpserve.Principal) error {
	hasOneIdentity := a.issuer == nil && !a.opts.ClientCerts &&
		!slices.ContainsFunc(a.opts.Tokens, func(t Token) bool { return t.Name != a.opts.Tokens[0].Name })
	if hasOneIdentity && !caller.IsAnonymous() || slices.Contains(caller.Scopes, operatorScope) {
		return nil
	}
	return a.rejectRequest(ctx, fmt.Errorf("%s is not an operator: %w", Subject(caller.Identity), errInsufficientScope), operatorScope)
}

// describeIssuer returns the authorization server and its OpenID configuration,
// or empty strings if there is none.
func (a *Authenticator) describeIssuer(ctx *fasthttp.RequestCtx) (name, discoveryURL string) {
	switch {
	case a.issuer != nil:
		return a.issuer.publishedName(), a.issuer.discoveryURL()
	case a.oauthServer != nil:
		return httpserve.BaseURL(ctx), httpserve.BaseURL(ctx) + authserver.OpenIDMetadataPath
	}
	return "", ""
}

// Schemes describes the credentials that are accepted at ctx's path.
func (a *Authenticator) Schemes(ctx *fasthttp.RequestCtx) httpserve.Schemes {
	schemes := httpserve.Schemes{StaticToken: len(a.staticTokens) > 0, ClientCert: a.opts.ClientCerts}
	schemes.Issuer, schemes.DiscoveryURL = a.describeIssuer(ctx)
	if schemes.Issuer != "" {
		schemes.Scopes = a.scopes.listRequired(endpointOf(ctx.Path()), nil)
	}
	return schemes
}
