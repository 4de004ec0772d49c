package oauthclient

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// DefaultRedirectURL is on any free port, which RFC 8252 has authorization
// servers allow on loopback.
const DefaultRedirectURL = "http://127.0.0.1:0/callback"

func (s *SignIn) redirectURL() (*url.URL, error) {
	u, err := url.Parse(cmp.Or(s.RedirectURL, DefaultRedirectURL))
	if err != nil || u.Scheme != "http" || !netguard.IsLoopback(u.Hostname()) || u.Port() == "" {
		return nil, errors.New("--redirect-url must be an http URL on loopback, with a port, such as http://127.0.0.1:8976/callback")
	}
	return u, nil
}

const scopeOfflineAccess = "offline_access"

// signIn runs the authorization code flow.
func (t *Transport) signIn(ctx context.Context, a *authServer, scopes []string) (*grant, error) {
	if err := t.checkSignIn(ctx, a); err != nil {
		return nil, fmt.Errorf("cannot sign in at %q: %w", a.Issuer, err)
	}
	callback, err := listenForCallback(t.options.SignIn, a)
	if err != nil {
		return nil, err
	}
	defer callback.close()

	verifier := oauth2.GenerateVerifier()
	params, _ := parseParams(t.options.Params) // validated by NewTransport
	setResourceParam(params, a, t.options.Resource)
	extras := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(verifier)}
	for name := range params {
		extras = append(extras, oauth2.SetAuthURLParam(name, params.Get(name)))
	}
	// Requested alone, offline_access would displace the server's default scopes.
	// There is no prompt=consent: some tenants let only administrators consent.
	if len(scopes) > 0 && slices.Contains(a.ScopesSupported, scopeOfflineAccess) {
		scopes = mergeScopes(scopes, []string{scopeOfflineAccess})
	}
	c, err := t.selectClient(ctx, a, callback.url, scopes)
	if err != nil {
		return nil, err
	}
	config := oauth2.Config{ClientID: c.ID, RedirectURL: callback.url, Scopes: scopes, Endpoint: oauth2.Endpoint{AuthURL: a.AuthorizationEndpoint}}
	link := config.AuthCodeURL(callback.state, extras...)
	t.log.Warn("the server asks you to sign in; if no browser opens, visit this URL", "url", link)
	go func() {
		if err := t.options.SignIn.Open(link); err != nil {
			t.log.Warn("could not open a browser (--browser)", "error", err)
		}
	}()

	code, err := callback.waitForCode(ctx)
	if err != nil {
		return nil, err
	}
	g, err := t.requestToken(ctx, a, c, t.options.Resource, url.Values{
		"grant_type": {"authorization_code"}, "code": {code}, "code_verifier": {verifier}, "redirect_uri": {callback.url},
	}, nil)
	if err != nil {
		return nil, err
	}
	t.recordRequestedScopes(g, scopes)
	t.log.Info("signed in", "issuer", a.Issuer, "scope", strings.Join(scopes, " "))
	return g, nil
}

func (t *Transport) checkSignIn(ctx context.Context, a *authServer) error {
	if !a.supportsS256(t.options.ClientID != "") {
		return errors.New("its metadata does not offer PKCE with S256; if it lists no methods and supports that one, register a client there and give --client-id")
	}
	page, err := parseSecureURL(a.AuthorizationEndpoint)
	if err != nil {
		return fmt.Errorf("authorization_endpoint: %w", err)
	}
	return t.network.CheckHost(ctx, page.Hostname())
}

func (t *Transport) usesMetadataDocument(a *authServer) bool {
	return a.ClientIDMetadataDocumentSupported && t.options.SignIn != nil && t.options.SignIn.ClientMetadataURL != ""
}

