package oauthserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fasthttp"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// After guessBurst wrong tokens, the consent page checks one each guessInterval.
// The limit is for all callers together: behind a tunnel they have one address.
const guessBurst, guessInterval = 10, 10 * time.Second

// authorization is a request whose client and redirect URI are known to be good.
type authorization struct {
	oidc.AuthRequest
	client      *client
	redirectURL *url.URL
	resource    string // in canonical form
}

// serveAuthorization shows the consent page, whose form is posted to the same
// URL. An error that it returns is shown there, and is never sent to the client.
func (s *Server) serveAuthorization(ctx context.Context, req *fasthttp.RequestCtx) error {
	if req.IsPost() && s.isCrossOrigin(req) {
		return oidc.ErrInvalidRequest().WithDescription("the form was submitted from another site")
	}
	signer, err := s.loadSigner(ctx)
	if err != nil {
		return err
	}
	a, err := s.parseAuthorization(ctx, signer, req)
	if err != nil {
		return err
	}
	if err := s.validateAuthorization(a); err != nil {
		return s.redirectWithError(req, a, err)
	}
	switch {
	case req.IsGet():
		return writeConsentPage(req, http.StatusOK, a, "")
	case string(req.PostArgs().Peek("decision")) == "deny":
		return s.redirectWithError(req, a, oidc.ErrAccessDenied().WithDescription("the user denied the request"))
	}
	switch token, isLimited := s.checkGuess(strings.TrimSpace(string(req.PostArgs().Peek("token")))); {
	case isLimited:
		req.Response.Header.Set(fasthttp.HeaderRetryAfter, strconv.Itoa(int(guessInterval.Seconds())))
		return writeConsentPage(req, http.StatusTooManyRequests, a, "Too many wrong tokens have been tried. Wait a minute, and try again.")
	case token == nil:
		s.opts.Logger.Warn("a wrong token was entered on the consent page", "client", a.client.Name)
		return writeConsentPage(req, http.StatusForbidden, a, "That is not one of this server's tokens.")
	default:
		return s.issueCode(ctx, req, signer, a, token)
	}
}

// isCrossOrigin reports whether a browser says that another origin made a
// request. That includes those of --allow-origin, which may call but not consent.
func (s *Server) isCrossOrigin(req *fasthttp.RequestCtx) bool {
	site, origin := string(req.Request.Header.Peek("Sec-Fetch-Site")), string(req.Request.Header.Peek(fasthttp.HeaderOrigin))
	return site != "" && site != "same-origin" && site != "none" || origin != "" && origin != httpserve.OriginOf(s.issuerURL)
}

func (s *Server) parseAuthorization(ctx context.Context, signer signer, req *fasthttp.RequestCtx) (*authorization, error) {
	params, err := parseParams(req.URI().QueryString())
	if err != nil {
		return nil, err
	}
	parsed, err := op.ParseAuthorizeRequest(&http.Request{Form: params, PostForm: url.Values{}}, s.decoder)
	if err != nil {
		return nil, err
	}
	a := &authorization{AuthRequest: *parsed}
	a.client, err = s.loadClient(ctx, signer, a.ClientID)
	if err != nil {
		return nil, err
	}
	a.redirectURL = a.client.matchRedirectURI(a.RedirectURI)
	if a.redirectURL == nil {
		return nil, oidc.ErrInvalidRequestRedirectURI().WithDescription("the redirect_uri is not one that the client registered")
	}
	return a, nil
}

// challengeSyntax is that of a SHA-256 hash in base64url.
var challengeSyntax = regexp.MustCompile(`^[\w-]{43}$`)

