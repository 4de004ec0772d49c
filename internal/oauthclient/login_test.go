package oauthclient

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func (p process) login() error {
	probe, _ := http.NewRequestWithContext(p.t.Context(), http.MethodPost, p.resource.String(), http.NoBody)
	return p.Login(probe)
}

func TestProcessWithNoUserUsesOnlyALogin(t *testing.T) {
	f := newFixture(t)
	f.challenge = fmt.Sprintf(`Bearer resource_metadata="%s/.well-known/oauth-protected-resource/mcp"`, f.server.URL)
	f.startProcess(f.signInOptions()).expectResult("read", ok)
	f.startProcess(Options{LoginDir: f.dir}).expectResult("read", "run `bridge login`")
	f.expectEvents(firstSignIn, code)

	bridgetest.Must(t, f.startProcess(f.signInOptions()).login())
	gateway := f.startProcess(Options{LoginDir: f.dir})
	gateway.expectResult("read", ok)
	f.withLock(func() { clear(f.access) })
	gateway.expectResult("read", ok)
	f.expectEvents(firstSignIn, code, refresh)

	gateway.expectResult("write", "run `bridge login` again, with --client-scope \"write\"")
	f.expectEvents()
}

func TestUnauthorizedResponseWithoutOAuthIsPassedOn(t *testing.T) {
	f := newFixture(t)
	f.startProcess(Options{LoginDir: f.dir}).expectResult("read", "401 Unauthorized")
}

func TestLoginTakesPrecedenceOverClientCredentials(t *testing.T) {
	f := newFixture(t)
	options := f.signInOptions()
	options.ClientID, options.ClientSecret, options.Issuer = "mine", "s3cret", f.issuer.URL
	bridgetest.Must(t, f.startProcess(options).login())
	options.SignIn, options.LoginDir = nil, f.dir
	f.startProcess(options).expectResult("read", ok)
	f.expectEvents("browser as mine for read", code)
}

func TestOptionalChallengeIsMetWithoutABrowser(t *testing.T) {
	f := newFixture(t)
	server := f.startServer(func(out http.ResponseWriter, req *http.Request) {
		switch {
		case req.URL.Path != "/card":
			writeJSON(out, f.resourceMeta)
		case req.Header.Get("Authorization") == "":
			out.Header().Set("WWW-Authenticate", `Bearer scope="read"`)
			out.WriteHeader(http.StatusNonAuthoritativeInfo)
		}
	})
	f.resourceMeta["resource"], f.resourceParam = server.URL, []string{server.URL}
	for name, tc := range map[string]struct {
		options Options
		want    int
	}{
		"client credentials": {Options{ClientID: "mine", ClientSecret: "s3cret", Issuer: f.issuer.URL}, http.StatusOK},
		"no login":           {Options{LoginDir: f.dir}, http.StatusNonAuthoritativeInfo},
		"no sign-in":         {f.signInOptions(), http.StatusNonAuthoritativeInfo},
	} {
		resp, err := (&http.Client{Transport: newProcess(t, server.URL, nil, tc.options)}).Get(server.URL + "/card")
		bridgetest.Must(t, err)
		resp.Body.Close()
		if resp.StatusCode != tc.want {
			t.Errorf("%s: got %s, want %d", name, resp.Status, tc.want)
		}
	}
	f.expectEvents("client_credentials")
}

func TestLoginAtAnOpenServerFails(t *testing.T) {
	f := newFixture(t)
	server := f.startServer(http.NotFound)
	if err := newProcess(t, server.URL, nil, f.signInOptions()).login(); !strings.Contains(fmt.Sprint(err), "does not ask for a sign-in") {
		t.Errorf("got %v", err)
	}
}

func TestLogoutRevokesAndDeletesOnlyItsResource(t *testing.T) {
	f := newFixture(t)
	bridgetest.Must(t, f.startProcess(f.signInOptions()).login())
	for _, tc := range []struct {
		path string
		want int
	}{{"/other", 0}, {"/mcp", 1}, {"/mcp", 0}} {
		if got, err := newProcess(t, f.server.URL+tc.path, nil, f.signInOptions()).Logout(t.Context()); got != tc.want || err != nil {
			t.Errorf("%s: got %d, %v, want %d", tc.path, got, err, tc.want)
		}
	}
	f.expectEvents(firstSignIn, code, "revoke")
	if len(f.refresh) != 0 {
		t.Error("the refresh token is still valid")
	}
}

func TestMigrateDirKeepsTheFiles(t *testing.T) {
	source, target := filepath.Join(t.TempDir(), "tokens"), filepath.Join(t.TempDir(), "agentbridge", "tokens")
	bridgetest.Must(t, os.Mkdir(source, 0o700))
	bridgetest.Must(t, os.WriteFile(filepath.Join(source, "a.json"), nil, 0o600))
	for range 2 {
		if got := migrateDir(source, target); got != target {
			t.Fatalf("got %s, want %s", got, target)
		}
		_, err := os.Stat(filepath.Join(target, "a.json"))
		bridgetest.Must(t, err)
	}
}
