package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	sdkauth "github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/agentbridge/agentbridge/bench/load"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// signInAndStepUp has the official client, which knows only the endpoint and its
// own registration, call a bridge that needs "mcp", and "secrets" for env.
func signInAndStepUp(t *testing.T, issuer *servetest.Issuer, endpoint string, client *http.Client) {
	scopes := make(chan string, 10)
	handler, err := sdkauth.NewAuthorizationCodeHandler(&sdkauth.AuthorizationCodeHandlerConfig{
		PreregisteredClient: &oauthex.ClientCredentials{
			ClientID: servetest.ClientID, ClientSecretAuth: &oauthex.ClientSecretAuth{ClientSecret: servetest.ClientSecret},
		},
		RedirectURL: servetest.RedirectURL,
		Client:      client,
		AuthorizationCodeFetcher: func(_ context.Context, args *sdkauth.AuthorizationArgs) (*sdkauth.AuthorizationResult, error) {
			inputRequired, err := url.Parse(args.URL)
			if err != nil {
				return nil, err
			}
			scopes <- inputRequired.Query().Get("scope")
			back, err := issuer.SignIn(args.URL)
			return &sdkauth.AuthorizationResult{Code: back.Get("code"), State: back.Get("state"), Iss: back.Get("iss")}, err
		},
	})
	bridgetest.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), bridgetest.Timeout)
	defer cancel()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil).
		Connect(ctx, &mcp.StreamableClientTransport{Endpoint: endpoint, OAuthHandler: handler, HTTPClient: client}, nil)
	bridgetest.Must(t, err)
	defer session.Close()

	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "env"})
	bridgetest.Must(t, err)
	env := result.Content[0].(*mcp.TextContent).Text
	assertContains(t, env, "\nWHO=id2\n")
	if strings.Contains(env, "eyJhbGci") {
		t.Errorf("the child has a JWT:\n%s", env)
	}
	if len(scopes) != 2 {
		t.Fatalf("the user signed in %d times", len(scopes))
	}
	if first := <-scopes; first != "mcp" {
		t.Errorf("the first sign-in asked for %q", first)
	}
	assertContains(t, <-scopes, "mcp", "secrets")
}

func buildStepUpCommand(t *testing.T, issuer *servetest.Issuer, flags ...string) []string {
	return appendWhoamiCommand(t, append([]string{"stdio2http", "--oauth-issuer", issuer.URL, "--oauth-scope", "mcp",
		"--tool-scope", "env=secrets", "--user-env", "WHO=claim:sub"}, flags...)...)
}

func TestTheOfficialClientSignsInAndStepsUp(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	signInAndStepUp(t, issuer, bridgetest.Start(t, buildStepUpCommand(t, issuer)...).URL+"/mcp", http.DefaultClient)
}

func TestToolScopesHoldInBatchesAndEscapes(t *testing.T) {
	t.Parallel()
	_, ann, _ := startForAnnAndBob(t, "/mcp", "stdio2http", "--tool-scope", "env=secrets")
	ann.Modern(core.MethodCallTool, `{"name":"env"}`, "{}").Expect(http.StatusForbidden)
	ann = ann.Initialize(core.Version20250326, "{}")
	call := bridgetest.Request(core.MethodCallTool, `{"name":"\u0065nv"}`)
	for _, body := range []string{call, "[" + bridgetest.Request(core.MethodListTools, "{}") + "," + call + "]", strings.Replace(call, `"id":1,`, "", 1)} {
		ann.Post(body).Expect(http.StatusForbidden)
	}
}

