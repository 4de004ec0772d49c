//go:build peers && unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	sdkauth "github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

// consentResult is a line of consent-browser.mjs.
type consentResult struct {
	Text, URL, FinalText string
	Errors               []string
}

// startConsentBrowser returns a function that fills in a consent page in Chromium.
func startConsentBrowser(t *testing.T) func(token, link string) consentResult {
	cmd := exec.Command("node", peerPath("consent-browser.mjs"))
	cmd.Stderr = t.Output()
	stdin, lines := startPiped(t, cmd)
	t.Cleanup(func() { // let it close the browser
		stdin.Close()
		lines.Scan()
	})
	return func(token, link string) (result consentResult) {
		fmt.Fprintln(stdin, token, link)
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &result) != nil || len(result.Errors) > 0 {
			t.Errorf("the browser reports %q", lines.Text())
		}
		return result
	}
}

func TestOfficialClientsConnectThroughTheConsentPageBehindNginx(t *testing.T) {
	t.Parallel()
	callback := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %q %q", r.Method, body, r.Referer())
	}))
	defer callback.Close()
	page, err := os.ReadFile(filepath.Join(bridgetest.Root(), "docs", "connectors.md"))
	bridgetest.Must(t, err)
	documented := string(regexp.MustCompile("(?s)```nginx(.*?)```").FindSubmatch(page)[1])
	prefixOnly, _, _ := strings.Cut(documented, "location ~")
	authority, redirectURL, fillPage := servetest.NewAuthority(t), callback.URL+"/callback", startConsentBrowser(t)

	// The clients register dynamically behind one proxy, and by a document behind the other.
	for directives, usesDocument := range map[string]bool{documented: false, prefixOnly: true} {
		address, cert := reserveNginxAddress(t), authority.Issue("nginx")
		endpoint, documentURL := "https://"+address+"/tools/mcp", ""
		if usesDocument {
			documentURL = "https://" + address + "/client.json"
		}
		p := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=" + annToken, "SSL_CERT_FILE=" + authority.CertFile},
			"stdio2http", "--oauth-server", "--public-url", "https://"+address+"/tools", "--", bridgetest.Binary(t), "testserver")
		// The document's redirect URI has no port, as Claude Code's has none.
		document := fmt.Sprintf(`{"client_id":%q,"client_name":"Described host","redirect_uris":["http://127.0.0.1/callback"]}`, documentURL)
		startNginx(t, address, "ssl", fmt.Sprintf("ssl_certificate %s; ssl_certificate_key %s; location = /client.json { return 200 '%s'; } location / { return 404; } %s",
			cert.CertFile, cert.KeyFile, document, strings.ReplaceAll(directives, "http://127.0.0.1:8080", p.URL)))

		consent := func(link, clientName string) string {
			result := fillPage(annToken, link)
			assertContains(t, result.Text, clientName, endpoint, callback.Listener.Addr().String())
			assertEqual(t, "the request to the client", result.FinalText, `GET "" ""`)
			return result.URL
		}
		selectName := func(registered string) string {
			if usesDocument {
				return "Described host"
			}
			return registered
		}
		cmd := exec.Command("node", peerPath("oauth-client.mjs"), endpoint, redirectURL, documentURL)
		cmd.Env = append(os.Environ(), "NODE_EXTRA_CA_CERTS="+authority.CertFile)
		stdin, lines := startPiped(t, cmd)
		link, _ := scanUntil(t, lines, `^(https://.*)$`)
		assertContains(t, fillPage("wrong", link).FinalText, "not one of this server's tokens")
		fmt.Fprintln(stdin, consent(link, selectName("TypeScript host")))
		scanUntil(t, lines, `^(hi rotated)$`)

		config := &sdkauth.AuthorizationCodeHandlerConfig{
			RedirectURL: redirectURL, Client: &http.Client{Transport: &http.Transport{TLSClientConfig: authority.NewClientConfig(nil)}},
			DynamicClientRegistrationConfig: &sdkauth.DynamicClientRegistrationConfig{
				Metadata: &oauthex.ClientRegistrationMetadata{ClientName: "<b>Go</b>" + strings.Repeat("W", 40), RedirectURIs: []string{redirectURL}},
			},
			AuthorizationCodeFetcher: func(_ context.Context, args *sdkauth.AuthorizationArgs) (*sdkauth.AuthorizationResult, error) {
				u, err := url.Parse(consent(args.URL, selectName("<b>Go</b>")))
				if err != nil {
					return nil, err
				}
				return &sdkauth.AuthorizationResult{Code: u.Query().Get("code"), State: u.Query().Get("state"), Iss: u.Query().Get("iss")}, nil
			},
		}
		if usesDocument {
			config.ClientIDMetadataDocumentConfig = &sdkauth.ClientIDMetadataDocumentConfig{URL: documentURL}
		}
		callEchoWithOAuth(t, endpoint, config)
	}
}

