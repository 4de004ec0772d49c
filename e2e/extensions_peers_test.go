//go:build peers

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const appsCapability = `{"extensions":{"` + core.ExtensionApps + `":{"mimeTypes":["text/html;profile=mcp-app"]}}}`

// serveExtensionServers serves the entries "maps" and "charts" on @modelcontextprotocol/ext-apps.
func serveExtensionServers(t *testing.T, flags ...string) *bridgetest.Process {
	config := writeServeConfig(t, fmt.Sprintf(`{"mcpServers":{
		"maps":{"command":"node","args":[%q,"maps"],"bridge":{"shared":true}},
		"charts":{"command":"node","args":[%[1]q,"charts"]}}}`, peerPath("extensions-server.mjs")))
	return bridgetest.Start(t, append([]string{"serve", "--config", config, "--merge-wait", bridgetest.Timeout.String()}, flags...)...)
}

// connectAppsHost returns a function that makes requests as a host of MCP Apps in the given revision.
func connectAppsHost(t *testing.T, url, version string, headers ...string) func(method, params string) *bridgetest.Response {
	c := &bridgetest.Client{T: t, URL: url, Headers: headers}
	if version == core.Version20260728 {
		return func(method, params string) *bridgetest.Response { return c.Modern(method, params, appsCapability) }
	}
	c = c.Initialize(version, appsCapability)
	return func(method, params string) *bridgetest.Response { return c.Post(bridgetest.Request(method, params)) }
}

func TestAppsWorkThroughEveryLayer(t *testing.T) {
	t.Parallel()
	p := serveExtensionServers(t)
	for _, version := range []string{core.Version20251125, core.Version20260728} {
		merged := connectAppsHost(t, p.URL+"/mcp", version)
		for tool := range jsonrpc.Elements(jsonrpc.Get(merged(core.MethodListTools, "{}").Result(), "tools")) {
			entry, _, _ := strings.Cut(textAt(tool, "name"), core.NameSeparator)
			uri := jsonrpc.Get(tool, "_meta", "ui", "resourceUri")
			assertContains(t, string(merged(core.MethodRead, fmt.Sprintf(`{"uri":%s}`, uri)).Result()), string(uri), "<p>"+entry+"</p>")
		}
		for _, entry := range []string{"maps", "charts"} {
			own := connectAppsHost(t, p.URL+"/"+entry+"/mcp", version)
			assertEqual(t, "at its own endpoint", own(core.MethodCallTool, `{"name":"show"}`).ToolText(), entry+" show as app")
			assertEqual(t, "by its full name", merged(core.MethodCallTool, `{"name":"`+entry+`__show"}`).ToolText(), entry+" show as app")
			assertEqual(t, "by its bare name", merged(core.MethodCallTool, `{"name":"refresh_`+entry+`"}`).ToolText(), entry+" refresh as app")
		}
		assertContains(t, merged(core.MethodCallTool, `{"name":"show"}`).Error().Message, "ambiguous")
	}
}

func TestScopeRulesHoldForABareName(t *testing.T) {
	t.Parallel()
	issuer := servetest.NewIssuer(t)
	p := serveExtensionServers(t, "--oauth-issuer", issuer.URL, "--tool-scope", "maps__*=maps")
	for scope, expected := range map[string]string{"maps": "maps refresh as app", "other": "needed: maps"} {
		token := issuer.SignToken("ann", p.URL+"/mcp", servetest.Claims{"scope": scope})
		for _, version := range []string{core.Version20251125, core.Version20260728} {
			request := connectAppsHost(t, p.URL+"/mcp", version, "Authorization: Bearer "+token)
			assertContains(t, request(core.MethodCallTool, `{"name":"refresh_maps"}`).Text(), expected)
			assertEqual(t, "another entry's tool", request(core.MethodCallTool, `{"name":"refresh_charts"}`).ToolText(), "charts refresh as app")
		}
	}
}

func TestSkillsPassTheConformanceSuite(t *testing.T) {
	t.Parallel()
	p := serveExtensionServers(t)
	for _, path := range []string{"/mcp", "/maps/mcp"} {
		for _, scenario := range []string{"enumeration", "manifest", "directory"} {
			output := runPeer(t, peerPath("node_modules", ".bin", "conformance"), "server", "--url", p.URL+path, "--scenario", "sep-2640-skills-"+scenario)
			if strings.Contains(output, "did not declare") || !strings.Contains(output, "0 failed, 0 warnings") {
				t.Errorf("%s at %s:\n%s", scenario, path, output)
			}
		}
	}
}
