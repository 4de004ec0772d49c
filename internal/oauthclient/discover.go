package oauthclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/agentbridge/agentbridge/internal/authserver"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

// authServer is an authorization server, and the resource to request tokens for.
type authServer struct {
	oauthex.AuthServerMeta
	resource       string
	resourceScopes []string
	isAssumed      bool // it has no metadata, and the endpoints are those of 2025-03-26
}

// selectAuthMethod returns the first of our methods that the token endpoint accepts, or
// else the default of RFC 8414.
func (a *authServer) selectAuthMethod(ours ...string) string {
	for _, method := range ours {
		if slices.Contains(a.TokenEndpointAuthMethodsSupported, method) {
			return method
		}
	}
	return authBasic
}

// supportsS256 reports whether PKCE with S256 can be used. Entra ID and Cognito
// support it and list no methods, so a client that the user has registered
// proceeds unless the list excludes it.
func (a *authServer) supportsS256(isPreregistered bool) bool {
	methods := a.CodeChallengeMethodsSupported
	return slices.Contains(methods, "S256") || isPreregistered && len(methods) == 0
}

var errNoMetadata = errors.New("not found")

// discoverAuthServer finds the authorization server. The fetching is our own because
// go-sdk's rejects private addresses even where the user named one.
func (t *Transport) discoverAuthServer(ctx context.Context, c *challenge) (*authServer, error) {
	base := authServer{resource: formatResource(t.resource)}
	var issuers []string
	switch meta, err := t.fetchResourceMetadata(ctx, c); {
	case err == nil:
		base.resource, base.resourceScopes, issuers = meta.Resource, meta.ScopesSupported, meta.AuthorizationServers
	case !errors.Is(err, errNoMetadata):
		return nil, fmt.Errorf("protected resource metadata: %w", err)
	}
	switch {
	case t.options.Issuer != "":
		return t.loadAuthServer(ctx, base, t.options.Issuer)
	case len(issuers) > 0:
		return t.selectAuthServer(ctx, base, issuers)
	}
	// Under 2025-03-26 a server that names no issuer is its own, with default
	// endpoints if it has no metadata either.
	issuer := formatOrigin(t.resource)
	a, err := t.loadAuthServer(ctx, base, issuer)
	if errors.Is(err, errNoMetadata) {
		base.isAssumed, base.AuthServerMeta = true, oauthex.AuthServerMeta{
			Issuer: issuer, AuthorizationEndpoint: issuer + "/authorize", TokenEndpoint: issuer + "/token",
			RegistrationEndpoint: issuer + "/register", CodeChallengeMethodsSupported: []string{"S256"},
		}
		return &base, nil
	}
	return a, err
}

// maxIssuers bounds the requests that one server's metadata can cause.
const maxIssuers = 8

// selectAuthServer returns the issuer of the stored tokens if the server still
// lists it, and otherwise the first one at which a sign-in is possible.
func (t *Transport) selectAuthServer(ctx context.Context, base authServer, issuers []string) (*authServer, error) {
	if file, err := readTokenFile(formatTokenPath(t.options.tokenDir(), base.resource, t.options.ClientID)); err == nil {
		if i := slices.IndexFunc(issuers, func(issuer string) bool { return authserver.IsSameIssuer(issuer, file.Issuer) }); i >= 0 {
			return t.loadAuthServer(ctx, base, issuers[i])
		}
	}
	var fallback *authServer // its sign-in fails, with the cause
	var errs []error
	for _, issuer := range issuers[:min(len(issuers), maxIssuers)] {
		switch a, err := t.loadAuthServer(ctx, base, issuer); {
		case err != nil:
			errs = append(errs, err)
		case a.supportsS256(t.options.ClientID != "") && (t.options.ClientID != "" || a.RegistrationEndpoint != "" || t.usesMetadataDocument(a)):
			return a, nil
		case fallback == nil:
			fallback = a
		}
	}
	if fallback == nil {
		return nil, errors.Join(errs...)
	}
	return fallback, nil
}

// loadAuthServer returns base with the validated metadata of an issuer.
func (t *Transport) loadAuthServer(ctx context.Context, base authServer, issuer string) (*authServer, error) {
	meta, err := t.fetchIssuerMetadata(ctx, issuer)
	if err != nil {
		return nil, fmt.Errorf("metadata of the authorization server %.200q: %w", issuer, err)
	}
	if err := authserver.CheckIssuer(meta.Issuer, issuer, "--client-issuer"); err != nil {
		return nil, fmt.Errorf("the metadata of the authorization server %.200q %w", issuer, err)
	}
	if _, err := parseSecureURL(meta.TokenEndpoint); err != nil {
		return nil, fmt.Errorf("token_endpoint: %w", err)
	}
	base.AuthServerMeta = *meta
	return &base, nil
}

