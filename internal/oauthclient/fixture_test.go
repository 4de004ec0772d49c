package oauthclient

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/oauth2"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

// fixture is a server and its authorization server, which rotates refresh tokens
// and can be made to misbehave. A request's body is the scope that it needs.
type fixture struct {
	t              *testing.T
	server, issuer *httptest.Server
	dir            string

	mu                sync.Mutex
	resourceMeta      map[string]any
	issuerMeta        map[string]any
	responseOverrides url.Values // replaces parts of the authorization response
	expiresIn         int
	tokenStatus       int                   // if not 0, the token endpoint's only response
	rejectsAllTokens  bool                  // the server accepts no token
	codes             map[string]url.Values // the authorization requests
	access            map[string]string     // scopes by token
	refresh           map[string]string
	tokenOverrides    map[string]string     // replaces members of the token response
	challenge         string                // of a 401
	secretInBodyOnly  bool                  // the token endpoint rejects Basic authentication
	resourceParam     []string              // that the issuer expects
	lastForms         map[string]url.Values // by path
	events            []string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, dir: t.TempDir(), expiresIn: 3600, codes: map[string]url.Values{}, access: map[string]string{}, refresh: map[string]string{}}
	f.server, f.issuer = f.startServer(f.serveResource), f.startServer(f.serveIssuer)
	f.resourceMeta = map[string]any{"resource": f.server.URL + "/mcp", "authorization_servers": []string{f.issuer.URL}, "scopes_supported": []string{"read"}}
	f.challenge, f.resourceParam, f.lastForms = `Basic realm="a, b", Bearer realm="mcp"`, []string{f.server.URL + "/mcp"}, map[string]url.Values{}
	f.issuerMeta = metadataOf(f.issuer.URL)
	return f
}

func metadataOf(issuer string) map[string]any {
	return map[string]any{
		"issuer": issuer, "authorization_endpoint": issuer + "/authorize", "token_endpoint": issuer + "/token", "registration_endpoint": issuer + "/register",
		"revocation_endpoint":              issuer + "/revoke",
		"code_challenge_methods_supported": []string{"S256"}, "authorization_response_iss_parameter_supported": true,
	}
}

func (f *fixture) startServer(handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		out.Header().Set("Content-Type", "application/json")
		f.withLock(func() { handler(out, req) })
	}))
	f.t.Cleanup(server.Close)
	return server
}

func (f *fixture) withLock(update func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	update()
}

