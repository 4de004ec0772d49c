package oauthserver

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestMetadataIsAtEveryWellKnownPath(t *testing.T) {
	f := newFixture(t)
	for _, path := range []string{"oauth-authorization-server", "oauth-authorization-server/tools", "openid-configuration", "openid-configuration/tools/"} {
		f.sendRequest("/.well-known/"+path, "").expect(200, `"issuer":"`+issuer+`"`, `"token_endpoint":"`+issuer+`/oauth/token"`,
			`"code_challenge_methods_supported":["S256"]`, `"client_id_metadata_document_supported":true`, `["none",`)
	}
	f.sendRequest("/.well-known/oauth-authorization-server/other", "").expect(404)
	f.sendRequest(tokenPath, "").expect(405, "Allow: POST")
}

func TestIssuerMustBeSecure(t *testing.T) {
	if _, err := New(Options{Issuer: "http://laptop.example.com"}); !strings.Contains(fmt.Sprint(err), "--public-url") {
		t.Errorf("got %v", err)
	}
}

func TestConsentRedirectsWithCodeStateAndIssuer(t *testing.T) {
	f := newFixture(t)
	target := f.formatAuthorization(nil)
	f.sendRequest(target, "").expect(200, "<bdi>Host</bdi>", "<strong>host.example.com</strong>", resource,
		"frame-ancestors 'none'", "X-Frame-Options: DENY", "no-store")
	got := f.sendRequest(target, "token=+s3cret-a%0A", "Origin: https://laptop.example.com", "Sec-Fetch-Site: same-origin").parseRedirect()
	if got.Get("code") == "" || got.Get("state") != "a b&c" || got.Get("iss") != issuer || got.Get("tenant") != "1" {
		t.Errorf("got %v", got)
	}
	if got := f.sendRequest(target, "decision=deny&token=s3cret-a").parseRedirect(); got.Get("error") != "access_denied" || got.Has("code") {
		t.Errorf("got %v", got)
	}
}

func TestConsentPageEscapesClientText(t *testing.T) {
	f := newFixture(t)
	f.clientID = f.registerClient(`"client_name":"<script>\"\u202e` + strings.Repeat("x", 500) + `"`).ID
	for _, overrides := range []url.Values{{"state": {`"><script>`}}, {"<script>": {"1", "2"}}} {
		page := string(f.sendRequest(f.formatAuthorization(overrides), "").Body())
		if !strings.Contains(page, "&lt;script&gt;") || strings.Contains(page, "<script") || strings.Contains(page, "\u202e") || strings.Contains(page, strings.Repeat("x", 100)) {
			t.Errorf("got %s", page)
		}
	}
}

func TestConsentFromAnotherSiteIsRejected(t *testing.T) {
	f := newFixture(t)
	for _, header := range []string{"Origin: https://host.example.com", "Origin: null", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site"} {
		f.sendRequest(f.formatAuthorization(nil), "token=s3cret-a", header).expect(400, "another site")
	}
	f.sendRequest(f.formatAuthorization(url.Values{"token": {"s3cret-a"}}), "").expect(200) // a GET never consents
}

func TestGuessesAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		tokens := f.obtainTokens("s3cret-a")
		for range guessBurst {
			f.sendRequest(f.formatAuthorization(nil), "token=wrong").expect(403, "not one of this server")
		}
		f.sendRequest(f.formatAuthorization(nil), "token=s3cret-a").expect(429, "Retry-After")
		f.refreshTokens(tokens).expect(200)
		time.Sleep(guessInterval)
		f.obtainCode("s3cret-a")
	})
}

