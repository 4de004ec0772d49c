package oauthclient

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestRegisteredClientUsesUnlistedS256(t *testing.T) {
	f := newFixture(t)
	delete(f.issuerMeta, "code_challenge_methods_supported")
	options := f.signInOptions()
	f.startProcess(options).expectResult("read", "--client-id")
	options.ClientID = "mine"
	f.startProcess(options).expectResult("read", ok) // the issuer checks the verifier
	f.expectEvents("browser as mine for read", code)

	f.withLock(func() { f.issuerMeta["code_challenge_methods_supported"] = []string{"plain"} })
	options.ClientID = "other"
	f.startProcess(options).expectResult("read", "PKCE")
}

func TestResourceAndExtraParams(t *testing.T) {
	for resource, want := range map[string][]string{NoResource: nil, "api://orders": {"api://orders"}} {
		t.Run(resource, func(t *testing.T) {
			f := newFixture(t)
			f.resourceParam, f.issuerMeta["scopes_supported"] = want, []string{"offline_access"}
			options := f.signInOptions()
			options.Resource, options.Params = resource, []string{"audience=https://api/?a=b", "access_type=offline"}
			f.startProcess(options).expectResult("read", ok)
			f.withLock(func() {
				form := f.lastForms["/authorize"]
				if form.Get("audience") != "https://api/?a=b" || form.Get("access_type") != "offline" || form.Has("prompt") || form.Has("approval_prompt") {
					t.Errorf("the authorization request is %v", form)
				}
				clear(f.access)
			})
			f.startProcess(f.signInOptions()).expectResult("read", ok) // the stored grant has the resource
			f.expectEvents("browser as dynamic for offline_access read", code, refresh)

			options.SignIn, options.ClientID, options.ClientSecret, options.Issuer = nil, "mine", "s3cret", f.issuer.URL
			f.startProcess(options).expectResult("read", ok)
			f.withLock(func() {
				if form := f.lastForms["/token"]; form.Get("audience") != "https://api/?a=b" {
					t.Errorf("the client credentials request is %v", form)
				}
			})
		})
	}
}

func TestInvalidResourceAndParamsAreRejected(t *testing.T) {
	for want, options := range map[string]Options{
		"absolute URI":      {Resource: "orders"},
		"not NAME=VALUE":    {Params: []string{"s3cret"}},
		"cannot set state":  {Params: []string{"state=s3cret"}},
		"sets prompt twice": {Params: []string{"prompt=a", "prompt=b"}},
	} {
		options.SignIn = new(SignIn)
		if got := fmt.Sprint(options.validate()); !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFinalSlashMattersOnlyAfterAPath(t *testing.T) {
	f := newFixture(t)
	f.resourceMeta["authorization_servers"] = []string{f.issuer.URL + "/"}
	f.startProcess(f.signInOptions()).expectResult("read", ok)
	f.expectEvents(firstSignIn, code)

	options := f.signInOptions()
	options.ClientID = "mine"
	f.withLock(func() {
		f.resourceMeta["authorization_servers"], f.issuerMeta["issuer"] = []string{f.issuer.URL}, f.issuer.URL+"/"
		f.responseOverrides = map[string][]string{"iss": {f.issuer.URL + "/"}}
	})
	f.startProcess(options).expectResult("read", ok)

	tenant := f.startServer(func(out http.ResponseWriter, req *http.Request) {
		fmt.Fprintf(out, `{"issuer":"http://%s/tenant/"}`, req.Host)
	})
	options.Issuer = tenant.URL + "/tenant"
	f.startProcess(options).expectResult("read", "by a final slash; give --client-issuer")
}

func TestErrorDescriptionIsShownRedacted(t *testing.T) {
	f := newFixture(t)
	f.tokenStatus = http.StatusBadRequest // the description echoes the request
	got := f.startProcess(f.signInOptions()).sendRequest(t.Context(), "read")
	f.withLock(func() {
		form := f.lastForms["/token"]
		for _, secret := range []string{form.Get("code"), form.Get("code_verifier"), encodeBasicCredentials("dynamic", "s3cret")} {
			if !strings.Contains(got, "AADSTS1") || strings.Contains(got, secret) {
				t.Errorf("got %q, want the description without %q", got, secret)
			}
		}
	})
}

func TestServerWithNoMetadataUsesDefaultEndpoints(t *testing.T) {
	f := newFixture(t)
	server := f.startServer(func(out http.ResponseWriter, req *http.Request) {
		switch {
		case strings.HasPrefix(req.URL.Path, "/.well-known/"):
			out.WriteHeader(http.StatusNotFound)
		case req.URL.Path == "/mcp":
			f.serveResource(out, req)
		default:
			f.serveIssuer(out, req)
		}
	})
	options := f.signInOptions()
	f.resourceParam, options.Scopes = []string{server.URL + "/mcp"}, []string{"read"}
	newProcess(t, server.URL+"/mcp", nil, options).expectResult("read", ok)
	f.expectEvents(firstSignIn, code)
}

func TestChallengeWithEmptyRealmKeepsItsParams(t *testing.T) {
	f := newFixture(t)
	f.challenge = `Bearer realm="", scope="write", error_description=""`
	f.startProcess(f.signInOptions()).expectResult("write", ok)
	f.expectEvents("browser as dynamic for write", code)
}

func TestSecondIssuerIsUsedAndKept(t *testing.T) {
	f := newFixture(t)
	var firstMeta map[string]any
	first := f.startServer(func(out http.ResponseWriter, _ *http.Request) { writeJSON(out, firstMeta) })
	missing := f.startServer(http.NotFound)
	firstMeta = metadataOf(first.URL)
	delete(firstMeta, "registration_endpoint")
	f.resourceMeta["authorization_servers"] = []string{missing.URL, first.URL, f.issuer.URL}
	f.startProcess(f.signInOptions()).expectResult("read", ok)

	f.withLock(func() { firstMeta = metadataOf(first.URL) })
	f.startProcess(f.signInOptions()).expectResult("read", ok)
	f.expectEvents(firstSignIn, code)
}

func TestIssuerThatAcceptsOnlyClientSecretPost(t *testing.T) {
	for name, methods := range map[string][]string{"listed": {authPost}, "unlisted": nil} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.secretInBodyOnly, f.issuerMeta["token_endpoint_auth_methods_supported"] = true, methods
			p := f.startProcess(f.signInOptions())
			p.expectResult("read", ok)
			f.withLock(func() { clear(f.access) })
			p.expectResult("read", ok)
			f.startProcess(Options{ClientID: "mine", ClientSecret: "s3cret", Issuer: f.issuer.URL}).expectResult("read", ok)
			f.expectEvents(firstSignIn, code, refresh, "client_credentials")
		})
	}
}

func TestDPoPTokenIsRejected(t *testing.T) {
	f := newFixture(t)
	f.tokenOverrides = map[string]string{"token_type": "DPoP"}
	f.startProcess(f.signInOptions()).expectResult("read", "DPoP token")
}

func TestNarrowerGrantNamesTheMissingScope(t *testing.T) {
	f := newFixture(t)
	f.tokenOverrides = map[string]string{"scope": "read"}
	options := f.signInOptions()
	options.Scopes = []string{"read", "write"}
	p := f.startProcess(options)
	p.expectResult("write", `scope "write", which the authorization server did not grant`)
	p.expectResult("read", ok)
	f.expectEvents("browser as dynamic for read write", code)
}