func (f *fixture) serveResource(out http.ResponseWriter, req *http.Request) {
	if req.URL.Path != "/mcp" {
		if req.URL.Path != "/.well-known/oauth-protected-resource/mcp" || f.resourceMeta == nil {
			out.WriteHeader(http.StatusNotFound)
		}
		writeJSON(out, f.resourceMeta)
		return
	}
	need, _ := io.ReadAll(req.Body)
	scopes, known := f.access[strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")]
	switch {
	case !known || f.rejectsAllTokens:
		out.Header().Set("WWW-Authenticate", f.challenge)
		out.WriteHeader(http.StatusUnauthorized)
	case !slices.Contains(strings.Fields(scopes), string(need)) || string(need) == "never":
		out.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer error="insufficient_scope", scope=%q`, need))
		out.WriteHeader(http.StatusForbidden)
	}
}

func (f *fixture) serveIssuer(out http.ResponseWriter, req *http.Request) {
	_ = req.ParseForm()
	f.lastForms[req.URL.Path] = req.Form
	switch req.URL.Path {
	case "/revoke":
		f.events = append(f.events, "revoke")
		delete(f.refresh, req.Form.Get("token"))
	case "/.well-known/openid-configuration":
		writeJSON(out, f.issuerMeta)
	case "/register":
		fmt.Fprint(out, `{"client_id":"dynamic","client_secret":"s3cret","token_endpoint_auth_method":"client_secret_basic"}`)
	case "/authorize":
		f.events = append(f.events, fmt.Sprintf("browser as %s for %s", req.Form.Get("client_id"), req.Form.Get("scope")))
		code := rand.Text()
		f.codes[code] = req.Form
		back := url.Values{"code": {code}, "state": req.Form["state"], "iss": {"http://" + req.Host}}
		maps.Copy(back, f.responseOverrides)
		http.Redirect(out, req, req.Form.Get("redirect_uri")+"?"+back.Encode(), http.StatusFound)
	case "/token":
		f.serveToken(out, req)
	default:
		out.WriteHeader(http.StatusNotFound)
	}
}

func (f *fixture) serveToken(out http.ResponseWriter, req *http.Request) {
	form := req.Form
	if f.secretInBodyOnly && form.Get("client_secret") != "s3cret" {
		out.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(out, `{"error":"invalid_client"}`)
		return
	}
	f.events = append(f.events, form.Get("grant_type"))
	scopes, valid := f.refresh[form.Get("refresh_token")]
	delete(f.refresh, form.Get("refresh_token"))
	if requested := f.codes[form.Get("code")]; requested != nil {
		scopes = requested.Get("scope")
		valid = requested.Get("code_challenge") == oauth2.S256ChallengeFromVerifier(form.Get("code_verifier")) && requested.Get("resource") == form.Get("resource")
	}
	if _, secret, _ := req.BasicAuth(); form.Get("grant_type") == "client_credentials" {
		scopes, valid = form.Get("scope"), cmp.Or(secret, form.Get("client_secret")) == "s3cret"
	}
	if !valid || !slices.Equal(form["resource"], f.resourceParam) || f.tokenStatus != 0 {
		out.WriteHeader(cmp.Or(f.tokenStatus, http.StatusBadRequest))
		fmt.Fprintf(out, `{"error":"invalid_grant","error_description":%q}`, "AADSTS1 "+form.Encode()+" "+req.Header.Get("Authorization"))
		return
	}
	scopes = cmp.Or(f.tokenOverrides["scope"], scopes)
	access, refresh := rand.Text(), rand.Text()
	f.access[access], f.refresh[refresh] = scopes, scopes
	fmt.Fprintf(out, `{"access_token":%q,"refresh_token":%q,"token_type":%q,"scope":%q,"expires_in":%d}`,
		access, refresh, cmp.Or(f.tokenOverrides["token_type"], "bearer"), scopes, f.expiresIn)
}

// signInOptions returns options with a browser that approves at once.
func (f *fixture) signInOptions() Options {
	return Options{SignIn: &SignIn{Dir: f.dir, Open: func(link string) error {
		resp, err := http.Get(link)
		if err == nil {
			resp.Body.Close()
		}
		return err
	}}}
}

// process is what one run of the bridge has.
type process struct {
	*Transport
	t *testing.T
}

func (f *fixture) startProcess(options Options) process {
	return newProcess(f.t, f.server.URL+"/mcp", nil, options)
}

func newProcess(t *testing.T, link string, network Network, options Options) process {
	resource, _ := url.Parse(link)
	direct := netguard.NewTransportFor(resource)
	if network == nil {
		network = direct
	}
	options.Logger = slog.New(slog.DiscardHandler)
	transport, err := NewTransport(resource, direct, network, options)
	bridgetest.Must(t, err)
	return process{transport, t}
}

// sendRequest returns the status of a request, or its error.
func (p process) sendRequest(ctx context.Context, need string) string {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, p.resource.String(), strings.NewReader(need))
	resp, err := p.RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return resp.Status
}

func (p process) expectResult(need, want string) {
	p.t.Helper()
	if got := p.sendRequest(p.t.Context(), need); !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
		p.t.Errorf("got %q, want %q", got, want)
	}
}

// expectEvents checks what the authorization server has seen since the last check.
func (f *fixture) expectEvents(want ...string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.events, want) {
		f.t.Errorf("the issuer saw %q, want %q", f.events, want)
	}
	f.events = nil
}

func writeJSON(out io.Writer, document map[string]any) { _ = json.NewEncoder(out).Encode(document) }
