package oauthclient

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

const (
	ok          = "200 OK"
	firstSignIn = "browser as dynamic for read"
	code        = "authorization_code"
	refresh     = "refresh_token"
)

func TestManyProcessesShareOneSignInAndOneRefresh(t *testing.T) {
	f := newFixture(t)
	processes := []process{f.startProcess(f.signInOptions()), f.startProcess(f.signInOptions()), f.startProcess(f.signInOptions())}
	sendConcurrently := func() {
		var all sync.WaitGroup
		for i := range 30 {
			all.Go(func() { processes[i%len(processes)].expectResult("read", ok) })
		}
		all.Wait()
	}
	sendConcurrently()
	f.expectEvents(firstSignIn, code)
	f.withLock(func() { clear(f.access) })
	sendConcurrently()
	f.expectEvents(refresh)

	files, _ := filepath.Glob(filepath.Join(f.dir, "*.json"))
	if len(files) != 1 {
		t.Fatalf("files: %v", files)
	}
	if info, _ := os.Stat(files[0]); info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("mode %v", info.Mode())
	}
	bridgetest.Must(t, os.WriteFile(files[0], []byte(`{"version":1,"gra`), 0o600))
	f.startProcess(f.signInOptions()).expectResult("read", ok)
	f.expectEvents(firstSignIn, code)
	bridgetest.Must(t, os.WriteFile(files[0], []byte(`{"version":2}`), 0o600))
	f.startProcess(f.signInOptions()).expectResult("read", "newer version")
}

func TestRefresh(t *testing.T) {
	f := newFixture(t)
	f.expiresIn = -1 // due at once
	p := f.startProcess(f.signInOptions())
	p.expectResult("read", ok)
	f.expectEvents(firstSignIn, code)

	f.withLock(func() { f.expiresIn = 3600 })
	p.expectResult("read", ok)
	p.expectResult("read", ok)
	f.expectEvents(refresh)

	f.withLock(func() { clear(f.access); clear(f.refresh) })
	if got := p.sendRequest(WithoutSignIn(t.Context()), "read"); !strings.Contains(got, "sign-in is needed") {
		t.Errorf("got %q", got)
	}
	f.expectEvents(refresh)
	p.expectResult("read", ok)
	f.expectEvents(refresh, firstSignIn, code)

	f.withLock(func() { clear(f.access); f.tokenStatus = http.StatusServiceUnavailable })
	p.expectResult("read", "HTTP 503")
	f.expectEvents(refresh) // an outage is no reason for a browser
}

func TestStepUp(t *testing.T) {
	f := newFixture(t)
	p, other := f.startProcess(f.signInOptions()), f.startProcess(f.signInOptions())
	other.expectResult("read", ok)
	p.expectResult("write", ok)
	p.expectResult("read", ok)
	other.expectResult("write", ok)
	f.expectEvents(firstSignIn, code, "browser as dynamic for read write", code)

	p.expectResult("never", "403")
	p.expectResult("never", "403")
	f.expectEvents("browser as dynamic for never read write", code)
}

func TestServerThatRejectsAllTokensCausesOneSignIn(t *testing.T) {
	f := newFixture(t)
	f.rejectsAllTokens = true
	p := f.startProcess(f.signInOptions())
	p.expectResult("read", "401")
	p.expectResult("read", "401")
	f.expectEvents(firstSignIn, code)
}

func TestSignInOutlivesItsRequestAndIgnoresForeignCallbacks(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	options, cancelled := f.signInOptions(), make(chan struct{})
	approve := options.SignIn.Open
	options.SignIn.Open = func(link string) error {
		cancel()
		<-cancelled
		u, _ := url.Parse(link)
		return errors.Join(approve(u.Query().Get("redirect_uri")+"?code=x&state=y"), approve(link))
	}
	p := f.startProcess(options)
	if got := p.sendRequest(ctx, "read"); !strings.Contains(got, "canceled") {
		t.Errorf("got %q", got)
	}
	close(cancelled)
	p.expectResult("read", ok)
	f.expectEvents(firstSignIn, code)
}

