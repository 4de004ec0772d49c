package auth_test

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

// startServer starts a server that takes a body for the name of a tool, and responds
// with the caller.
func startServer(t testing.TB, listen httpserve.Options, opts auth.Options) *servetest.Server {
	t.Helper()
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	a, err := auth.New(opts)
	bridgetest.Must(t, err)
	listen.Auth = a
	return servetest.Serve(t, listen, func(ctx *fasthttp.RequestCtx) error {
		switch {
		case string(ctx.Path()) == "/status":
			return httpserve.AuthorizeOperator(ctx)
		case ctx.IsGet():
			fmt.Fprintf(ctx, "%s %+v", httpserve.PrincipalOf(ctx).Identity, httpserve.SchemesOf(ctx))
			return nil
		}
		p := httpserve.PrincipalOf(ctx)
		ctx.SetBodyString(p.Identity)
		for _, variable := range p.Env {
			ctx.Response.Header.Add("Env", variable)
		}
		return httpserve.AuthorizeTool(ctx, ctx.PostBody())
	}, httpserve.Protocol{IsPublicPath: func(path []byte) bool { return strings.HasSuffix(string(path), "/agent-card.json") }})
}

func bearer(token string) string { return "Authorization: Bearer " + token }

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

type logBuffer struct {
	sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) takeText() string {
	b.Lock()
	defer b.Unlock()
	defer b.text.Reset()
	return b.text.String()
}

func TestInvalidTokensAreRejectedWithAReason(t *testing.T) {
	t.Parallel()
	issuer, otherIssuer, log := servetest.NewIssuer(t), servetest.NewIssuer(t), new(logBuffer)
	server := startServer(t, httpserve.Options{}, auth.Options{Issuer: issuer.URL, Logger: slog.New(slog.NewTextHandler(log, nil))})
	client, resource := server.NewClient("/mcp"), server.URL()+"/mcp"
	with := func(claims servetest.Claims) string { return issuer.SignToken("ann", resource, claims) }
	good := strings.Split(with(nil), ".")
	assertContains(t, client.Post("t", bearer(with(nil))).Expect(200).Text(), "oauth:ann@"+issuer.URL)

	payload, _ := base64.RawURLEncoding.DecodeString(good[1])
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}, nil)
	bridgetest.Must(t, err)
	symmetric, err := signer.Sign(payload)
	bridgetest.Must(t, err)
	hmac, _ := symmetric.CompactSerialize()

	for _, tc := range []struct{ token, reason string }{
		{"opaque-token", "not a JWT"},
		{base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".", "not a JWT"},
		{hmac, "not a JWT"},
		{good[0] + "." + strings.Split(with(servetest.Claims{"sub": "bob"}), ".")[1] + "." + good[2], "not signed by a key"},
		{otherIssuer.SignToken("ann", resource, servetest.Claims{"iss": issuer.URL}), "not signed by a key"},
		{otherIssuer.SignToken("ann", resource, nil), "another issuer"},
		{with(servetest.Claims{"iss": issuer.URL + "//"}), "another issuer"},
		{with(servetest.Claims{"exp": time.Now().Unix() - 1}), "expired"},
		{with(servetest.Claims{"exp": nil}), "exp and sub"},
		{with(servetest.Claims{"exp": "soon"}), "malformed"},
		{with(servetest.Claims{"sub": nil}), "exp and sub"},
		{with(servetest.Claims{"nbf": time.Now().Add(time.Hour).Unix()}), "not valid yet"},
		{with(servetest.Claims{"cnf": map[string]string{"jkt": "x"}}), "bound to a key"},
		{with(servetest.Claims{"aud": nil}), "another server"},
		{with(servetest.Claims{"aud": server.URL()}), "another server"},
		{with(servetest.Claims{"aud": server.URL() + "/files/mcp"}), "another server"},
		{with(servetest.Claims{"aud": server.URL() + "0/mcp"}), "another server"},
	} {
		rejected := client.Post("t", bearer(tc.token)).Expect(401)
		assertContains(t, rejected.Header.Get("WWW-Authenticate"), `Bearer error="invalid_token"`, "resource_metadata=")
		assertContains(t, rejected.Error().Message, tc.reason)
		logged := log.takeText()
		assertContains(t, logged, tc.reason)
		if strings.Contains(logged, tc.token) {
			t.Errorf("the log has the token: %s", logged)
		}
	}
	client.Post("t", "X-API-Key: "+with(nil)).Expect(401)
	server.NewClient("/mcp?access_token=" + with(nil)).Post("t").Expect(401)
}