// fetchResourceMetadata fetches the document of RFC 9728.
func (t *Transport) fetchResourceMetadata(ctx context.Context, c *challenge) (*oauthex.ProtectedResourceMetadata, error) {
	root := formatOrigin(t.resource) + "/.well-known/oauth-protected-resource"
	links := slices.Compact([]string{root + strings.TrimSuffix(t.resource.EscapedPath(), "/"), root})
	if named := c.metadataURL; named != "" {
		if u, err := url.Parse(named); err != nil || !netguard.SameOrigin(u, t.resource) {
			if _, err := parseSecureURL(named); err != nil {
				return nil, err
			}
		}
		links = []string{named}
	}
	meta, err := fetchFirst[oauthex.ProtectedResourceMetadata](ctx, t.client, links)
	switch {
	case err != nil:
		return nil, err
	case !t.isAllowedResource(meta.Resource, c.requestURL):
		// A token for that resource would go to this one.
		return nil, fmt.Errorf("it describes %.200q, not the URL that you named", meta.Resource)
	case len(meta.AuthorizationServers) == 0:
		return nil, errNoMetadata
	}
	return meta, nil
}

// isAllowedResource reports whether a resource is the one that the user named. For an
// agent that may be its origin or its card, with the endpoint that sent the challenge below.
func (t *Transport) isAllowedResource(resource string, rejected *url.URL) bool {
	base, _, _ := strings.Cut(formatResource(t.resource), "/.well-known/")
	// An agent card describes an endpoint below its directory, not one that contains it.
	if claimed, err := url.Parse(resource); err == nil && strings.Contains(rejected.Path, "/.well-known/") {
		rejected = claimed
	}
	return isWithin(t.resource, resource) || isWithin(rejected, base) && isWithin(rejected, resource)
}

// fetchIssuerMetadata fetches the document of RFC 8414 or OpenID Connect Discovery.
func (t *Transport) fetchIssuerMetadata(ctx context.Context, issuer string) (*oauthex.AuthServerMeta, error) {
	u, err := authserver.ParseIssuer(issuer)
	if err != nil {
		return nil, err
	}
	return fetchFirst[oauthex.AuthServerMeta](ctx, t.client, authserver.MetadataURLs(u))
}

// fetchFirst returns the first of the documents that exists. Many servers
// respond to any path with a page, which counts as none.
func fetchFirst[T any](ctx context.Context, client *http.Client, links []string) (*T, error) {
	const maxDocumentSize = 1 << 20
	for _, link := range links {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
		if err != nil {
			return nil, err
		}
		req.Header.Set("Accept", "application/json")
		resp, err := client.Do(req)
		if err != nil { // a *url.Error, and the path may hold a key
			return nil, fmt.Errorf("%s: %w", req.URL.Host, errors.Unwrap(err))
		}
		document := new(T)
		err = json.NewDecoder(io.LimitReader(resp.Body, maxDocumentSize)).Decode(document)
		_ = resp.Body.Close()
		switch status := statusError(resp.StatusCode); {
		case status == http.StatusOK && err == nil:
			return document, nil
		case status.isRetryable():
			return nil, fmt.Errorf("%s responded with %w", req.URL.Host, status)
		}
	}
	return nil, errNoMetadata
}

// parseSecureURL parses a URL that must be https, or http on loopback.
func parseSecureURL(link string) (*url.URL, error) {
	u, err := url.Parse(link)
	if err != nil || !netguard.IsSecure(u) {
		return nil, fmt.Errorf("%.200q is neither an https URL nor an http one on loopback", link)
	}
	return u, nil
}

func formatOrigin(u *url.URL) string { return u.Scheme + "://" + strings.ToLower(u.Host) }

// formatResource returns a server's URL as the resource parameter of RFC 8707.
func formatResource(u *url.URL) string {
	return formatOrigin(u) + strings.TrimSuffix(u.EscapedPath(), "/")
}

// isWithin reports whether u is resource or lies under it.
func isWithin(u *url.URL, resource string) bool {
	r, err := url.Parse(resource)
	return err == nil && netguard.SameOrigin(u, r) && strings.HasPrefix(cleanDirectoryPath(u), cleanDirectoryPath(r))
}

func cleanDirectoryPath(u *url.URL) string {
	return strings.TrimSuffix(path.Clean("/"+u.Path), "/") + "/"
}
