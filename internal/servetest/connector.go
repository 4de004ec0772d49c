package servetest

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"golang.org/x/oauth2"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// RegisterClient registers a public client with the authorization server of the
// bridge at baseURL, and returns its id.
func RegisterClient(t testing.TB, baseURL string) string {
	t.Helper()
	metadata := fmt.Sprintf(`{"redirect_uris":[%q],"token_endpoint_auth_method":"none"}`, RedirectURL)
	response := (&bridgetest.Client{T: t, URL: baseURL + "/oauth/register"}).Post(metadata).Expect(http.StatusCreated)
	return string(jsonrpc.Text(jsonrpc.Get([]byte(response.Text()), "client_id")))
}

// SubmitConsent posts a static token to a consent page, and returns the URL that
// it redirects to.
func SubmitConsent(t testing.TB, authorizationURL, staticToken string) *url.URL {
	t.Helper()
	browser := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := browser.PostForm(authorizationURL, url.Values{"token": {staticToken}})
	bridgetest.Must(t, err)
	defer response.Body.Close()
	location, err := response.Location()
	if err != nil {
		t.Fatalf("the consent page responded with %s", response.Status)
	}
	return location
}

// Connector is a host with tokens from a bridge's own authorization server.
type Connector struct {
	Config oauth2.Config
	Tokens *oauth2.Token
	t      testing.TB
}

// NewConnector registers at baseURL, and obtains tokens for its /mcp.
func NewConnector(t testing.TB, baseURL, staticToken string) *Connector {
	t.Helper()
	c := &Connector{t: t, Config: oauth2.Config{
		ClientID: RegisterClient(t, baseURL), RedirectURL: RedirectURL,
		Endpoint: oauth2.Endpoint{AuthURL: baseURL + "/oauth/authorize", TokenURL: baseURL + "/oauth/token", AuthStyle: oauth2.AuthStyleInParams},
	}}
	verifier := oauth2.GenerateVerifier()
	link := c.Config.AuthCodeURL("state", oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("resource", baseURL+"/mcp"))
	var err error
	c.Tokens, err = c.Config.Exchange(t.Context(), SubmitConsent(t, link, staticToken).Query().Get("code"), oauth2.VerifierOption(verifier))
	bridgetest.Must(t, err)
	return c
}

// RefreshTokens replaces Tokens, unless it fails.
func (c *Connector) RefreshTokens() error {
	tokens, err := c.Config.TokenSource(c.t.Context(), &oauth2.Token{RefreshToken: c.Tokens.RefreshToken}).Token()
	if err == nil {
		c.Tokens = tokens
	}
	return err
}

// NewClient returns a client of url with the present access token.
func (c *Connector) NewClient(url string) *bridgetest.Client {
	return &bridgetest.Client{T: c.t, URL: url, Headers: []string{"Authorization: Bearer " + c.Tokens.AccessToken}}
}