func TestChoiceOfClient(t *testing.T) {
	const document = "https://app.example/client.json"
	for want, c := range map[string]struct {
		id        string
		documents bool
	}{"mine": {"mine", true}, document: {"", true}, "dynamic": {"", false}} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			f.issuerMeta["client_id_metadata_document_supported"] = c.documents
			f.issuerMeta["scopes_supported"] = []string{"offline_access"}
			options := f.signInOptions()
			options.ClientID, options.SignIn.ClientMetadataURL = c.id, document
			f.startProcess(options).expectResult("read", ok)
			f.expectEvents("browser as "+want+" for offline_access read", code)
		})
	}
}

func TestNoCodeIsRedeemedAfterInvalidResponse(t *testing.T) {
	for want, overrides := range map[string]url.Values{
		`is from "https://other.example"`: {"iss": {"https://other.example"}, "error": {"s3cret"}, "code": nil},
		"lacks the iss":                   {"iss": nil},
		"access_denied":                   {"error": {"access_denied"}, "code": nil},
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			f.responseOverrides = overrides
			f.startProcess(f.signInOptions()).expectResult("read", want)
			f.expectEvents(firstSignIn)
		})
	}
}

func TestNoBrowserOpensAfterBadMetadata(t *testing.T) {
	for want, corrupt := range map[string]func(*fixture){
		"describes":              func(f *fixture) { f.resourceMeta["resource"] = f.server.URL + "/m" },
		"another issuer":         func(f *fixture) { f.issuerMeta["issuer"] = f.issuer.URL + "/other" },
		"PKCE":                   func(f *fixture) { f.issuerMeta["code_challenge_methods_supported"] = []string{"plain"} },
		"authorization_endpoint": func(f *fixture) { f.issuerMeta["authorization_endpoint"] = "file://localhost/nothing" },
		"token_endpoint":         func(f *fixture) { f.issuerMeta["token_endpoint"] = "ftp://localhost/token" },
		"give --client-id":       func(f *fixture) { delete(f.issuerMeta, "registration_endpoint") },
		"--header":               func(f *fixture) { f.resourceMeta = nil },
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			corrupt(f)
			f.startProcess(f.signInOptions()).expectResult("read", want)
			f.expectEvents()
		})
	}
}

func TestAServerThatIsItsOwnIssuerChoosesTheSpelling(t *testing.T) {
	f := newFixture(t)
	f.issuerMeta["issuer"] = f.issuer.URL + "/"
	a, err := newProcess(t, f.issuer.URL+"/mcp", nil, f.signInOptions()).discoverAuthServer(t.Context(), new(challenge))
	if err != nil || a.Issuer != f.issuer.URL+"/" {
		t.Errorf("got %+v, %v", a, err)
	}
}