func TestNoGatewayEndpointBypassesAScope(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	entry := fmt.Sprintf(`{"command":%s,"bridge":{"a2a":true}}`, jsonrpc.String(appendWhoamiCommand(t)[1]))
	config := servetest.WriteFile(t, "config.json", `{"mcpServers":{"files":`+entry+`,"open":`+entry+`}}`)
	p := bridgetest.Start(t, "serve", "--config", config, "--oauth-issuer", issuer.URL, "--server-scope", "files=files", "--tool-scope", "open__env=secrets")
	at := func(path, resource, scopes string) *bridgetest.Client {
		token := issuer.SignToken("ann", p.URL+resource, servetest.Claims{"scope": scopes})
		return &bridgetest.Client{T: t, URL: p.URL + path, Headers: []string{"Authorization: Bearer " + token}}
	}
	for _, path := range []string{"/mcp", "/sse", "/files/mcp", "/files/sse", "/files/a2a"} {
		at(path, path, "").Post("{}").Expect(http.StatusForbidden)
		at(path, "/open/mcp", "files").Post("{}").Expect(http.StatusUnauthorized)
	}
	at("/files", "", "").Post("{}").Expect(http.StatusForbidden)

	for path, tool := range map[string]string{"/mcp": `{"name":"open__env"}`, "/open/mcp": `{"name":"env"}`} {
		at(path, path, "files").Modern(core.MethodCallTool, tool, "{}").Expect(http.StatusForbidden)
		at(path, path, "files secrets").Modern(core.MethodCallTool, tool, "{}").ToolText()
	}
	send := bridgetest.Request("SendMessage", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"env"}]}}`)
	at("/open/a2a/tools/env", "/open/a2a", "").Post(send).Expect(http.StatusForbidden)
	at("/files/a2a", "/files/a2a", "files").Post(send).Result()

	card := (&bridgetest.Client{T: t, URL: p.URL + "/files/.well-known/agent-card.json"}).Do(http.MethodGet, "").Text()
	assertContains(t, card, issuer.URL+"/.well-known/openid-configuration", `["files"]`)
}

func TestAStreamEndsWithItsTokenAndResumesWithAFreshOne(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	endpoint := bridgetest.Start(t, appendWhoamiCommand(t, "stdio2http", "--oauth-issuer", issuer.URL)...).URL + "/mcp"
	token := func(lifetime time.Duration) string {
		return "Authorization: Bearer " + issuer.SignToken("ann", endpoint, servetest.Claims{"exp": time.Now().Add(lifetime).Unix()})
	}
	ann := (&bridgetest.Client{T: t, URL: endpoint, Headers: []string{token(time.Hour)}}).Initialize(core.Version20251125, "{}")
	arguments, finish := newWaitArguments(t)

	var brief string
	var call *bridgetest.Response
	bridgetest.WaitUntil(t, "a call starts on a short-lived token", func() bool {
		brief = token(2 * time.Second)
		call = ann.CallTool("wait", arguments, brief)
		return call.StatusCode == http.StatusOK
	})
	if m := call.Next(); m != nil {
		t.Fatalf("the stream had %s", m.Raw)
	}
	finish()
	ann.Do(http.MethodGet, "", brief, "Last-Event-ID: "+call.LastEventID).Expect(http.StatusUnauthorized)
	assertContains(t, ann.Resume(call.LastEventID).ToolText(), "waited")
}

// BenchmarkOAuth makes small calls on 32 connections, with and without a token.
func BenchmarkOAuth(b *testing.B) {
	issuer := servetest.NewIssuer(b)
	for _, mode := range []string{"off", "on"} {
		args, headers := []string{"stdio2http"}, []string(nil)
		if mode == "on" {
			args = append(args, "--oauth-issuer", issuer.URL, "--oauth-scope", "mcp")
		}
		endpoint := bridgetest.Start(b, append(args, "--", bridgetest.Binary(b), "testserver")...).URL + "/mcp"
		if mode == "on" {
			headers = []string{"Authorization: Bearer " + issuer.SignToken("ann", endpoint, servetest.Claims{"scope": "mcp"})}
		}
		b.Run(mode, func(b *testing.B) {
			report, err := load.Run(b.Context(), load.Options{
				URL: endpoint, Headers: headers, Protocol: load.Legacy,
				Tool: "echo", Arguments: `{"text":"hello"}`, Concurrency: 32, Calls: int64(b.N),
			})
			bridgetest.Must(b, err)
			if !report.Passed || report.Errors > 0 {
				b.Fatalf("%+v", report)
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
		})
	}
}
