package auth

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

func TestKeysAge(t *testing.T) {
	t.Parallel()
	provider := servetest.NewIssuer(t)
	a, err := New(Options{Issuer: provider.URL, Logger: slog.New(slog.DiscardHandler)})
	bridgetest.Must(t, err)
	lasting := servetest.Claims{"exp": time.Now().Add(24 * time.Hour).Unix()}
	withdrawn := provider.SignToken("ann", "bridge", lasting)
	cred, err := a.verifyJWT(withdrawn, time.Now())
	bridgetest.Must(t, err)

	provider.RotateKey()
	now := time.Now().Add(keyRefreshAge)
	bridgetest.WaitUntil(t, "the keys are fetched with no token to prompt it", func() bool { return a.issuer.currentKeys(now) != cred.keys })

	provider.Down.Store(true)
	token := provider.SignToken("ann", "bridge", lasting)
	if _, err := a.verifyJWT(token, now.Add(keyMaxAge/2)); err != nil {
		t.Errorf("in a short outage: %v", err)
	}
	if _, err := a.verifyJWT(token, now.Add(keyMaxAge)); err == nil {
		t.Error("stale keys were trusted")
	}
}

func TestDiscovery(t *testing.T) {
	t.Parallel()
	const rfc8414 = "/.well-known/oauth-authorization-server/tenant"
	for _, tc := range []struct{ path, issuer, keys, want string }{
		{rfc8414, "/tenant", "/keys", ""},
		{"/.well-known/openid-configuration/tenant", "/tenant", "/keys", ""},
		{rfc8414, "/tenant/", "/keys", "by a final slash; give --oauth-issuer"},
		{rfc8414, "/other", "/keys", "another issuer"},
		{rfc8414, "/tenant", "/missing", "404"},
	} {
		mux := http.NewServeMux()
		mux.HandleFunc(tc.path, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"issuer":"http://%s%s","jwks_uri":"http://%[1]s%[3]s"}`, r.Host, tc.issuer, tc.keys)
		})
		mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"keys":[{"kty":"future"},{"kty":"oct","k":"AAAA"},{"kty":"OKP","crv":"Ed25519","x":%q}]}`, "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo")
		})
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		i, err := newIssuer(server.URL+"/tenant", "", slog.New(slog.DiscardHandler))
		bridgetest.Must(t, err)
		switch k := i.refreshKeys(time.Now()); {
		case tc.want != "":
			if !strings.Contains(fmt.Sprint(k.err), tc.want) {
				t.Errorf("%+v: %v", tc, k.err)
			}
		case k.err != nil || len(k.keys.keys) != 1 || i.discoveryURL() != server.URL+tc.path:
			t.Errorf("%+v: %+v", tc, k)
		}
	}
}