func TestAudiences(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	server := startServer(t, httpserve.Options{PublicURL: "https://example.com/team"}, auth.Options{Issuer: issuer.URL})
	token := bearer(issuer.SignToken("ann", "", servetest.Claims{"aud": []string{"other", "HTTPS://Example.com:443/team/files/a2a/"}}))
	// The rejections come second, so that they meet the token in the cache.
	for _, path := range []string{"/files/a2a", "/files/a2a/", "/files/a2a/read"} {
		server.NewClient(path).Post("t", token).Expect(200)
	}
	for _, path := range []string{"/files/mcp", "/a2a", "/orders/a2a", "//mcp", "/"} {
		server.NewClient(path).Post("t", token).Expect(401)
	}

	server = startServer(t, httpserve.Options{}, auth.Options{Issuer: issuer.URL, Audiences: []string{"api://bridge"}})
	server.NewClient("/files/mcp").Post("t", bearer(issuer.SignToken("ann", "api://bridge", nil))).Expect(200)
	server.NewClient("/mcp").Post("t", bearer(issuer.SignToken("ann", server.URL()+"/mcp", nil))).Expect(401)
}

func TestAgentCardAcceptsTheTokenOfItsAgent(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	server := startServer(t, httpserve.Options{}, auth.Options{Issuer: issuer.URL})
	for _, prefix := range []string{"", "/files"} {
		card := server.NewClient(prefix + "/.well-known/agent-card.json")
		assertContains(t, card.Do(http.MethodGet, "", bearer(issuer.SignToken("ann", server.URL()+prefix+"/a2a", nil))).Expect(200).Text(), "oauth:ann@")
		card.Do(http.MethodGet, "", bearer(issuer.SignToken("ann", server.URL()+"/orders/a2a", nil))).Expect(401)
	}
}

func TestMetadata(t *testing.T) {
	t.Parallel()
	const wellKnown = "/.well-known/oauth-protected-resource"
	issuer := servetest.NewIssuer(t)
	server := startServer(t, httpserve.Options{PublicURL: "https://example.com/team"},
		auth.Options{Issuer: issuer.URL, Scopes: []string{"mcp"}, ServerScopes: []string{"files=files:read|admin"}})

	challenge := server.NewClient("/files/mcp/").Post("t").Expect(401).Header.Get("WWW-Authenticate")
	if want := `Bearer resource_metadata="https://example.com/team` + wellKnown + `/files/mcp", scope="mcp files:read"`; challenge != want {
		t.Errorf("got  %s\nwant %s", challenge, want)
	}
	for _, path := range []string{"/files/mcp", "/team/files/mcp"} {
		assertContains(t, server.NewClient(wellKnown+path).Do(http.MethodGet, "").Expect(200).Text(), `"resource":"https://example.com/team/files/mcp"`,
			`"authorization_servers":["`+issuer.URL+`"]`, `"scopes_supported":["mcp","files:read"]`)
	}
	server.NewClient(wellKnown+"/nothing").Do(http.MethodGet, "").Expect(404)
	for _, dir := range []string{"/files", "/files/a2a", "/files/a2a/read"} {
		assertContains(t, server.NewClient(dir+"/.well-known/agent-card.json").Do(http.MethodGet, "").Text(),
			"DiscoveryURL:"+issuer.URL+"/.well-known/openid-configuration", "Scopes:[mcp files:read]")
	}
}

