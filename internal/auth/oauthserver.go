package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/agentbridge/agentbridge/internal/oauthserver"
)

// GeneratedToken is the static token of an authorization server that was given none.
type GeneratedToken struct {
	// Secret is empty unless this start generated it.
	Secret   string
	Location string
}

// StartOAuthServer completes [Options.OAuthServer], once the bridge's URL and its
// store are known. It must return before the first request. The token is nil if
// any was configured.
func (a *Authenticator) StartOAuthServer(ctx context.Context, baseURL string, records oauthserver.Records) (*GeneratedToken, error) {
	// A start that fails must not generate the token, or none would show it.
	if _, err := oauthserver.ParseIssuer(baseURL); err != nil {
		return nil, err
	}
	var generated *GeneratedToken
	if len(a.opts.Tokens) == 0 {
		secret, location, isNew, err := oauthserver.LoadGeneratedToken(ctx, records)
		if err != nil {
			return nil, fmt.Errorf("--oauth-server: store a token: %w", err)
		}
		a.opts.Tokens, generated = []Token{{Name: DefaultName, Secret: secret}}, &GeneratedToken{Location: location}
		if isNew {
			generated.Secret = secret
		}
		a.staticTokens, err = indexTokens(a.opts.Tokens)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", location, err)
		}
	}
	options := oauthserver.Options{
		Issuer: baseURL, Records: records, Logger: a.opts.Logger,
		ParseResource: func(resource string) (string, bool) { return parseOwnResource(baseURL, resource) },
	}
	for _, token := range a.opts.Tokens {
		options.Tokens = append(options.Tokens, oauthserver.StaticToken(token))
	}
	var err error
	a.oauthServer, err = oauthserver.New(options)
	return generated, err
}

// parseOwnResource accepts baseURL and the URLs of the endpoints under it.
func parseOwnResource(baseURL, resource string) (canonical string, ok bool) {
	canonical = canonicalizeAudience(resource)
	escapedPath, ok := strings.CutPrefix(canonical, baseURL)
	path, err := url.PathUnescape(escapedPath)
	return canonical, ok && err == nil && escapedPath == endpointOf([]byte(path)).escapedPath()
}

// verifyOwnToken returns the static token's credential, limited to the resource
// and the lifetime of an access token.
func (a *Authenticator) verifyOwnToken(token string) (*credential, error) {
	access, err := a.oauthServer.VerifyAccessToken(token)
	if errors.Is(err, oauthserver.ErrInvalidToken) {
		return nil, newInvalidTokenError("%v", err)
	}
	if err != nil {
		return nil, err
	}
	cred := *a.staticTokens[sha256.Sum256([]byte(access.Token.Secret))]
	cred.Expires, cred.access, cred.audiences = access.Expires, access, []string{access.Resource}
	return &cred, nil
}
