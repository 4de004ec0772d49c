package auth_test

import (
	"crypto/tls"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

var annAndBob = []auth.Token{{Name: "ann", Secret: "s3cret-a"}, {Name: "bob", Secret: "s3cret-b"}}

func TestNewRejectsInvalidOptions(t *testing.T) {
	for want, opts := range map[string]auth.Options{
		"tell callers apart":  {UserEnv: []string{"A=header:A"}},
		"loopback only":       {Issuer: "http://issuer.invalid"},
		"need --oauth-issuer": {Tokens: annAndBob, Scopes: []string{"mcp"}},
		"the same token":      {Tokens: slices.Concat(annAndBob, annAndBob)},
		"no spaces":           {Tokens: []auth.Token{{Secret: "s3cret and more"}}},
		"GLOB=SCOPE":          {Tokens: annAndBob, ToolScopes: []string{"delete_*"}},
		"not a glob":          {Tokens: annAndBob, ToolScopes: []string{"[=a"}},
		"NAME=SCOPE":          {Tokens: annAndBob, ServerScopes: []string{"*=a"}},
		"VAR=header:NAME":     {Tokens: annAndBob, UserEnv: []string{"KEY=s3cret"}},
		"bridge's own token":  {Tokens: annAndBob, UserEnv: []string{"KEY=header:authorization"}},
		"needs --oauth":       {Tokens: annAndBob, UserEnv: []string{"KEY=claim:email"}},
	} {
		_, err := auth.New(opts)
		assertContains(t, fmt.Sprint(err), want)
		if strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("the error has a secret: %v", err)
		}
	}
}