func callEchoWithOAuth(t *testing.T, endpoint string, config *sdkauth.AuthorizationCodeHandlerConfig) {
	handler, err := sdkauth.NewAuthorizationCodeHandler(config)
	bridgetest.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), bridgetest.Timeout)
	defer cancel()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil).
		Connect(ctx, &mcp.StreamableClientTransport{Endpoint: endpoint, OAuthHandler: handler, HTTPClient: config.Client}, nil)
	bridgetest.Must(t, err)
	defer session.Close()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: map[string]string{"text": "hi"}})
	bridgetest.Must(t, err)
	assertEqual(t, "the Go client's result", result.Content[0].(*mcp.TextContent).Text, "hi")
}

func TestOAuthServerPassesTheAuthorizationConformanceSuite(t *testing.T) {
	t.Parallel()
	p := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=" + annToken}, "stdio2http", "--oauth-server", "--", bridgetest.Binary(t), "testserver")
	clientID := servetest.RegisterClient(t, p.URL)
	_, lines := startPiped(t, newSuiteCommand("authorization", "--url", p.URL, "--client-id", clientID, "--resource", p.URL+"/mcp", "--port", bridgetest.ReservePort(t)))
	link, _ := scanUntil(t, lines, `(http://\S+/oauth/authorize\?\S+)`)
	callback := servetest.SubmitConsent(t, link, annToken).String()
	bridgetest.WaitUntil(t, "the suite gets the code", func() bool {
		response, err := http.Get(callback)
		return err == nil && response.Body.Close() == nil
	})
	total, output := scanUntil(t, lines, `^Total: (.*)$`)
	if total != "3 passed, 0 failed" || strings.Contains(output, "WARNING") {
		t.Errorf("the suite reports:\n%s", output)
	}
}

func TestOAuthGrantsWorkOnEveryReplica(t *testing.T) {
	t.Parallel()
	s := startReplicas(t, "stdio2http", "--oauth-server", "--", bridgetest.Binary(t), "testserver")
	token, err := s.redis.Do("GET", joinedReplicasPattern.FindStringSubmatch(s.nodes[0].Log())[2]+":oauth:token").ToString()
	bridgetest.Must(t, err)
	// The balancer sends each step to another replica.
	c := servetest.NewConnector(t, s.URL, token)
	for _, node := range s.nodes {
		bridgetest.Must(t, c.RefreshTokens())
		assertEcho(c.NewClient(node.URL+"/mcp").Initialize(core.Version20251125, "{}"), "echo")
	}
	countAccepting := func() (count int) {
		for _, node := range s.nodes {
			if c.NewClient(node.URL+"/mcp").Post("{}").StatusCode != http.StatusUnauthorized {
				count++
			}
		}
		return count
	}
	assertEqual(t, "replicas that accept the token", countAccepting(), len(s.nodes))
	revocation := url.Values{"client_id": {c.Config.ClientID}, "token": {c.Tokens.RefreshToken}}
	(&bridgetest.Client{T: t, URL: s.URL + "/oauth/revoke"}).Post(revocation.Encode()).Expect(http.StatusOK)
	assertContains(t, fmt.Sprint(c.RefreshTokens()), "invalid_grant")
	bridgetest.WaitUntil(t, "no replica accepts the token", func() bool { return countAccepting() == 0 })
}
