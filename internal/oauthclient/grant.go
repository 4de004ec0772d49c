package oauthclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// grant is a token and what renewing it takes. Its exported fields are stored.
type grant struct {
	AccessToken  string    `json:"access_token"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	RenewAt      time.Time `json:"renew_at,omitzero"`
	Scopes       []string  `json:"scopes,omitempty"` // those requested
	// Resource is the [Options.Resource] of the sign-in, for refreshes in other processes.
	Resource string `json:"resource,omitempty"`
	Client   client `json:"client"`

	authServer          *authServer
	grantedAt           time.Time // when this process was granted it; zero if stored or refreshed
	grantedScopes       []string  // nil unless the token response lists them
	isRefreshed         bool
	isClientCredentials bool
	wasAccepted         atomic.Bool // the server has responded to it with something other than 401
}

// client is how we are known to an authorization server.
type client struct {
	ID         string `json:"id"`
	Secret     string `json:"secret,omitempty"` // only one that registration gave
	AuthMethod string `json:"auth_method,omitempty"`
}

// The ways in which a client authenticates at the token endpoint (RFC 7591).
const (
	authNone  = "none"
	authBasic = "client_secret_basic"
	authPost  = "client_secret_post"
)

func (g *grant) needsRenewal() bool { return !g.RenewAt.IsZero() && time.Now().After(g.RenewAt) }

func (g *grant) coversScopes(scopes []string) bool {
	return len(mergeScopes(g.Scopes, scopes)) == len(g.Scopes)
}

// isRenewalRedundant reports whether meeting a challenge would only repeat how g was obtained.
func (g *grant) isRenewalRedundant(c *challenge) bool {
	if g == nil || g.grantedAt.IsZero() || !g.coversScopes(c.scopes) {
		return false
	}
	return c.isStepUp || !g.wasAccepted.Load() && !g.needsRenewal() && time.Since(g.grantedAt) < rejectionCacheTTL
}

// listMissingScopes returns those of scopes that the token response left out.
func (g *grant) listMissingScopes(scopes []string) []string {
	return slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool {
		return g.grantedScopes == nil || scope == scopeOfflineAccess || slices.Contains(g.grantedScopes, scope)
	})
}

// newScopeError describes a step-up that another authorization would not meet.
func (g *grant) newScopeError(required []string) error {
	if missing := g.listMissingScopes(required); len(missing) > 0 {
		return fmt.Errorf("HTTP 403: the server needs the scope %.200q, which the authorization server did not grant", strings.Join(missing, " "))
	}
	return fmt.Errorf("HTTP 403: the server needs the scope %.200q, and rejects the token that was requested with it", strings.Join(required, " "))
}

func mergeScopes(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

var errUnencrypted = errors.New("the server needs an OAuth token, which goes over http only on loopback; " +
	"use its https URL, or give it credentials with --header")

// obtainGrant gets the successor of stale, which may be nil. Without a challenge,
// stale is merely about to expire.
func (t *Transport) obtainGrant(ctx context.Context, stale *grant, c *challenge, isBackground bool) (*grant, error) {
	if !t.hasCredentials() {
		return nil, errLoginNeeded
	}
	if !netguard.IsSecure(t.resource) {
		return nil, errUnencrypted
	}
	a, err := t.locateAuthServer(ctx, stale, c)
	if err != nil {
		return nil, err
	}
	if stale != nil && stale.authServer.Issuer != a.Issuer {
		stale = nil
	}
	c = cmp.Or(c, new(challenge))
	scopes := t.selectScopes(a, stale, c)
	switch {
	case t.options.SignIn != nil:
		return t.obtainUserGrant(ctx, a, stale, c, scopes, !isBackground)
	case t.options.TokenURL == "" && t.hasLogin(a):
		g, err := t.obtainUserGrant(ctx, a, stale, c, scopes, false)
		if errors.Is(err, errSignInNeeded) {
			err = fmt.Errorf("%w; run `bridge login` again%s", err, formatScopeFlag(c.scopes))
		}
		return g, err
	case t.options.ClientSecret == "":
		return nil, errLoginNeeded
	}
	params, _ := parseParams(t.options.Params) // validated by NewTransport
	params.Set("grant_type", "client_credentials")
	g, err := t.requestToken(ctx, a, t.registeredClient(a), t.options.Resource, params, scopes)
	if err != nil {
		return nil, err
	}
	t.recordRequestedScopes(g, scopes)
	g.isClientCredentials = true
	return g, nil
}

func formatScopeFlag(scopes []string) string {
	if len(scopes) == 0 {
		return ""
	}
	return fmt.Sprintf(", with --client-scope %.200q", strings.Join(scopes, " "))
}

// selectScopes returns the scopes to request. stale may be nil.
func (t *Transport) selectScopes(a *authServer, stale *grant, c *challenge) []string {
	scopes := mergeScopes(t.options.Scopes, c.scopes)
	if stale != nil {
		scopes = mergeScopes(scopes, stale.Scopes)
	}
	if len(scopes) == 0 {
		return mergeScopes(a.resourceScopes)
	}
	return scopes
}

// recordRequestedScopes completes a new grant.
func (t *Transport) recordRequestedScopes(g *grant, scopes []string) {
	g.Scopes, g.grantedAt = scopes, time.Now()
	if missing := g.listMissingScopes(scopes); len(missing) > 0 {
		t.log.Warn("the authorization server did not grant every requested scope", "missing", strings.Join(missing, " "))
	}
}

func (t *Transport) locateAuthServer(ctx context.Context, stale *grant, c *challenge) (*authServer, error) {
	switch {
	case t.options.TokenURL != "":
		a := &authServer{resource: formatResource(t.resource)}
		a.TokenEndpoint = t.options.TokenURL
		return a, nil
	case c == nil:
		return stale.authServer, nil
	}
	return t.discoverAuthServer(ctx, c)
}

// obtainUserGrant tries what another process has stored, then a refresh, then the
// browser. The lock serializes processes, so that one sign-in serves all
// and a refresh token is used only once.
func (t *Transport) obtainUserGrant(ctx context.Context, a *authServer, stale *grant, c *challenge, scopes []string, maySignIn bool) (*grant, error) {
	file, err := lockTokenFile(ctx, formatTokenPath(t.options.tokenDir(), a.resource, t.options.ClientID))
	if err != nil {
		return nil, err
	}
	defer file.unlock()
	if err := t.checkIssuerBinding(file, a); err != nil {
		return nil, err
	}
	stored := file.Grants[a.Issuer]
	g, err := t.reuseGrant(ctx, a, stored, stale, c)
	if errors.Is(err, errSignInNeeded) && maySignIn {
		if stored != nil {
			scopes = mergeScopes(scopes, stored.Scopes)
		}
		g, err = t.signIn(ctx, a, scopes)
	}
	if err != nil || g == stored {
		return g, err
	}
	if err := file.saveGrant(a, g); err != nil {
		t.log.Warn("the access token serves this process only, as it could not be stored (--token-dir)", "error", err)
	}
	return g, nil
}

// checkIssuerBinding keeps a registered client's id from another issuer than
// that of its first sign-in.
func (t *Transport) checkIssuerBinding(file *tokenFile, a *authServer) error {
	if t.options.ClientID != "" && t.options.Issuer == "" && file.Issuer != "" && file.Issuer != a.Issuer {
		return fmt.Errorf("--client-id belongs to %q, but the server now names %q; if that is right, say so with --client-issuer", file.Issuer, a.Issuer)
	}
	return nil
}

// reuseGrant returns stored or its refreshed successor, or else errSignInNeeded.
func (t *Transport) reuseGrant(ctx context.Context, a *authServer, stored, stale *grant, c *challenge) (*grant, error) {
	if stored == nil || !stored.coversScopes(mergeScopes(t.options.Scopes, c.scopes)) {
		return nil, errSignInNeeded
	}
	isSameToken := stale != nil && stored.AccessToken == stale.AccessToken
	if !isSameToken && !stored.needsRenewal() {
		stored.authServer = a
		return stored, nil
	}
	refreshFailed := isSameToken && stale.isRefreshed && !stale.wasAccepted.Load() && !stale.needsRenewal()
	if stored.RefreshToken == "" || isSameToken && c.isStepUp || refreshFailed {
		return nil, errSignInNeeded
	}
	params := url.Values{"grant_type": {"refresh_token"}, "refresh_token": {stored.RefreshToken}}
	g, err := t.requestToken(ctx, a, stored.Client, cmp.Or(t.options.Resource, stored.Resource), params, nil)
	if status, ok := errors.AsType[statusError](err); ok && !status.isRetryable() {
		return nil, fmt.Errorf("%w: %w", errSignInNeeded, err)
	}
	if err != nil {
		return nil, err
	}
	g.RefreshToken, g.Scopes, g.isRefreshed = cmp.Or(g.RefreshToken, stored.RefreshToken), stored.Scopes, true
	return g, nil
}

func (t *Transport) registeredClient(a *authServer) client {
	c := client{ID: t.options.ClientID}
	switch {
	case t.options.ClientSecret == "":
		c.AuthMethod = authNone
	case t.options.TokenURL == "":
		c.AuthMethod = a.selectAuthMethod(authBasic, authPost)
	}
	return c
}