// validateAuthorization sets a.resource. The requested scopes are ignored, as the
// client gets those of the static token.
func (s *Server) validateAuthorization(a *authorization) (err error) {
	switch {
	case a.ResponseType == "":
		return oidc.ErrInvalidRequest().WithDescription("response_type is missing")
	case a.ResponseType != oidc.ResponseTypeCode:
		return &oidc.Error{ErrorType: codeUnsupportedResponseType, Description: "response_type must be code"}
	case a.ResponseMode != "" && a.ResponseMode != oidc.ResponseModeQuery:
		return oidc.ErrInvalidRequest().WithDescription("response_mode must be query")
	case a.CodeChallengeMethod != oidc.CodeChallengeMethodS256 || !challengeSyntax.MatchString(a.CodeChallenge):
		return oidc.ErrInvalidRequest().WithDescription("PKCE is required, with code_challenge_method S256")
	case slices.Contains(a.Prompt, oidc.PromptNone):
		return oidc.ErrInteractionRequired().WithDescription("each authorization needs the user's consent")
	}
	a.resource, err = s.parseResource(a.Resource, s.opts.Issuer)
	return err
}

// parseResource returns the one resource of a request, or fallback if it has none.
func (s *Server) parseResource(resources []string, fallback string) (string, error) {
	resources = slices.DeleteFunc(slices.Compact(resources), func(resource string) bool { return resource == "" })
	if err := op.ValidateResourceIndicators(resources); err != nil || len(resources) == 0 {
		return fallback, err
	}
	resource, ok := s.opts.ParseResource(resources[0])
	if !ok || len(resources) > 1 {
		return "", oidc.ErrInvalidTarget().WithDescription("resource must be one endpoint under %s", s.opts.Issuer)
	}
	return resource, nil
}

// checkGuess returns the static token with the given secret, or nil. While
// guesses are limited it compares nothing.
func (s *Server) checkGuess(secret string) (token *StaticToken, isLimited bool) {
	s.guessMu.Lock()
	defer s.guessMu.Unlock()
	if s.guessLimiter.Tokens() < 1 {
		return nil, true
	}
	guess := []byte(hashText(secret))
	for i := range s.opts.Tokens {
		if subtle.ConstantTimeCompare(guess, []byte(hashText(s.opts.Tokens[i].Secret))) == 1 {
			return &s.opts.Tokens[i], false
		}
	}
	s.guessLimiter.Allow()
	return nil, false
}

func (s *Server) issueCode(ctx context.Context, req *fasthttp.RequestCtx, signer signer, a *authorization, token *StaticToken) error {
	g := grant{ID: rand.Text(), ClientHash: hashText(a.ClientID), ClientName: a.client.Name, Resource: a.resource, UpdatedAt: time.Now()}
	claims := grantClaims{TokenID: signer.identifyToken(token), GrantID: g.ID, Challenge: a.CodeChallenge, RedirectHash: hashText(cmp.Or(a.RedirectURI, a.client.RedirectURIs[0]))}
	err := s.updateGrants(ctx, claims.TokenID, func(grants grantList) (grantList, error) { return append(grants, g), nil })
	if err != nil {
		return err
	}
	s.opts.Logger.Info("authorized a client", "client", g.ClientName, "redirect_host", a.redirectURL.Host, "token_name", token.Name, "resource", g.Resource)
	return redirectToClient(s, req, a, &op.CodeResponseType{Code: signValue(signer, kindCode, claims), State: a.State})
}

func (s *Server) redirectWithError(req *fasthttp.RequestCtx, a *authorization, err error) error {
	body := toProtocolError(err).body
	body.State = a.State
	return redirectToClient(s, req, a, body)
}

// redirectToClient uses 303, since after a 307 the browser would post the static
// token to the client.
func redirectToClient[T *op.CodeResponseType | *oidc.Error](s *Server, req *fasthttp.RequestCtx, a *authorization, response T) error {
	location, err := op.AuthResponseURLWithIssuer(a.redirectURL.String(), oidc.ResponseTypeCode, oidc.ResponseModeQuery, response, oidc.NewEncoder(), s.opts.Issuer)
	if err != nil {
		return err
	}
	req.Response.Header.Set(fasthttp.HeaderLocation, location)
	req.SetStatusCode(http.StatusSeeOther)
	return nil
}
