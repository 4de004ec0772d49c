package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

func TestClientCredentialsOnEveryCommand(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	upstream := publishAgent(t, "--oauth-issuer", issuer.URL, "--oauth-scope", "orders", "--", bridgetest.Binary(t), "testserver")
	upstream.newClient("/mcp").Post(bridgetest.Request("ping", "{}")).Expect(http.StatusUnauthorized)
	as := func(args ...string) []string {
		return append(args, "--client-id", servetest.ServiceID, "--client-secret", servetest.ServiceSecret, "--client-issuer", issuer.URL)
	}
	callAgent := func(t *testing.T, p *bridgetest.Process, path string) {
		session := openServeSession(t, p, path)
		bridgetest.WaitUntil(t, "the agent's tools", func() bool { return listToolNames(session) != "" })
		assertEcho(session, "agent_echo")
	}

	t.Run("http2stdio", func(t *testing.T) {
		pipeThrough(t, `"text":"hi"`, formatPipedCall("legacy", "echo", `{"text":"hi"}`), as("--client-credentials", upstream.URL+"/mcp")...)
	})
	t.Run("mcp2a2a", func(t *testing.T) {
		agent := publishAgent(t, as(upstream.URL+"/mcp")...)
		agent.assertTask(agent.sendText("echo hi", false), a2a.Completed, "hi")
	})
	for name, path := range map[string]string{"origin": "", "card": a2a.CardPath, "endpoint": "/a2a"} {
		t.Run("a2a2mcp given the "+name, func(t *testing.T) {
			callAgent(t, bridgetest.Start(t, as("a2a2mcp", "agent="+upstream.URL+path)...), "/mcp")
		})
	}
	t.Run("serve", func(t *testing.T) {
		client := fmt.Sprintf(`"client-id": %q, "client-secret": %q`, servetest.ServiceID, servetest.ServiceSecret)
		p := bridgetest.Start(t, "serve", "--config", writeServeConfig(t, fmt.Sprintf(`{"mcpServers": {
			"tools": {"url": "%[1]s/mcp", "bridge": {%[2]s, "client-token-url": "%[3]s/oauth/token", "client-scope": ["orders"]}},
			"agent": {"type": "a2a", "url": "%[1]s", "bridge": {%[2]s, "client-issuer": "%[3]s"}}
		}}`, upstream.URL, client, issuer.URL)))
		assertEcho(openServeSession(t, p, "/tools/mcp"), "echo")
		callAgent(t, p, "/agent/mcp")
		assertHasAll(t, p.Log(), "!"+servetest.ServiceSecret)
	})
}