func TestInvalidRequestIsRedirectedWithItsError(t *testing.T) {
	f := newFixture(t)
	for _, tc := range []struct {
		overrides url.Values
		want      string
	}{
		{url.Values{"response_type": nil}, "invalid_request"},
		{url.Values{"response_type": {"token"}}, "unsupported_response_type"},
		{url.Values{"response_mode": {"fragment"}}, "invalid_request"},
		{url.Values{"code_challenge": nil}, "invalid_request"},
		{url.Values{"code_challenge": {"short"}}, "invalid_request"},
		{url.Values{"code_challenge_method": nil}, "invalid_request"},
		{url.Values{"code_challenge_method": {"plain"}}, "invalid_request"},
		{url.Values{"prompt": {"none"}}, "interaction_required"},
		{url.Values{"resource": {"https://other.example.com/mcp"}}, "invalid_target"},
		{url.Values{"resource": {resource + "#a"}}, "invalid_target"},
		{url.Values{"resource": {resource, issuer + "/a2a"}}, "invalid_target"},
	} {
		got := f.sendRequest(f.formatAuthorization(tc.overrides), "token=s3cret-a").parseRedirect()
		if got.Get("error") != tc.want || got.Get("state") != "a b&c" || got.Get("iss") != issuer || got.Has("code") {
			t.Errorf("%v: got %v", tc.overrides, got)
		}
	}
}

func TestRedirectGoesOnlyToRegisteredURIs(t *testing.T) {
	f := newFixture(t)
	f.clientID = f.registerClient(`"redirect_uris":["https://host.example.com/cb","http://localhost/cb","http://[::1]:1/cb","app://cb"]`).ID
	for uri, status := range map[string]int{
		"https://host.example.com/cb": 303, "http://localhost:51234/cb": 303, "http://[::1]:2/cb": 303,
		"": 400, "app://cb": 400, "https://host.example.com/cb/": 400, "https://host.example.com:444/cb": 400,
		"https://host.example.com/cb?a": 400, "https://host.example.com/cb#": 400, "http://host.example.com/cb": 400,
		"http://127.0.0.1/cb": 400, "http://localhost:1/other": 400, "https://localhost/cb": 400, "http://a@localhost/cb": 400,
		"http://localhost.example.com/cb": 400,
	} {
		// The request has another fault, which must not be redirected either.
		f.sendRequest(f.formatAuthorization(url.Values{"redirect_uri": {uri}, "response_type": nil}), "").expect(status)
	}
	for _, overrides := range []url.Values{{"client_id": nil}, {"client_id": {f.clientID + "x"}}, {"client_id": {f.clientID, f.clientID}}} {
		f.sendRequest(f.formatAuthorization(overrides), "").expect(400, "text/html")
	}
}

func TestRegistration(t *testing.T) {
	f := newFixture(t)
	for body, want := range map[string]string{
		`[]`: "invalid_client_metadata", `{"redirect_uris":"x"}`: "invalid_client_metadata", `{}`: "invalid_redirect_uri",
		`{"redirect_uris":["http://host.example.com/","javascript:alert(1)","https://h\u00f6st.example/","https://h%C3%B6st.example/"]}`: "invalid_redirect_uri",
		`{"redirect_uris":["https://a.example/` + strings.Repeat("x", 2000) + `"]}`:                                                      "invalid_redirect_uri",
		`{"redirect_uris":["https://a.example/"],"token_endpoint_auth_method":"private_key_jwt"}`:                                        "invalid_client_metadata",
	} {
		f.sendRequest(registerPath, body).expect(400, want)
	}
	secrets := map[string]bool{}
	for range 100 {
		secrets[f.registerClient(`"grant_types":["urn:other"]`).Secret] = true
	}
	if files, _ := os.ReadDir(f.opts.Records.Locate("")); len(files) != 1 || len(secrets) != 100 {
		t.Errorf("%d secrets, and the files %v, want only the key", len(secrets), files)
	}
}

func FuzzRedirectStaysAtARegisteredHostAndPath(f *testing.F) {
	f.Add("http://localhost:1/cb")
	f.Add("http://localhost:1\\@example.com/cb")
	c := &client{RedirectURIs: []string{"http://localhost/cb", "https://host.example.com/cb"}}
	f.Fuzz(func(t *testing.T, uri string) {
		if u := c.matchRedirectURI(uri); u != nil && u.String() != c.RedirectURIs[1] && stripPort(*u) != c.RedirectURIs[0] {
			t.Errorf("%q leads to %s", uri, u)
		}
	})
}
