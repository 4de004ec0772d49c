// Package oauthclient gets, keeps and renews the access tokens for one remote
// server, as MCP's authorization specification describes: by client credentials,
// or by a user's sign-in in a browser.
package oauthclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/agentbridge/agentbridge/internal/authserver"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

// Network reaches an authorization server. It should keep to an address guard,
// as the remote server chooses the URLs.
type Network interface {
	http.RoundTripper
	// CheckHost rejects a host that a browser must not be sent to.
	CheckHost(ctx context.Context, host string) error
}

// Options configures a [Transport].
type Options struct {
	// ClientID and ClientSecret name a client that is registered already. A
	// secret needs Issuer or TokenURL, so that no server chooses where it goes.
	ClientID, ClientSecret string
	// Issuer is the authorization server. By default the remote server names
	// it, and ClientID is then bound to the one of its first sign-in.
	Issuer string
	// TokenURL replaces all discovery, for client credentials.
	TokenURL string
	// Scopes are requested in addition to those that a challenge names, and in
	// place of those that the server's metadata lists.
	Scopes []string
	// Resource replaces the resource parameter of RFC 8707; [NoResource] omits it.
	Resource string
	// Params are NAME=VALUE parameters to add to the authorization request, or
	// to the token request for client credentials.
	Params []string
	// LoginDir is where a process with no user, and so no SignIn, finds the
	// tokens of [Transport.Login]. They take precedence over client credentials.
	LoginDir string
	// SignIn, if not nil, selects a user's sign-in over client credentials.
	SignIn *SignIn
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// NoResource is the [Options.Resource] for an issuer that rejects the parameter.
const NoResource = "none"

func (o *Options) tokenDir() string {
	if o.SignIn != nil {
		return o.SignIn.Dir
	}
	return o.LoginDir
}

// SignIn configures the authorization code flow.
type SignIn struct {
	// Open shows a URL to the user. It may block.
	Open func(url string) error
	// Dir holds the tokens, and is shared with other processes.
	Dir string
	// RedirectURL is where the browser returns to: http, on loopback. Port 0
	// stands for any free one. The default is [DefaultRedirectURL].
	RedirectURL string
	// ClientMetadataURL is the client's id wherever client ID metadata
	// documents are supported.
	ClientMetadataURL string
}

// Error reports that no token could be obtained. The server has not run the request.
type Error struct{ Cause error }

func (e *Error) Error() string { return "no access token: " + e.Cause.Error() }

func (e *Error) Unwrap() error { return e.Cause }

// Retryable reports whether a server was down or busy, so that a retry may
// obtain a token with no user action.
func (e *Error) Retryable() bool {
	_, isNetworkError := errors.AsType[net.Error](e.Cause)
	status, hasStatus := errors.AsType[statusError](e.Cause)
	return isNetworkError || hasStatus && status.isRetryable()
}

// statusError is the HTTP status with which a request for metadata or a token failed.
type statusError int

func (s statusError) Error() string { return fmt.Sprint("HTTP ", int(s)) }

func (s statusError) isRetryable() bool { return httpclient.IsRetryableStatus(int(s)) }

const (
	// maxRenewals covers a stored token, its refresh, a sign-in and a step-up.
	maxRenewals = 4
	// renewalTimeout is how long a user has for signing in.
	renewalTimeout = 5 * time.Minute
	// failureCacheTTL keeps many requests from each repeating a failed renewal.
	failureCacheTTL = 2 * time.Second
	// rejectionCacheTTL is how long a new token that the server rejects at once
	// is not replaced, since the next would be rejected too.
	rejectionCacheTTL = 30 * time.Second
	requestTimeout    = 30 * time.Second
)

// Transport is an [http.RoundTripper] that adds an access token to each request,
// so it must be given only those for the resource's origin. It repeats a request
// that the server rejected for lack of a token or a scope.
type Transport struct {
	resource *url.URL
	next     http.RoundTripper
	network  Network
	client   *http.Client
	options  Options
	log      *slog.Logger

	current atomic.Pointer[grant]
	flights singleflight.Group

	mu       sync.Mutex // held throughout a renewal
	failure  error
	failedAt time.Time
}

// NewTransport returns a transport that reaches the server at resource through
// next, and authorization servers through network.
func NewTransport(resource *url.URL, next http.RoundTripper, network Network, options Options) (*Transport, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	// A sign-in fails only when it is needed, as most servers never ask for one.
	if options.ClientID != "" && !netguard.IsSecure(resource) {
		return nil, fmt.Errorf("--client-id: %w", errUnencrypted)
	}
	client := httpclient.New(network, httpclient.Options{Confidential: true})
	client.Timeout = requestTimeout
	return &Transport{
		resource: resource, next: next, network: network, client: client,
		options: options, log: cmp.Or(options.Logger, slog.Default()),
	}, nil
}

func (o *Options) validate() error {
	switch {
	case o.ClientID == "" && (o.ClientSecret != "" || o.TokenURL != ""):
		return errors.New("--client-id is missing")
	case o.SignIn == nil && o.ClientSecret == "" && (o.LoginDir == "" || o.TokenURL != ""):
		return errors.New("client credentials need --client-secret")
	case o.ClientSecret != "" && o.Issuer == "" && o.TokenURL == "":
		return errors.New("--client-secret needs --client-issuer, the URL of the authorization server that gave it out, " +
			"or --client-token-url; otherwise the upstream could name its own and collect the secret")
	}
	if _, err := authserver.ParseIssuer(o.Issuer); o.Issuer != "" && err != nil {
		return fmt.Errorf("--client-issuer: %w", err)
	}
	if _, err := parseSecureURL(o.TokenURL); o.TokenURL != "" && err != nil {
		return fmt.Errorf("--client-token-url: %w", err)
	}
	if u, err := url.Parse(o.Resource); o.Resource != "" && o.Resource != NoResource && (err != nil || !u.IsAbs() || u.Fragment != "") {
		return errors.New(`--client-resource must be an absolute URI with no fragment, or "none"`)
	}
	if _, err := parseParams(o.Params); err != nil {
		return err
	}
	if o.SignIn == nil {
		return nil
	}
	if link := o.SignIn.ClientMetadataURL; link != "" {
		if u, err := url.Parse(link); err != nil || u.Scheme != "https" || len(u.Path) < 2 {
			return errors.New("--client-metadata-url must be an https URL with a path")
		}
	}
	_, err := o.SignIn.redirectURL()
	return err
}

type backgroundKey struct{}

// WithoutSignIn returns a context for requests that no user waits for. They use and
// refresh tokens, but never open a browser.
func WithoutSignIn(ctx context.Context) context.Context {
	return context.WithValue(ctx, backgroundKey{}, true)
}

// RoundTrip makes a request. The error may be an [*Error].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, body := req.Context(), req.Body
	g, err := t.loadGrant(ctx)
	if err != nil {
		if body != nil {
			_ = body.Close() // a RoundTripper must, also on failure
		}
		return nil, err
	}
	for renewals := 0; ; renewals++ {
		attempt := req
		if g != nil || renewals > 0 {
			attempt = req.WithContext(ctx)
			attempt.Body = body
		}
		if g != nil {
			attempt.Header = req.Header.Clone()
			attempt.Header.Set("Authorization", "Bearer "+g.AccessToken)
		}
		resp, err := t.next.RoundTrip(attempt)
		if err != nil {
			return nil, err
		}
		c := parseChallenge(resp, req)
		if g != nil && resp.StatusCode != http.StatusUnauthorized {
			g.wasAccepted.Store(true)
		}
		if c == nil || body != nil && req.GetBody == nil {
			return resp, nil
		}
		switch isExhausted := renewals == maxRenewals || g.isRenewalRedundant(c); {
		case c.isOptional && (g != nil || !t.hasCredentials()):
			return resp, nil
		case isExhausted && c.isStepUp && len(c.scopes) > 0:
			httpclient.DiscardBody(resp)
			return nil, &Error{g.newScopeError(c.scopes)}
		case isExhausted, g == nil && c.metadataURL == "" && !t.hasCredentials():
			return resp, nil
		}
		if !c.isOptional {
			_ = resp.Body.Close()
			g, err = t.renewGrant(ctx, g, c, ctx.Value(backgroundKey{}) != nil)
		} else {
			g = t.obtainOptionalGrant(ctx, c)
			if g == nil {
				return resp, nil
			}
			_ = resp.Body.Close()
		}
		if err != nil {
			return nil, err
		}
		if body != nil {
			body, err = req.GetBody()
			if err != nil {
				return nil, err
			}
		}
	}
}

