package oauthserver

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/valyala/fasthttp"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

// reuseGracePeriod is how long after a rotation the previous refresh token is
// rejected without ending the grant. Hosts refresh from several workers at once.
const reuseGracePeriod = 30 * time.Second

// clientRequest is a request to the token or revocation endpoint from an
// authenticated client.
type clientRequest struct {
	oidc.AccessTokenRequest
	params url.Values
	signer signer
}

func (s *Server) parseClientRequest(ctx context.Context, req *fasthttp.RequestCtx) (*clientRequest, error) {
	params, err := parseParams(req.PostBody())
	if err != nil {
		return nil, err
	}
	header := http.Header{"Authorization": {string(req.Request.Header.Peek(fasthttp.HeaderAuthorization))}}
	parsed, err := op.ParseAccessTokenRequest(&http.Request{Header: header, Form: params, PostForm: params}, s.decoder)
	if err != nil {
		return nil, err
	}
	signer, err := s.loadSigner(ctx)
	if err != nil {
		return nil, err
	}
	return &clientRequest{*parsed, params, signer}, authenticateClient(signer, parsed.ClientID, parsed.ClientSecret)
}

func newInvalidGrantError(reason string) error {
	return oidc.ErrInvalidGrant().WithDescription("%s", reason)
}

// verifyCredential returns the claims of the code or refresh token in r.
func (r *clientRequest) verifyCredential() (claims grantClaims, err error) {
	kind, param := kindCode, "code"
	switch grantType := oidc.GrantType(r.params.Get("grant_type")); grantType {
	case oidc.GrantTypeCode:
	case oidc.GrantTypeRefreshToken:
		kind, param = kindRefreshToken, "refresh_token"
	case "":
		return claims, oidc.ErrInvalidRequest().WithDescription("grant_type is missing")
	default:
		return claims, oidc.ErrUnsupportedGrantType().WithDescription("grant_type must be one of %v", grantTypes)
	}
	switch claims, ok := verifyValue[grantClaims](r.signer, kind, r.params.Get(param)); {
	case r.params.Get(param) == "":
		return claims, oidc.ErrInvalidRequest().WithDescription("%s is missing", param)
	case !ok:
		return claims, newInvalidGrantError("the " + param + " is not one of this server's")
	case kind == kindRefreshToken:
		return claims, nil
	case r.RedirectURI != "" && hashText(r.RedirectURI) != claims.RedirectHash: // OAuth 2.1 lets a client omit it
		return claims, newInvalidGrantError("the redirect_uri is not that of the authorization request")
	default:
		return claims, op.AuthorizeCodeChallenge(r.CodeVerifier, &oidc.CodeChallenge{Challenge: claims.Challenge, Method: oidc.CodeChallengeMethodS256})
	}
}

// serveToken redeems a code or a refresh token for the grant's next generation.
func (s *Server) serveToken(ctx context.Context, req *fasthttp.RequestCtx) error {
	r, err := s.parseClientRequest(ctx, req)
	if err != nil {
		return err
	}
	claims, err := r.verifyCredential()
	if err != nil {
		return err
	}
	token := s.findStaticToken(r.signer, claims.TokenID)
	if token == nil {
		return newInvalidGrantError("the static token of this grant has been removed")
	}
	audience, err := s.rotateGrant(ctx, r, claims)
	if err != nil {
		return err
	}
	next := grantClaims{TokenID: claims.TokenID, GrantID: claims.GrantID, Generation: claims.Generation + 1}
	refreshToken := signValue(r.signer, kindRefreshToken, next)
	next.Expiry, next.Audience = time.Now().Add(accessTokenLifetime).Unix(), audience
	req.Response.Header.Set(fasthttp.HeaderPragma, "no-cache")
	return writeJSON(req, http.StatusOK, &oidc.AccessTokenResponse{
		AccessToken: signValue(r.signer, kindAccessToken, next), TokenType: oidc.BearerToken, ExpiresIn: uint64(accessTokenLifetime.Seconds()),
		RefreshToken: refreshToken, Scope: slices.Concat(token.Scopes, []string{oidc.ScopeOfflineAccess}),
	})
}

// rotateGrant advances the grant of claims by one generation, and returns the
// audience for its next access token. A code or refresh token that is used again
// may have been stolen, and so ends the grant (OAuth 2.1, sections 4.1.3 and 4.3.1).
func (s *Server) rotateGrant(ctx context.Context, r *clientRequest, claims grantClaims) (audience string, err error) {
	var g grant
	err = s.updateGrants(ctx, claims.TokenID, func(grants grantList) (grantList, error) {
		i := grants.indexOf(claims.GrantID)
		if i < 0 || grants[i].ClientHash != hashText(r.ClientID) {
			return nil, newInvalidGrantError("the grant has expired, has been revoked, or is another client's")
		}
		g = grants[i]
		audience, err = s.parseResource(r.params["resource"], g.Resource)
		if err != nil || audience != g.Resource && g.Resource != s.opts.Issuer {
			return nil, oidc.ErrInvalidTarget().WithDescription("the grant is for %s", g.Resource)
		}
		grants = slices.Delete(grants, i, i+1)
		switch {
		case claims.Generation == g.Generation:
			rotated := g
			rotated.Generation, rotated.UpdatedAt = g.Generation+1, time.Now()
			return append(grants, rotated), nil
		case claims.Generation > 0 && claims.Generation+1 == g.Generation && time.Since(g.UpdatedAt) < reuseGracePeriod:
			return nil, newInvalidGrantError("the refresh_token has just been replaced")
		}
		return grants, nil
	})
	if err == nil && claims.Generation != g.Generation {
		s.opts.Logger.Warn("revoked a grant whose code or refresh token was used twice", "client", g.ClientName)
		err = newInvalidGrantError("the code or refresh_token has been used before, and its grant is revoked")
	}
	return audience, err
}

// serveRevocation ends the grant of an access or refresh token. An unknown token
// is not an error (RFC 7009, section 2.2).
func (s *Server) serveRevocation(ctx context.Context, req *fasthttp.RequestCtx) error {
	r, err := s.parseClientRequest(ctx, req)
	if err != nil {
		return err
	}
	token := r.params.Get("token")
	if token == "" {
		return oidc.ErrInvalidRequest().WithDescription("token is missing")
	}
	kind := kindRefreshToken
	if IsAccessToken([]byte(token)) {
		kind = kindAccessToken
	}
	claims, ok := verifyValue[grantClaims](r.signer, kind, token)
	if !ok {
		return nil
	}
	err = s.updateGrants(ctx, claims.TokenID, func(grants grantList) (grantList, error) {
		switch i := grants.indexOf(claims.GrantID); {
		case i < 0:
			return nil, errNoGrant
		case grants[i].ClientHash != hashText(r.ClientID):
			return nil, newInvalidGrantError("the token is another client's")
		default:
			return slices.Delete(grants, i, i+1), nil
		}
	})
	if errors.Is(err, errNoGrant) {
		return nil
	}
	return err
}

var errNoGrant = errors.New("the grant has already ended")
