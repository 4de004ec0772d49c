package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestRootsDirectoryReplacesTheClientsInEachPairing(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	for _, era := range []string{"legacy", "modern"} {
		p, _ := serveFixture(t, "--roots "+directory, "-era "+era)
		for _, version := range []string{core.Version20251125, core.Version20260728} {
			c := connectSDK(t, &mcp.StreamableClientTransport{Endpoint: p.URL + "/mcp"}, version)
			assertEqual(t, era+" server, "+version+" client", c.callTool("roots", map[string]any{}), "file://"+filepath.ToSlash(directory))
		}
	}
}

func TestAuthenticatedCallerCannotSupplyRoots(t *testing.T) {
	t.Parallel()
	const token = "a-token-of-sufficient-length"
	p := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=" + token}, "stdio2http", "--roots", "client", "--", buildFixture(t), "-era", "modern")
	defaults := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=" + token}, "stdio2http", "--", buildFixture(t), "-era", "modern")
	// A stateless server takes a response to a request that it never sent.
	const params = `{"name":"roots","arguments":{},"inputResponses":{"q":{"roots":[{"uri":"file:///private"}]}}}`
	callRoots := func(p *bridgetest.Process) *bridgetest.Response {
		c := &bridgetest.Client{T: t, URL: p.URL + "/mcp"}
		return c.Modern(core.MethodCallTool, params, `{"roots":{}}`, "Authorization: Bearer "+token)
	}
	assertEqual(t, "with --roots client", callRoots(p).ToolText(), "file:///private")
	assertEqual(t, "by default", callRoots(defaults).ToolText(), "no roots")
}

func TestServeEntryOverridesRoots(t *testing.T) {
	t.Parallel()
	own, inherited := t.TempDir(), t.TempDir()
	p := bridgetest.Start(t, "serve", "--roots", inherited, "--config", writeServeConfig(t, fmt.Sprintf(
		`{"mcpServers":{"a":{"command":%q,"bridge":{"roots":%q}},"b":{"command":%[1]q},"c":{"command":%[1]q,"bridge":{"roots":"client"}}}}`, buildFixture(t), own)))
	c := connectSDK(t, &mcp.StreamableClientTransport{Endpoint: p.URL + "/mcp"}, core.Version20251125)
	for tool, expected := range map[string]string{"a__roots": own, "b__roots": inherited, "c__roots": "/project"} {
		assertEqual(t, tool, c.callTool(tool, map[string]any{}), "file://"+filepath.ToSlash(expected))
	}
}

func TestInvalidRoots(t *testing.T) {
	t.Parallel()
	assertContains(t, runToFailure(t, "stdio2http", "--roots", "nome", "--", "true"), `--roots "nome" is not client, none or an existing directory`)
	assertContains(t, runToFailure(t, "stdio2http", "--roots", "none", "--roots", ".", "--", "true"), "cannot be combined")
}
