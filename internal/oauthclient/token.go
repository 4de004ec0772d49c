package oauthclient

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/agentbridge/agentbridge/internal/redact"
)

// reservedParams are set by the flows, and so not by [Options.Params].
var reservedParams = []string{
	"client_id", "client_secret", "code_challenge", "code_challenge_method", "grant_type",
	"redirect_uri", "resource", "response_type", "scope", "state",
}

// parseParams reads NAME=VALUE pairs. Its errors quote no value, which may be a secret.
func parseParams(pairs []string) (url.Values, error) {
	params := url.Values{}
	for i, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		switch {
		case !ok || name == "":
			return nil, fmt.Errorf("--client-param number %d is not NAME=VALUE", i+1)
		case slices.Contains(reservedParams, name):
			return nil, fmt.Errorf("--client-param cannot set %s; see --client-scope, --client-resource and --redirect-url", name)
		case params.Has(name):
			return nil, fmt.Errorf("--client-param sets %s twice", name)
		}
		params.Set(name, value)
	}
	return params, nil
}

// setResourceParam applies an [Options.Resource].
func setResourceParam(params url.Values, a *authServer, resource string) {
	if resource != NoResource {
		params.Set("resource", cmp.Or(resource, a.resource))
	}
}

// requestToken makes a request of any grant type at the token endpoint. Only the
// client credentials configuration of x/oauth2 can add a resource to a refresh.
func (t *Transport) requestToken(ctx context.Context, a *authServer, c client, resource string, params url.Values, scopes []string) (*grant, error) {
	setResourceParam(params, a, resource)
	config := clientcredentials.Config{
		ClientID: c.ID, ClientSecret: t.selectSecret(c),
		TokenURL: a.TokenEndpoint, Scopes: scopes, EndpointParams: params,
	}
	switch c.AuthMethod {
	case authNone, authPost:
		config.AuthStyle = oauth2.AuthStyleInParams
	case authBasic:
		config.AuthStyle = oauth2.AuthStyleInHeader
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, t.client))
	if e, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// Basic is the default of RFC 8414, but some servers that list no methods
		// read the secret from the body alone.
		isClientError := e.Response.StatusCode == http.StatusUnauthorized || e.ErrorCode == "invalid_client" || e.ErrorCode == "invalid_request"
		if isClientError && c.AuthMethod == authBasic && len(a.TokenEndpointAuthMethodsSupported) == 0 {
			c.AuthMethod = authPost
			return t.requestToken(ctx, a, c, resource, params, scopes)
		}
		return nil, newTokenError(e, &config)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("request a token: %w", err)
	case strings.EqualFold(token.TokenType, "DPoP"):
		return nil, errors.New("the authorization server issued a DPoP token, and only Bearer tokens are supported; turn DPoP off for this client")
	}
	g := &grant{AccessToken: token.AccessToken, RefreshToken: token.RefreshToken, Resource: resource, Client: c, authServer: a}
	if scope, _ := token.Extra("scope").(string); scope != "" {
		g.grantedScopes = strings.Fields(scope)
	}
	if !token.Expiry.IsZero() {
		g.RenewAt = token.Expiry.Add(-min(time.Minute, time.Until(token.Expiry)/4))
	}
	return g, nil
}

// selectSecret returns the secret that c authenticates with, if any.
func (t *Transport) selectSecret(c client) string {
	if c.AuthMethod == authNone {
		return ""
	}
	return cmp.Or(c.Secret, t.options.ClientSecret)
}

// newTokenError describes an error response, which may echo the request's secrets.
func newTokenError(e *oauth2.RetrieveError, request *clientcredentials.Config) error {
	secrets := []redact.Secret{{Value: request.ClientSecret}, {Value: encodeBasicCredentials(request.ClientID, request.ClientSecret)}}
	for _, name := range []string{"code", "code_verifier", "refresh_token", "client_assertion", "password"} {
		secrets = append(secrets, redact.Secret{Value: request.EndpointParams.Get(name)})
	}
	redactor := redact.New(secrets...)
	err := fmt.Errorf("the authorization server issued no token: %w %.80q", statusError(e.Response.StatusCode), redactor.String(e.ErrorCode))
	if e.ErrorDescription != "" {
		err = fmt.Errorf("%w: %.500q", err, redactor.String(e.ErrorDescription))
	}
	return err
}

// encodeBasicCredentials follows RFC 6749, section 2.3.1.
func encodeBasicCredentials(id, secret string) string {
	return base64.StdEncoding.EncodeToString([]byte(url.QueryEscape(id) + ":" + url.QueryEscape(secret)))
}