func TestWhichResourceAServerMayClaim(t *testing.T) {
	for _, c := range []struct {
		named, rejected, claimed string
		want                     bool
	}{
		{"/a/mcp", "/a/mcp", "/a", true},
		{"", "/a2a", "/a2a", true},
		{"/a/.well-known/agent-card.json", "/a/a2a/tasks/1", "/a/a2a", true},
		{"/a", "/a/a2a", "/a/mcp", false},
		{"/a", "/b", "/b", false},
		{"/a", "/a/.well-known/agent-card.json", "/a/a2a", true},
		{"/a", "/.well-known/agent-card.json", "/b", false},
		{"/a", "/a/%2e%2e/b", "/a/%2e%2e/b", false},
	} {
		const site = "http://localhost"
		named, _ := url.Parse(site + c.named)
		rejected, _ := url.Parse(site + c.rejected)
		if got := (&Transport{resource: named}).isAllowedResource(site+c.claimed, rejected); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

// publicServer treats the test's server as if it were on the internet.
type publicServer struct {
	*netguard.Transport
	requests http.RoundTripper
}

func (n publicServer) RoundTrip(req *http.Request) (*http.Response, error) {
	return n.requests.RoundTrip(req)
}

func TestPublicServerCannotNameAPrivateIssuer(t *testing.T) {
	f := newFixture(t)
	named, _ := url.Parse(f.server.URL)
	guard, direct := netguard.NewTransport(netguard.Public), netguard.NewTransportFor(named)
	for _, requests := range []http.RoundTripper{netguard.ByOrigin(named, direct, guard), direct} { // the second leaves it to the browser's check
		newProcess(t, f.server.URL+"/mcp", publicServer{guard, requests}, f.signInOptions()).expectResult("read", "loopback")
		f.expectEvents()
	}
}

// unauthorizedNetwork responds to every request with 401, from memory.
type unauthorizedNetwork struct{ requests int }

func (n *unauthorizedNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	n.requests++
	return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}, nil
}

func (*unauthorizedNetwork) CheckHost(context.Context, string) error { return nil }

func TestNoTokenForAnUnencryptedServer(t *testing.T) {
	named, network := &url.URL{Scheme: "http", Host: "orders.example", Path: "/mcp"}, new(unauthorizedNetwork)
	transport, err := NewTransport(named, network, network, Options{SignIn: &SignIn{Dir: t.TempDir()}})
	bridgetest.Must(t, err)
	process{transport, t}.expectResult("read", "use its https URL")
	if network.requests != 1 {
		t.Errorf("%d requests, want only the rejected one", network.requests)
	}
	_, err = NewTransport(named, network, network, Options{ClientID: "mine", ClientSecret: "s3cret", Issuer: "https://login.example"})
	if !errors.Is(err, errUnencrypted) {
		t.Errorf("with client credentials: %v", err)
	}
}

func TestChangeOfIssuer(t *testing.T) {
	f := newFixture(t)
	registered := f.signInOptions()
	registered.ClientID = "mine"
	dynamic, user := f.startProcess(f.signInOptions()), f.startProcess(registered)
	for _, p := range []process{dynamic, user} {
		p.expectResult("read", ok)
	}
	next := f.startServer(f.serveIssuer).URL
	f.withLock(func() {
		f.events, f.issuerMeta, f.resourceMeta["authorization_servers"] = nil, metadataOf(next), []string{next}
		clear(f.access)
	})
	for _, p := range []process{user, f.startProcess(registered)} {
		p.expectResult("read", "--client-issuer")
	}
	f.expectEvents()
	dynamic.expectResult("read", ok)
	f.expectEvents(firstSignIn, code) // and no refresh with the old issuer's token
	registered.Issuer = next
	f.startProcess(registered).expectResult("read", ok)
}

func TestSecretGoesOnlyWhereTheUserSaid(t *testing.T) {
	f := newFixture(t)
	other := f.startServer(func(_ http.ResponseWriter, req *http.Request) { t.Errorf("the server's choice got %s", req.URL) })
	f.resourceMeta["authorization_servers"] = []string{other.URL}
	for _, options := range []Options{{}, f.signInOptions()} {
		options.ClientID, options.ClientSecret = "mine", "s3cret"
		if _, err := NewTransport(nil, nil, nil, options); err == nil || !strings.Contains(err.Error(), "--client-issuer") {
			t.Errorf("with no issuer: %v", err)
		}
		options.Issuer = f.issuer.URL
		f.startProcess(options).expectResult("read", ok)
	}
	f.expectEvents("client_credentials", "browser as mine for read", code)
}

func TestClientCredentials(t *testing.T) {
	const grant = "client_credentials"
	f := newFixture(t)
	options := Options{ClientID: "mine", ClientSecret: "s3cret", Issuer: f.issuer.URL}
	p := f.startProcess(options)
	p.expectResult("read", ok)
	p.expectResult("read", ok)
	f.expectEvents(grant)
	f.withLock(func() { clear(f.access) })
	p.expectResult("write", ok)
	f.expectEvents(grant, grant)

	f.withLock(func() { f.resourceMeta = nil })
	options.Scopes = []string{"read"}
	f.startProcess(options).expectResult("read", ok)
	options.Issuer, options.TokenURL = "", f.issuer.URL+"/token"
	f.startProcess(options).expectResult("read", ok)
	f.expectEvents(grant, grant)

	options.ClientSecret = "wrong-s3cret"
	f.startProcess(options).expectResult("read", "invalid_grant")
}
