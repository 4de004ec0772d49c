// Package oauthserver is the authorization server of --oauth-server. A person
// authenticates with a static token, and the client gets that token's identity.
//
// Client ids, codes and tokens are signed values, so an anonymous request
// stores nothing. Only a consent does: a grant, in the record of its static
// token, through which codes and refresh tokens are used once, and revoked.
//
// Request parsing, PKCE, errors and response encoding are those of zitadel/oidc.
// Its router is not used: it requires OpenID Connect's scope parameter, has no
// client registration, and logs each bad request with no rate limit.
package oauthserver

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
	"github.com/zitadel/schema"
	"golang.org/x/time/rate"

	"github.com/agentbridge/agentbridge/internal/authserver"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

const (
	codeLifetime        = 5 * time.Minute
	accessTokenLifetime = time.Hour
	// grantIdleLifetime is how long a grant lasts with no refresh.
	grantIdleLifetime = 90 * 24 * time.Hour
	// requestTimeout bounds the store calls and the fetch of one request. Claude
	// waits 10 s for a response.
	requestTimeout = 8 * time.Second
)

// The paths below the issuer's URL.
const (
	authorizePath = "/oauth/authorize"
	tokenPath     = "/oauth/token"
	registerPath  = "/oauth/register"
	revokePath    = "/oauth/revoke"
	keysPath      = "/oauth/keys"
)

// StaticToken is a credential that a person can consent with.
type StaticToken struct {
	Name, Secret string
	Scopes       []string
}

// Options configures a [Server].
type Options struct {
	// Issuer is the public URL of the bridge's root, with no final slash.
	Issuer string
	Tokens []StaticToken
	// ParseResource returns the canonical form of a resource parameter, and
	// reports whether it names Issuer or one of its endpoints.
	ParseResource func(resource string) (canonical string, ok bool)
	Records       Records
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// Server serves the endpoints of the authorization server.
type Server struct {
	opts      Options
	issuerURL *url.URL
	decoder   *schema.Decoder
	documents *documentFetcher
	// revocationCount invalidates every [Access] that was verified before it rose.
	revocationCount atomic.Uint64
	logLimiter      *rate.Limiter

	guessMu      sync.Mutex // makes the check of guessLimiter and the guess one step
	guessLimiter *rate.Limiter
}

// ParseIssuer parses an [Options.Issuer], which must be https or on loopback.
func ParseIssuer(issuer string) (*url.URL, error) {
	u, err := authserver.ParseIssuer(issuer)
	if err != nil {
		return nil, fmt.Errorf("--oauth-server needs an https --public-url, and the bridge's URL is %s", issuer)
	}
	return u, nil
}

// New returns a server.
func New(opts Options) (*Server, error) {
	issuerURL, err := ParseIssuer(opts.Issuer)
	if err != nil {
		return nil, err
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	s := &Server{
		opts: opts, issuerURL: issuerURL, decoder: schema.NewDecoder(), documents: newDocumentFetcher(issuerURL),
		logLimiter: rate.NewLimiter(1, 20), guessLimiter: rate.NewLimiter(rate.Every(guessInterval), guessBurst),
	}
	s.decoder.IgnoreUnknownKeys(true)
	return s, nil
}

// endpoint serves a request, or returns an error for writeError.
type endpoint func(ctx context.Context, req *fasthttp.RequestCtx) error

// FindHandler returns the handler of a request to the authorization server, or nil.
func (s *Server) FindHandler(req *fasthttp.RequestCtx) httpserve.Handler {
	switch path := req.Path(); {
	case string(path) == authorizePath:
		return s.newHandler("GET, POST", s.serveAuthorization, writeErrorPage)
	case string(path) == tokenPath:
		return s.newHandler("POST", s.serveToken, writeJSONError)
	case string(path) == registerPath:
		return s.newHandler("POST", s.serveRegistration, writeJSONError)
	case string(path) == revokePath:
		return s.newHandler("POST", s.serveRevocation, writeJSONError)
	case string(path) == keysPath:
		return s.newHandler("GET, HEAD", serveKeys, writeJSONError)
	case bytes.HasPrefix(path, []byte(authserver.OAuthMetadataPath)) || bytes.HasPrefix(path, []byte(authserver.OpenIDMetadataPath)):
		return s.serveMetadata
	}
	return nil
}

func (s *Server) newHandler(methods string, serve endpoint, writeError func(*fasthttp.RequestCtx, *protocolError) error) httpserve.Handler {
	return func(req *fasthttp.RequestCtx) error {
		if !slices.Contains(strings.Split(methods, ", "), string(req.Method())) {
			return httpserve.MethodNotAllowed(req, methods)
		}
		req.Response.Header.Set(fasthttp.HeaderCacheControl, "no-store")
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		err := serve(ctx, req)
		if err == nil {
			return nil
		}
		if s.logLimiter.Allow() {
			s.opts.Logger.Warn("rejected an OAuth request", "path", string(req.Path()), "reason", err)
		}
		return writeError(req, toProtocolError(err))
	}
}