func TestTokenFiles(t *testing.T) {
	const team = "# the team\r\nann: s3cret-a\r\n\r\n  bob:\ts3cret-b== read, write # until May\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(team)
	bridgetest.Must(t, err)
	several := []auth.Token{{"ann", "s3cret-a", []string{}}, {"bob", "s3cret-b==", []string{"read", "write"}}}
	one := []auth.Token{{Name: auth.DefaultName, Secret: "s3cret"}}
	for text, want := range map[string][]auth.Token{"s3cret": one, "\ufeffs3cret \r\n": one, team: several, strings.ReplaceAll(team, "\n", ""): several, utf16: several} {
		if got, err := auth.ReadTokens(servetest.WriteFile(t, "tokens", text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"\n":                         "no token",
		"ann s3cret":                 ":1: write",
		"ann: s3cret\nbob:":          ":2: write",
		"ann: # s3cret":              ":1: write",
		"ann=s3cret-a\nbob=s3cret-b": "needs a name",
	} {
		_, err := auth.ReadTokens(servetest.WriteFile(t, "tokens", text))
		assertContains(t, fmt.Sprint(err), want)
		if strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("the error has a secret: %v", err)
		}
	}
}

func TestStaticTokens(t *testing.T) {
	server := startServer(t, httpserve.Options{}, auth.Options{Tokens: annAndBob})
	client := server.NewClient("/mcp")
	assertContains(t, client.Post("t", "Authorization: bearer  s3cret-a").Expect(200).Text(), "token:ann")
	assertContains(t, client.Post("t", "X-API-Key: s3cret-b", "Authorization: Basic eDp5").Expect(200).Text(), "token:bob")
	for _, header := range []string{"Accept: */*", bearer("s3cret-"), "Authorization: Basic s3cret-a"} {
		assertContains(t, client.Post("t", header).Expect(401).Header.Get("WWW-Authenticate"), "Bearer ")
	}
	for _, headers := range [][]string{{"Authorization: Bearer"}, {bearer("Bearer s3cret-a")}, {bearer("s3cret-a"), bearer("s3cret-b")}} {
		rejected := server.Dial().Send(servetest.FormatPost("/mcp", "t", headers...)).Expect(400)
		assertContains(t, string(rejected.Header.Peek("WWW-Authenticate")), `Bearer error="invalid_request"`)
	}
	server.NewClient("/.well-known/oauth-protected-resource/mcp").Do("GET", "").Expect(404)
}

func TestOperatorHasTheOnlyIdentityOrTheAdminScope(t *testing.T) {
	only := startServer(t, httpserve.Options{}, auth.Options{Tokens: annAndBob[:1]}).NewClient("/status")
	only.Do("GET", "").Expect(401)
	only.Do("GET", "", bearer("s3cret-a")).Expect(200)

	admin := auth.Token{Name: "ops", Secret: "s3cret-o", Scopes: []string{"admin"}}
	several := startServer(t, httpserve.Options{}, auth.Options{Tokens: []auth.Token{annAndBob[0], admin}}).NewClient("/status")
	assertContains(t, several.Do("GET", "", bearer("s3cret-a")).Expect(403).Header.Get("WWW-Authenticate"), `scope="admin"`)
	several.Do("GET", "", bearer("s3cret-o")).Expect(200)
}

func TestClientCertificates(t *testing.T) {
	authority := servetest.NewAuthority(t)
	own := authority.Issue("bridge")
	server := startServer(t, httpserve.Options{TLSCert: own.CertFile, TLSKey: own.KeyFile, ClientCA: authority.CertFile},
		auth.Options{ClientCerts: true, Tokens: annAndBob})
	dial := func(cert *servetest.Certificate) *servetest.Conn {
		conn, err := tls.Dial("tcp", server.Addr().String(), authority.NewClientConfig(cert))
		bridgetest.Must(t, err)
		return servetest.NewConn(t, conn)
	}
	request := servetest.FormatPost("/mcp", "t")
	for _, name := range []string{"cat", "dan", "cat"} {
		assertContains(t, string(dial(authority.Issue(name)).Send(request).Expect(200).Body()), "cert:CN="+name+";127.0.0.1")
	}
	dial(nil).Send(request).Expect(401)
	dial(nil).Send(servetest.FormatPost("/mcp", "t", bearer("s3cret-a"))).Expect(200)
	dial(own).Send(servetest.FormatPost("/mcp", "t", bearer("wrong"))).Expect(401)

	foreign := dial(servetest.NewAuthority(t).Issue("cat"))
	if _, err := foreign.Read(make([]byte, 1)); !strings.Contains(fmt.Sprint(err), "unknown certificate authority") {
		t.Errorf("another authority's certificate met %v", err)
	}
}

func TestUserEnv(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	client := startServer(t, httpserve.Options{}, auth.Options{
		Issuer: issuer.URL, Audiences: []string{"bridge"}, Tokens: annAndBob,
		UserEnv: []string{"KEY=header:X-Key", "MAIL=claim:https://example.com/mail", "TEAM=claim:org.team"},
	}).NewClient("/mcp")
	identity := func(want []string, headers ...string) string {
		t.Helper()
		got := client.Post("t", headers...).Expect(200)
		if !slices.Equal(got.Header["Env"], want) {
			t.Errorf("the variables are %q, want %q", got.Header["Env"], want)
		}
		return got.Text()
	}
	claims := servetest.Claims{"https://example.com/mail": "ann@example.com", "org": map[string]int{"team": 7}}
	fresh := func() string { return bearer(issuer.SignToken("ann", "bridge", claims)) }
	token := fresh()

	first := identity([]string{"KEY=one", "MAIL=ann@example.com", "TEAM=7"}, token, "X-Key: one")
	if again := identity([]string{"KEY=one", "MAIL=ann@example.com", "TEAM=7"}, fresh(), "X-Key: one"); again != first {
		t.Errorf("a fresh token made %s of %s", again, first)
	}
	changed := identity([]string{"KEY=two", "MAIL=ann@example.com", "TEAM=7"}, token, "X-Key: two")
	if changed == first || auth.Subject(changed) != "oauth:ann@"+issuer.URL {
		t.Errorf("another credential made %s of %s", changed, first)
	}
	if identity([]string{"KEY=", "MAIL=", "TEAM="}, bearer("s3cret-a")) == identity([]string{"KEY=", "MAIL=", "TEAM="}, bearer("s3cret-b")) {
		t.Error("two callers with the same variables are one")
	}
	claims["org"] = map[string]string{"team": "a\x00b"}
	client.Post("t", fresh()).Expect(400)
}

func TestUserEnvDoesNotBypassQuota(t *testing.T) {
	client := startServer(t, httpserve.Options{MaxRate: 1e-6}, auth.Options{Tokens: annAndBob, UserEnv: []string{"KEY=header:X-Key"}}).NewClient("/mcp")
	client.Post("t", bearer("s3cret-a"), "X-Key: one").Expect(200)
	client.Post("t", bearer("s3cret-a"), "X-Key: two").Expect(429)
	client.Post("t", bearer("s3cret-b"), "X-Key: one").Expect(200)
}
