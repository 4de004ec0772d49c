package oauthserver

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/valyala/fasthttp"
	"github.com/zitadel/oidc/v3/pkg/oidc"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// maxClientIDLength keeps an authorization request within a proxy's limit of
// 8 KiB for a request line.
const maxClientIDLength = 2048

// client is an OAuth client. For one that registered, this JSON is the content
// of its id, so hosts may register on each connection and nothing is stored.
type client struct {
	Name           string   `json:"n,omitempty"`
	RedirectURIs   []string `json:"r"`
	IsConfidential bool     `json:"c,omitempty"`
	// Nonce gives two registrations of the same metadata different secrets.
	Nonce string `json:"x"`

	documentHost string // empty unless the id is the URL of a metadata document
}

// clientMetadata is what we use of RFC 7591, section 2. Other members, such as
// grant types that we lack, are ignored.
type clientMetadata struct {
	ID           string          `json:"client_id"`
	Name         string          `json:"client_name,omitempty"`
	RedirectURIs []string        `json:"redirect_uris"`
	AuthMethod   oidc.AuthMethod `json:"token_endpoint_auth_method"`
}

// toClient keeps the redirect URIs that MCP allows: https, or http on loopback.
func (m *clientMetadata) toClient() (*client, error) {
	c := &client{Name: sanitizeName(m.Name), RedirectURIs: slices.DeleteFunc(slices.Clone(m.RedirectURIs), func(uri string) bool {
		return parseRedirectURI(uri) == nil
	})}
	if len(c.RedirectURIs) == 0 {
		return nil, &oidc.Error{ErrorType: codeInvalidRedirectURI, Description: "redirect_uris needs an https URL, or an http one on loopback, with no user or fragment"}
	}
	return c, nil
}

// sanitizeName shortens a name, and removes the characters that could hide or
// reorder the text around it.
func sanitizeName(name string) string {
	name = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, name)
	return fmt.Sprintf("%.60s", strings.Join(strings.Fields(name), " "))
}

// parseRedirectURI returns nil for a URI that is not allowed. It must be ASCII,
// so that the host on the consent page cannot imitate another.
func parseRedirectURI(uri string) *url.URL {
	u, err := url.Parse(uri)
	isUnsafe := func(r rune) bool { return r <= ' ' || r > '~' || r == '#' || r == '\\' }
	if err != nil || !netguard.IsSecure(u) || u.Hostname() == "" || u.User != nil || strings.ContainsFunc(uri+u.Host, isUnsafe) {
		return nil
	}
	return u
}

// matchRedirectURI returns the URL to redirect to, or nil unless uri is one that
// c registered. On loopback the port may differ (RFC 8252, section 7.3). A client
// with one URI may omit it.
func (c *client) matchRedirectURI(uri string) *url.URL {
	if uri == "" && len(c.RedirectURIs) == 1 {
		uri = c.RedirectURIs[0]
	}
	requested := parseRedirectURI(uri)
	if requested == nil || slices.Contains(c.RedirectURIs, uri) {
		return requested
	}
	if requested.Scheme == "http" && slices.ContainsFunc(c.RedirectURIs, func(registered string) bool {
		return stripPort(*parseRedirectURI(registered)) == stripPort(*requested)
	}) {
		return requested
	}
	return nil
}

func stripPort(u url.URL) string {
	u.Host = u.Hostname()
	return u.String()
}

// loadClient returns the client of an authorization request.
func (s *Server) loadClient(ctx context.Context, signer signer, id string) (*client, error) {
	if isDocumentURL(id) {
		return s.documents.loadClient(ctx, id)
	}
	c, ok := verifyValue[client](signer, kindClientID, id)
	if !ok {
		return nil, errUnknownClient
	}
	return &c, nil
}

var errUnknownClient = oidc.ErrInvalidClient().WithDescription("the client_id is missing or unknown; register again, or remove the connector and add it again")

// authenticateClient checks the client of a token or revocation request. One with
// a metadata document is public, so the document is not fetched again, and its
// host's outage does not stop a refresh.
func authenticateClient(signer signer, id, secret string) error {
	if isDocumentURL(id) {
		return nil
	}
	switch c, ok := verifyValue[client](signer, kindClientID, id); {
	case !ok:
		return errUnknownClient
	case c.IsConfidential && !hmac.Equal([]byte(secret), []byte(signer.deriveClientSecret(id))):
		return oidc.ErrInvalidClient().WithDescription("the client_secret is missing or wrong")
	}
	return nil
}

func (s signer) deriveClientSecret(id string) string {
	return string(kindClientSecret) + encoding.EncodeToString(s.computeMAC(kindClientSecret, id))
}

// registrationResponse is that of RFC 7591, section 3.2.1.
type registrationResponse struct {
	clientMetadata
	Secret          string              `json:"client_secret,omitempty"`
	SecretExpiresAt *int64              `json:"client_secret_expires_at,omitempty"`
	IssuedAt        int64               `json:"client_id_issued_at"`
	GrantTypes      []oidc.GrantType    `json:"grant_types"`
	ResponseTypes   []oidc.ResponseType `json:"response_types"`
}

func (s *Server) serveRegistration(ctx context.Context, req *fasthttp.RequestCtx) error {
	var requested clientMetadata
	if json.Unmarshal(req.PostBody(), &requested) != nil {
		return &oidc.Error{ErrorType: codeInvalidClientMetadata, Description: "the body is not a JSON object with the members of RFC 7591"}
	}
	method := cmp.Or(requested.AuthMethod, oidc.AuthMethodBasic)
	if !slices.Contains(authMethods, method) {
		return &oidc.Error{ErrorType: codeInvalidClientMetadata, Description: fmt.Sprint("token_endpoint_auth_method must be one of ", authMethods)}
	}
	c, err := requested.toClient()
	if err != nil {
		return err
	}
	signer, err := s.loadSigner(ctx)
	if err != nil {
		return err
	}
	c.IsConfidential, c.Nonce = method != oidc.AuthMethodNone, rand.Text()
	id := signValue(signer, kindClientID, c)
	if len(id) > maxClientIDLength {
		return &oidc.Error{ErrorType: codeInvalidRedirectURI, Description: "redirect_uris is over the limit of about 1,300 characters"}
	}
	response := registrationResponse{
		ID: id, Name: c.Name, RedirectURIs: c.RedirectURIs, AuthMethod: method,
		IssuedAt: time.Now().Unix(), GrantTypes: grantTypes, ResponseTypes: []oidc.ResponseType{oidc.ResponseTypeCode},
	}
	if c.IsConfidential {
		response.Secret, response.SecretExpiresAt = signer.deriveClientSecret(id), new(int64) // 0: never
	}
	return writeJSON(req, http.StatusCreated, response)
}