// obtainOptionalGrant returns nil if no token can be obtained without a browser.
func (t *Transport) obtainOptionalGrant(ctx context.Context, c *challenge) *grant {
	g, err := t.renewGrant(ctx, nil, c, true)
	if err != nil {
		t.log.Warn("using the server's response for anonymous callers, which may list no tools; see bridge login", "error", err)
	}
	return g
}

// hasCredentials reports whether there is any way to obtain a token.
func (t *Transport) hasCredentials() bool {
	return t.options.SignIn != nil || t.options.ClientSecret != "" ||
		slices.ContainsFunc(t.findTokenFiles(), func(f *tokenFile) bool { return f.IsLogin })
}

// loadGrant returns the grant to try first, or nil before the first challenge.
func (t *Transport) loadGrant(ctx context.Context) (*grant, error) {
	g := t.current.Load()
	if g == nil && t.options.TokenURL != "" {
		return t.renewGrant(ctx, nil, nil, true)
	}
	if g != nil && g.needsRenewal() && (g.RefreshToken != "" || g.isClientCredentials) {
		// If this fails, the server decides whether the old token still serves.
		if renewed, err := t.renewGrant(ctx, g, nil, true); err == nil {
			return renewed, nil
		}
	}
	return g, nil
}

// renewGrant returns a grant to use in place of stale. A renewal belongs to no one
// request, so a host that cancels one does not abort a sign-in.
func (t *Transport) renewGrant(ctx context.Context, stale *grant, c *challenge, isBackground bool) (*grant, error) {
	resumeIdleTimeout := httpclient.PauseIdleTimeout(ctx)
	defer resumeIdleTimeout()
	flight := t.flights.DoChan(fmt.Sprint(isBackground), func() (any, error) { return nil, t.replaceGrant(stale, c, isBackground) })
	select {
	case result := <-flight:
		if result.Err != nil {
			return nil, &Error{result.Err}
		}
		return t.current.Load(), nil
	case <-ctx.Done():
		return nil, &Error{context.Cause(ctx)}
	}
}

var (
	errSignInNeeded = errors.New("a new sign-in is needed")
	errLoginNeeded  = errors.New("the server rejected the request with HTTP 401 or 403, and asks for an OAuth sign-in; " +
		"run `bridge login` with its URL and the same --client-id, if any, or give credentials with --header or --client-secret")
)

func withRenewalTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, renewalTimeout, fmt.Errorf("no one signed in within %v", renewalTimeout))
}

func (t *Transport) replaceGrant(stale *grant, c *challenge, isBackground bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current.Load() != stale {
		return nil
	}
	if time.Since(t.failedAt) < failureCacheTTL && (isBackground || !errors.Is(t.failure, errSignInNeeded)) {
		return t.failure
	}
	ctx, cancel := withRenewalTimeout(context.Background())
	defer cancel()
	g, err := t.obtainGrant(ctx, stale, c, isBackground)
	if err != nil {
		t.failure, t.failedAt = err, time.Now()
		return err
	}
	t.current.Store(g)
	return nil
}
