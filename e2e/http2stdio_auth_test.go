package e2e

import (
	"bufio"
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

var signInURLPattern = regexp.MustCompile(`visit this URL" url="(.*)"`)

func TestHTTP2stdioCopiesShareOneSignInAtAnOpenIDProvider(t *testing.T) {
	t.Parallel()
	issuer, tokens := servetest.NewIssuer(t), t.TempDir()
	server := bridgetest.Start(t, "stdio2http", "--oauth-issuer", issuer.URL, "--oauth-scope", "orders", "--", bridgetest.Binary(t), "testserver")
	var windows atomic.Int64
	var copies sync.WaitGroup
	for _, era := range []string{"legacy", "modern", "legacy"} {
		cmd := newHTTP2stdioCommand(t, formatPipedCall(era, "echo", `{"text":"signed in"}`), "--token-dir", tokens, "--client-id", servetest.NativeClientID, server.URL+"/mcp")
		output := new(strings.Builder)
		cmd.Stdout = output
		log, err := cmd.StderrPipe()
		bridgetest.Must(t, errors.Join(err, cmd.Start()))
		copies.Go(func() {
			for lines := bufio.NewScanner(log); lines.Scan(); {
				t.Log(lines.Text())
				if link := signInURLPattern.FindStringSubmatch(lines.Text()); link != nil {
					windows.Add(1)
					// The redirects end at the bridge's callback page, which has no Location.
					if _, err := issuer.SignIn(link[1]); !errors.Is(err, http.ErrNoLocation) {
						t.Errorf("sign-in: %v", err)
					}
				}
			}
			if err := cmd.Wait(); err != nil || !strings.Contains(output.String(), `"text":"signed in"`) {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
	copies.Wait()
	if windows.Load() != 1 {
		t.Errorf("%d sign-ins", windows.Load())
	}
}

func TestHTTP2stdioKeepsCredentialsAtTheNamedOrigin(t *testing.T) {
	t.Parallel()
	authority := servetest.NewAuthority(t)
	own := authority.Issue("host")
	start := func(wantCredentials bool, next http.Handler) string {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			certified, keyed := len(req.TLS.PeerCertificates) > 0, req.Header.Get("X-Api-Key") == "a: b"
			if certified != wantCredentials || keyed != wantCredentials || req.Referer() != "" || req.ProtoMajor != 2 {
				t.Errorf("credentials wanted: %v; certificate: %v; %s %v", wantCredentials, certified, req.Proto, req.Header)
			}
			next.ServeHTTP(w, req)
		}))
		server.EnableHTTP2 = true
		server.TLS = &tls.Config{Certificates: []tls.Certificate{authority.Issue("server").Certificate}, ClientAuth: tls.RequestClientCert}
		server.StartTLS()
		t.Cleanup(server.Close)
		return server.URL + "/mcp"
	}
	named := start(true, http.RedirectHandler(start(false, newGreetingServer(nil)), http.StatusTemporaryRedirect))
	call := formatPipedCall("legacy", "greet", "{}")
	pipeThrough(t, `"text":"hello"`, call, named, "-H", "x-api-key:a: b", "--upstream-ca", authority.CertFile, "--client-cert", own.CertFile, "--client-key", own.KeyFile)
	pipeThrough(t, "--upstream-ca", call, named)
}
