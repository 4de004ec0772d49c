package auth_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

type claims = servetest.Claims

func TestOnlyAccessTokensAreAccepted(t *testing.T) {
	t.Parallel()
	const clientID, uri = "client-1", "api://bridge"
	issuer := servetest.NewIssuer(t)
	client := startServer(t, httpserve.Options{}, auth.Options{Issuer: issuer.URL, Audiences: []string{clientID, uri}}).NewClient("/mcp")
	for name, tc := range map[string]struct {
		mediaType string
		claims    claims
		status    int
	}{
		"minimal ID token":           {"JWT", claims{}, 401},
		"ID token with azp":          {"", claims{"azp": clientID, "email": "ann@example.com"}, 401},
		"ID token with nonce":        {"JWT", claims{"nonce": "n", "aud": uri}, 401},
		"ID token with at_hash":      {"JWT", claims{"at_hash": "h", "client_id": clientID}, 401},
		"Entra ID token with roles":  {"JWT", claims{"roles": []string{"admin"}, "tid": "t"}, 401},
		"Cognito ID token":           {"", claims{"token_use": "id"}, 401},
		"Keycloak ID token":          {"JWT", claims{"typ": "ID", "azp": "other"}, 401},
		"Keycloak refresh token":     {"JWT", claims{"typ": "Refresh", "scope": "mcp"}, 401},
		"logout token":               {"logout+jwt", claims{"scope": "mcp"}, 401},
		"untyped logout token":       {"JWT", claims{"aud": uri, "events": map[string]string{}}, 401},
		"security event":             {"application/secevent+jwt", claims{"aud": uri}, 401},
		"RFC 9068":                   {"application/AT+JWT", claims{}, 200},
		"scope":                      {"JWT", claims{"scope": "mcp"}, 200},
		"URI audience":               {"JWT", claims{"aud": uri}, 200},
		"issued to another party":    {"JWT", claims{"azp": "host"}, 200},
		"Entra ID application token": {"JWT", claims{"azp": clientID, "azpacr": "1", "roles": []string{"mcp"}}, 200},
		"Keycloak token with nonce":  {"JWT", claims{"typ": "Bearer", "nonce": "n"}, 200},
		"Cognito machine token":      {"", claims{"aud": nil, "token_use": "access", "client_id": clientID}, 200},
		"Cognito, another client":    {"", claims{"aud": nil, "token_use": "access", "client_id": "other"}, 401},
		"Cognito, another audience":  {"", claims{"aud": "other", "token_use": "access", "client_id": clientID}, 401},
		"client_id is no audience":   {"JWT", claims{"aud": nil, "client_id": clientID}, 401},
	} {
		tc.claims["iat"] = time.Now().Unix()
		if got := client.Post("t", bearer(issuer.SignTypedToken(tc.mediaType, "ann", clientID, tc.claims))); got.StatusCode != tc.status {
			t.Errorf("%s: status %d, want %d: %s", name, got.StatusCode, tc.status, got.Text())
		}
	}
}

func TestScopeClaims(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	opts := auth.Options{Issuer: issuer.URL, Audiences: []string{"api://bridge"}, Scopes: []string{"mcp"}}
	byDefault := startServer(t, httpserve.Options{}, opts).NewClient("/mcp")
	opts.ScopeClaims = []string{"roles", "realm_access.roles"}
	configured := startServer(t, httpserve.Options{}, opts).NewClient("/mcp")
	for _, c := range []claims{{"roles": []string{"other", "mcp"}}, {"roles": "other mcp"}, {"realm_access": claims{"roles": []string{"mcp"}}}} {
		token := bearer(issuer.SignToken("ann", "api://bridge", c))
		byDefault.Post("t", token).Expect(403)
		configured.Post("t", token).Expect(200)
	}
	configured.Post("t", bearer(issuer.SignToken("ann", "api://bridge", claims{"roles": []string{"not mcp"}}))).Expect(403)
}

func TestJWKSURLReplacesDiscovery(t *testing.T) {
	t.Parallel()
	// The public name has no metadata; the keys are at another origin.
	issuer, unreachable := servetest.NewIssuer(t), servetest.NewIssuer(t)
	unreachable.Down.Store(true)
	server := startServer(t, httpserve.Options{}, auth.Options{Issuer: unreachable.URL, JWKSURL: issuer.URL + "/keys"})
	client := server.NewClient("/mcp")
	client.Post("t", bearer(issuer.SignToken("ann", server.URL()+"/mcp", claims{"iss": unreachable.URL}))).Expect(200)
	client.Post("t", bearer(issuer.SignToken("ann", server.URL()+"/mcp", nil))).Expect(401)
	if n := unreachable.Requests.Load(); n != 0 {
		t.Errorf("the public name got %d requests", n)
	}
}

func TestIssuerWithNoPathIgnoresFinalSlash(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	server := startServer(t, httpserve.Options{}, auth.Options{Issuer: issuer.URL + "/"})
	server.NewClient("/mcp").Post("t", bearer(issuer.SignToken("ann", server.URL()+"/mcp", nil))).Expect(200)
	// Clients compare exactly, so the metadata has the issuer's own spelling.
	assertContains(t, server.NewClient("/.well-known/oauth-protected-resource/mcp").Do(http.MethodGet, "").Text(), `["`+issuer.URL+`"]`)
}
