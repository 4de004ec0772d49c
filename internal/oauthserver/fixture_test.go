package oauthserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net/url"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"
	"golang.org/x/oauth2"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

const (
	issuer      = "https://laptop.example.com/tools"
	resource    = issuer + "/mcp"
	redirectURI = "https://host.example.com/callback?tenant=1"
	verifier    = "0123456789012345678901234567890123456789012"
)

var annAndBob = []StaticToken{{Name: "ann", Secret: "s3cret-a", Scopes: []string{"files"}}, {Name: "bob", Secret: "s3cret-b"}}

// fixture calls a server in memory, as one registered public client.
type fixture struct {
	*Server
	t        *testing.T
	clientID string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t}
	f.restart(Options{Records: &FileRecords{Dir: t.TempDir()}})
	f.clientID = f.registerClient(`"token_endpoint_auth_method":"none"`).ID
	return f
}

// restart replaces the server. What opts leaves out stays, or has a default.
func (f *fixture) restart(opts Options) {
	if opts.Records == nil {
		opts.Records = f.opts.Records
	}
	if opts.Tokens == nil {
		opts.Tokens = annAndBob
	}
	opts.Issuer, opts.Logger = cmp.Or(opts.Issuer, issuer), slog.New(slog.DiscardHandler)
	opts.ParseResource = func(r string) (string, bool) { return r, strings.HasPrefix(r, opts.Issuer) }
	var err error
	f.Server, err = New(opts)
	bridgetest.Must(f.t, err)
}

type response struct {
	*fasthttp.Response
	t *testing.T
}

// sendRequest makes a POST unless body is empty. Each header is "Name: value".
func (f *fixture) sendRequest(target, body string, headers ...string) response {
	req := new(fasthttp.RequestCtx)
	req.Request.SetRequestURI(target)
	if body != "" {
		req.Request.Header.SetMethod(fasthttp.MethodPost)
		req.Request.Header.SetContentType("application/x-www-form-urlencoded")
		req.Request.SetBodyString(body)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Request.Header.Set(name, value)
	}
	httpserve.WriteError(req, f.FindHandler(req)(req))
	return response{&req.Response, f.t}
}

// expect checks the status, and that the headers or the body contain each text.
func (r response) expect(status int, texts ...string) response {
	r.t.Helper()
	if r.StatusCode() != status {
		r.t.Fatalf("want the status %d, got %.2500s", status, r)
	}
	for _, text := range texts {
		if !strings.Contains(r.String(), text) {
			r.t.Errorf("want %q in %s", text, r)
		}
	}
	return r
}

func (r response) parseRedirect() url.Values {
	r.t.Helper()
	location, err := url.Parse(string(r.expect(303).Header.Peek("Location")))
	bridgetest.Must(r.t, err)
	return location.Query()
}

func decodeBody[T any](r response) (value T) {
	bridgetest.Must(r.t, json.Unmarshal(r.Body(), &value))
	return value
}

// registerClient registers redirectURI, unless the JSON members name others.
func (f *fixture) registerClient(members string) registrationResponse {
	return decodeBody[registrationResponse](f.sendRequest(registerPath, `{"client_name":"Host","redirect_uris":["`+redirectURI+`"],`+members+`}`).expect(201))
}

func encodeParams(params, overrides url.Values) string {
	maps.Copy(params, overrides)
	return params.Encode()
}

// formatAuthorization returns the target of a valid request. A nil override removes a parameter.
func (f *fixture) formatAuthorization(overrides url.Values) string {
	return authorizePath + "?" + encodeParams(url.Values{
		"client_id": {f.clientID}, "redirect_uri": {redirectURI}, "response_type": {"code"}, "state": {"a b&c"}, "resource": {resource},
		"code_challenge": {oauth2.S256ChallengeFromVerifier(verifier)}, "code_challenge_method": {"S256"},
	}, overrides)
}

func (f *fixture) obtainCode(secret string) string {
	f.t.Helper()
	return f.sendRequest(f.formatAuthorization(nil), "token="+secret).parseRedirect().Get("code")
}

func (f *fixture) redeemCode(code string, overrides url.Values, headers ...string) response {
	return f.sendRequest(tokenPath, encodeParams(url.Values{
		"grant_type": {"authorization_code"}, "client_id": {f.clientID}, "code": {code}, "code_verifier": {verifier}, "redirect_uri": {redirectURI},
	}, overrides), headers...)
}

func (f *fixture) obtainTokens(secret string) oauth2.Token {
	f.t.Helper()
	return decodeBody[oauth2.Token](f.redeemCode(f.obtainCode(secret), nil).expect(200))
}

func (f *fixture) refreshTokens(tokens oauth2.Token) response {
	return f.sendRequest(tokenPath, url.Values{"grant_type": {"refresh_token"}, "client_id": {f.clientID}, "refresh_token": {tokens.RefreshToken}}.Encode())
}

// expectIdentity checks whose access token it is; "" means that it is invalid.
func (f *fixture) expectIdentity(tokens oauth2.Token, want string) *Access {
	f.t.Helper()
	access, err := f.VerifyAccessToken(tokens.AccessToken)
	if want == "" && !errors.Is(err, ErrInvalidToken) || want != "" && (err != nil || access.Token.Name != want) {
		f.t.Fatalf("got %+v, %v, want %q", access, err, want)
	}
	return access
}