func TestScopes(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	server := startServer(t, httpserve.Options{}, auth.Options{
		Issuer: issuer.URL, Audiences: []string{"bridge"}, Scopes: []string{"mcp"},
		Tokens:       []auth.Token{{Name: "ci", Secret: "plain"}, {Name: "ops", Secret: "mighty", Scopes: []string{"admin"}}},
		ServerScopes: []string{"files=files|admin"},
		ToolScopes:   []string{"delete_*=write|admin", "orders__refund=refund"},
	})
	tokenWithScopes := func(scopes string) string {
		return issuer.SignToken("ann", "bridge", servetest.Claims{"scope": scopes})
	}
	for _, tc := range []struct{ token, path, tool, challenge string }{
		{tokenWithScopes(""), "/orders/mcp", "get", "mcp"},
		{tokenWithScopes("mcp"), "/orders/mcp", "get", ""},
		{issuer.SignToken("ann", "bridge", servetest.Claims{"scp": []string{"mcp", "files"}}), "/files/mcp", "get", ""},
		{tokenWithScopes("mcp"), "/files/mcp", "get", "mcp files"},
		{tokenWithScopes("mcp"), "/files/a2a/get", "get", "mcp files"},
		{tokenWithScopes("mcp"), "/files/", "get", "mcp files"},
		{tokenWithScopes("mcp"), "/", "get", "mcp files"},
		{tokenWithScopes("mcp"), "/metrics", "get", ""},
		{tokenWithScopes("mcp"), "/mcp", "files__get", "mcp files"},
		{tokenWithScopes("mcp files"), "/files/mcp", "delete_all", "mcp files write"},
		{tokenWithScopes("mcp files"), "/files/mcp", "Delete_a/b", "mcp files write"},
		{tokenWithScopes("mcp files"), "/files/mcp", " delete_all", "mcp files write refund"},
		{tokenWithScopes("mcp files"), "/mcp", "files__delete_all", "mcp files write"},
		{tokenWithScopes("mcp files"), "/mcp", "my___delete_all", "mcp files write"},
		{tokenWithScopes("mcp admin"), "/mcp", "files__delete_all", ""},
		{tokenWithScopes("mcp"), "/orders/mcp", "refund", "mcp refund"},
		{tokenWithScopes("mcp"), "/shop/mcp", "refund", ""},
		{"plain", "/orders/mcp", "get", ""},
		{"plain", "/orders/mcp", "delete_all", "mcp write"},
		{"mighty", "/files/mcp", "delete_all", ""},
	} {
		got := server.NewClient(tc.path).Post(tc.tool, bearer(tc.token))
		if tc.challenge == "" {
			got.Expect(200)
		} else {
			assertContains(t, got.Expect(403).Header.Get("WWW-Authenticate"), `error="insufficient_scope"`, `scope="`+tc.challenge+`"`, "resource_metadata=")
		}
	}
}

func TestACachedTokenStillExpires(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	authenticator, err := auth.New(auth.Options{Issuer: issuer.URL, Audiences: []string{"bridge"}, Logger: slog.New(slog.DiscardHandler)})
	bridgetest.Must(t, err)
	authenticate := func(token string) error {
		var request fasthttp.Request
		request.Header.Set("Authorization", "Bearer "+token)
		ctx := new(fasthttp.RequestCtx)
		ctx.Init(&request, nil, nil)
		_, err := authenticator.Authenticate(ctx)
		return err
	}
	bridgetest.Must(t, authenticate(issuer.SignToken("ann", "bridge", nil))) // fetches the keys, over the real network
	synctest.Test(t, func(t *testing.T) {
		token := issuer.SignToken("ann", "bridge", nil)
		bridgetest.Must(t, authenticate(token))
		time.Sleep(time.Hour)
		assertContains(t, fmt.Sprint(authenticate(token)), "the credential has expired")
	})
}

func TestKeyRotation(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	client := startServer(t, httpserve.Options{}, auth.Options{Issuer: issuer.URL, Audiences: []string{"bridge"}}).NewClient("/mcp")
	old := bearer(issuer.SignToken("ann", "bridge", nil))
	client.Post("t", old).Expect(200)
	issuer.RotateKey()
	client.Post("t", bearer(issuer.SignToken("ann", "bridge", nil))).Expect(200)
	client.Post("t", old).Expect(401)
}

func TestManyBadTokensMakeFewRequestsToTheIssuer(t *testing.T) {
	t.Parallel()
	issuer, otherIssuer := servetest.NewIssuer(t), servetest.NewIssuer(t)
	conn := startServer(t, httpserve.Options{}, auth.Options{Issuer: issuer.URL}).Dial()
	for range 100 {
		conn.Send(servetest.FormatPost("/mcp", "t", bearer(otherIssuer.SignToken("ann", "bridge", servetest.Claims{"iss": issuer.URL})))).Expect(401)
	}
	// Two documents a fetch: the burst, and what the connection's deadline leaves time for.
	if n := issuer.Requests.Load(); n > 2*(3+6) {
		t.Errorf("the issuer got %d requests", n)
	}
}

func TestUnavailableIssuerGets503(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	issuer.Down.Store(true)
	client := startServer(t, httpserve.Options{}, auth.Options{Issuer: issuer.URL, Audiences: []string{"bridge"}}).NewClient("/mcp")
	token := bearer(issuer.SignToken("ann", "bridge", nil))
	assertContains(t, client.Post("t", token).Expect(503).Header.Get("Retry-After"), "10")
	issuer.Down.Store(false)
	client.Post("t", token).Expect(200)
	issuer.Down.Store(true)
	client.Post("t", bearer(issuer.SignToken("bob", "bridge", nil))).Expect(200) // the keys are known
}
