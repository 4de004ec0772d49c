package oauthserver

import (
	"context"
	"net/http"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/valyala/fasthttp"
	"github.com/zitadel/oidc/v3/pkg/oidc"

	"github.com/agentbridge/agentbridge/internal/authserver"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// Claude uses a client ID metadata document only if "none" is listed.
var authMethods = []oidc.AuthMethod{oidc.AuthMethodNone, oidc.AuthMethodBasic, oidc.AuthMethodPost}

var grantTypes = []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeRefreshToken}

// metadata is the document of RFC 8414.
type metadata struct {
	Issuer                string                     `json:"issuer"`
	AuthorizationEndpoint string                     `json:"authorization_endpoint"`
	TokenEndpoint         string                     `json:"token_endpoint"`
	RegistrationEndpoint  string                     `json:"registration_endpoint"`
	RevocationEndpoint    string                     `json:"revocation_endpoint"`
	Scopes                []string                   `json:"scopes_supported"`
	ResponseTypes         []oidc.ResponseType        `json:"response_types_supported"`
	ResponseModes         []oidc.ResponseMode        `json:"response_modes_supported"`
	GrantTypes            []oidc.GrantType           `json:"grant_types_supported"`
	TokenAuthMethods      []oidc.AuthMethod          `json:"token_endpoint_auth_methods_supported"`
	RevocationAuthMethods []oidc.AuthMethod          `json:"revocation_endpoint_auth_methods_supported"`
	ChallengeMethods      []oidc.CodeChallengeMethod `json:"code_challenge_methods_supported"`
	HasIssParameter       bool                       `json:"authorization_response_iss_parameter_supported"`
	AcceptsDocuments      bool                       `json:"client_id_metadata_document_supported"`
}

// openIDMetadata adds the members that clients require at OpenID Connect's path.
// That is the only one within a path prefix, and the one that agent cards name.
// There is no scope openid, and so there are no ID tokens.
type openIDMetadata struct {
	metadata
	KeysURL      string   `json:"jwks_uri"`
	SubjectTypes []string `json:"subject_types_supported"`
	Algorithms   []string `json:"id_token_signing_alg_values_supported"`
}

// serveMetadata serves both documents, with or without the issuer's path after
// the well-known one.
func (s *Server) serveMetadata(req *fasthttp.RequestCtx) error {
	if !req.IsGet() && !req.IsHead() {
		return httpserve.MethodNotAllowed(req, "GET, HEAD")
	}
	issuer := s.opts.Issuer
	document := metadata{
		Issuer: issuer, AuthorizationEndpoint: issuer + authorizePath, TokenEndpoint: issuer + tokenPath,
		RegistrationEndpoint: issuer + registerPath, RevocationEndpoint: issuer + revokePath,
		Scopes:        []string{oidc.ScopeOfflineAccess},
		ResponseTypes: []oidc.ResponseType{oidc.ResponseTypeCode}, ResponseModes: []oidc.ResponseMode{oidc.ResponseModeQuery},
		GrantTypes: grantTypes, TokenAuthMethods: authMethods, RevocationAuthMethods: authMethods,
		ChallengeMethods: []oidc.CodeChallengeMethod{oidc.CodeChallengeMethodS256},
		HasIssParameter:  true, AcceptsDocuments: true,
	}
	switch strings.TrimSuffix(strings.TrimSuffix(string(req.Path()), "/"), s.issuerURL.Path) {
	case authserver.OAuthMetadataPath:
		return writeJSON(req, http.StatusOK, document)
	case authserver.OpenIDMetadataPath:
		return writeJSON(req, http.StatusOK, openIDMetadata{document, issuer + keysPath, []string{"public"}, []string{}})
	}
	return httpserve.ErrNoRoute
}

func serveKeys(_ context.Context, req *fasthttp.RequestCtx) error {
	return writeJSON(req, http.StatusOK, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}})
}