// selectClient returns the client to sign in as. A dynamic registration lasts as
// long as its tokens: reusing one that the server has since deleted would
// end on an error page in the browser, with no callback.
func (t *Transport) selectClient(ctx context.Context, a *authServer, redirectURL string, scopes []string) (client, error) {
	switch {
	case t.options.ClientID != "":
		return t.registeredClient(a), nil
	case t.usesMetadataDocument(a):
		return client{ID: t.options.SignIn.ClientMetadataURL, AuthMethod: authNone}, nil
	case a.RegistrationEndpoint == "" && a.ClientIDMetadataDocumentSupported:
		return client{}, fmt.Errorf("%q registers no clients; give --client-metadata-url or --client-id", a.Issuer)
	case a.RegistrationEndpoint == "":
		return client{}, fmt.Errorf("%q registers no clients; register one there and give --client-id", a.Issuer)
	}
	if _, err := parseSecureURL(a.RegistrationEndpoint); err != nil {
		return client{}, fmt.Errorf("registration_endpoint: %w", err)
	}
	method := a.selectAuthMethod(authNone, authBasic, authPost)
	registered, err := oauthex.RegisterClient(ctx, a.RegistrationEndpoint, &oauthex.ClientRegistrationMetadata{
		ClientName: "agentbridge", ApplicationType: "native", RedirectURIs: []string{redirectURL},
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
		TokenEndpointAuthMethod: method, Scope: strings.Join(scopes, " "),
	}, t.client)
	if err != nil && a.isAssumed {
		return client{}, errors.New("the server responded with HTTP 401, publishes no OAuth metadata and registers no clients at /register; " +
			"give it credentials with --header, or see --client-issuer")
	}
	if err != nil {
		return client{}, fmt.Errorf("register with %q (or give --client-id): %.300s", a.Issuer, err.Error())
	}
	c := client{ID: registered.ClientID, Secret: registered.ClientSecret, AuthMethod: cmp.Or(registered.TokenEndpointAuthMethod, method)}
	switch supported := a.TokenEndpointAuthMethodsSupported; {
	case c.Secret == "":
		c.AuthMethod = authNone
	case len(supported) > 0 && !slices.Contains(supported, c.AuthMethod): // a default that its token endpoint rejects
		c.AuthMethod = a.selectAuthMethod(authBasic, authPost)
	}
	return c, nil
}

// callbackServer is the loopback server that the browser returns to.
type callbackServer struct {
	url, state string
	authServer *authServer
	server     http.Server
	responses  chan url.Values
}

func listenForCallback(s *SignIn, a *authServer) (*callbackServer, error) {
	u, err := s.redirectURL()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", u.Host)
	if err != nil {
		return nil, fmt.Errorf("wait for the browser (--redirect-url): %w", err)
	}
	u.Host = net.JoinHostPort(u.Hostname(), strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	c := &callbackServer{url: u.String(), state: rand.Text(), authServer: a, responses: make(chan url.Values, 1)}
	c.server.Handler, c.server.ReadHeaderTimeout = c, requestTimeout
	go c.server.Serve(listener) //nolint:errcheck // it ends with close
	return c, nil
}

func (c *callbackServer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	query := req.URL.Query()
	if subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(c.state)) != 1 {
		http.Error(w, "This is not the sign-in that agentbridge is waiting for.", http.StatusBadRequest)
		return
	}
	status, text := http.StatusOK, "agentbridge has your approval. You can close this window.\n"
	if _, err := c.parseCode(query); err != nil {
		status, text = http.StatusBadRequest, "agentbridge: "+err.Error()+"\n"
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, _ = w.Write([]byte(text))
	_ = http.NewResponseController(w).Flush() // the page must be out before close
	select {
	case c.responses <- query:
	default:
	}
}

// parseCode reads an authorization response. RFC 9207 has its issuer checked first,
// as an exact string, and nothing else in it trusted otherwise.
func (c *callbackServer) parseCode(query url.Values) (string, error) {
	a := c.authServer
	switch {
	case query.Has("iss") && query.Get("iss") != a.Issuer:
		return "", fmt.Errorf("the authorization response is from %.200q, not from %q", query.Get("iss"), a.Issuer)
	case !query.Has("iss") && a.AuthorizationResponseIssParameterSupported:
		return "", fmt.Errorf("the authorization response lacks the iss that %q advertises", a.Issuer)
	case query.Get("code") == "":
		return "", fmt.Errorf("the sign-in was rejected: %.80q %.200q", query.Get("error"), query.Get("error_description"))
	}
	return query.Get("code"), nil
}

func (c *callbackServer) waitForCode(ctx context.Context) (string, error) {
	select {
	case query := <-c.responses:
		return c.parseCode(query)
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (c *callbackServer) close() { _ = c.server.Close() }
