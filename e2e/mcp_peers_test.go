//go:build peers

package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func peerPath(parts ...string) string {
	return filepath.Join(append([]string{bridgetest.Root(), "e2e", "peers"}, parts...)...)
}

// runPeer runs a program, which must succeed, and returns what it wrote.
func runPeer(t *testing.T, command ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*bridgetest.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir = t.TempDir()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, output[max(0, len(output)-6000):])
	}
	return string(output)
}

func buildConformanceChild(t *testing.T) string {
	return bridgetest.Build(t, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
}

var passedScenarioPattern = regexp.MustCompile(`(?m)^✓ (\S+): \d+ passed`)

// checkConformance runs the official suite's server scenarios for a revision.
func checkConformance(t *testing.T, url, revision string, required int, alsoPassed ...string) {
	t.Helper()
	output := runPeer(t, peerPath("node_modules", ".bin", "conformance"), "server", "--url", url, "--requirements", revision)
	summary, unscored, _ := strings.Cut(output[strings.LastIndex(output, "=== SUMMARY"):], "Not scored")
	assertEqual(t, "required scenarios passed", len(passedScenarioPattern.FindAllString(summary, -1))-strings.Count(unscored, "✓"), required)
	for _, scenario := range alsoPassed {
		assertContains(t, summary, "✓ "+scenario+":")
	}
}

func TestServerConformance(t *testing.T) {
	p := bridgetest.Start(t, "stdio2http", "--", buildConformanceChild(t))
	checkConformance(t, p.URL+"/mcp", core.Version20251125, 30, "server-sse-polling")
	checkConformance(t, p.URL+"/mcp", core.Version20260728, 37, "http-header-validation", "http-custom-header-server-validation")
}

func TestMatrixWithPythonChild(t *testing.T) {
	t.Parallel()
	runMatrixRow(t, "python", peerPath("fixture.py"))
}

func TestMatrixWithTypeScriptClient(t *testing.T) {
	t.Parallel()
	for _, child := range []string{"legacy", "modern"} {
		_, c := serveFixture(t, "", "-era "+child)
		for era, version := range map[string]string{"legacy": core.Version20251125, "modern": core.Version20260728} {
			assertEqual(t, era+" client, "+child+" child", runPeer(t, "node", peerPath("input-requests.mjs"), c.URL, era), version+"\nre:q re:q\nhello\nfile:///project\n")
		}
	}
}

func TestOfficialTypeScriptClientResumes(t *testing.T) {
	t.Parallel()
	p, _ := serveFixture(t, "", "")
	url, cuts := startCuttingRelay(t, p.URL, 8000)
	var want strings.Builder
	for step := range 300 {
		fmt.Fprint(&want, step+1, " ")
	}
	assertEqual(t, "steps and result", runPeer(t, "node", peerPath("resume.mjs"), url, "300"), want.String()+"done\n")
	assertEqual(t, "cut at least twice", cuts.Load() >= 2, true)
}

func TestServerEverything(t *testing.T) {
	t.Parallel()
	p := bridgetest.Start(t, "stdio2http", "--cwd", peerPath(), "--", "npx", "--no", "@modelcontextprotocol/server-everything")
	for _, version := range []string{core.Version20251125, core.Version20260728} {
		c := connectSDK(t, &mcp.StreamableClientTransport{Endpoint: p.URL + "/mcp"}, version)
		assertEqual(t, "echo", c.callTool("echo", map[string]any{"message": "hello"}), "Echo: hello")
		// Meanwhile the server requests roots outside any call, which suspends a modern call.
		assertContains(t, c.callTool("trigger-long-running-operation", map[string]any{"duration": 0.5, "steps": 500}), "completed")
		bridgetest.WaitUntil(t, "progress", func() bool { return c.progress.Load() == 500 })
		assertContains(t, c.callTool("trigger-sampling-request", map[string]any{"prompt": "a poem"}), "a poem")
		if version == core.Version20260728 {
			assertContains(t, c.callTool("simulate-research-query", map[string]any{"topic": "bridges"}), "bridges") // it runs only as a legacy task
		}
	}
	// This server responds to none of these if they reach it as they are.
	session := (&bridgetest.Client{T: t, URL: p.URL + "/mcp"}).Initialize(core.Version20251125, "{}")
	for _, params := range []string{`null`, `{"_meta":null}`, `{"_meta":{"progressToken":null}}`} {
		assertContains(t, string(session.Post(bridgetest.Request(core.MethodListTools, params)).Result()), `"echo"`)
	}
	assertContains(t, session.Post(bridgetest.Request(core.MethodListTools, `[]`)).Error().Message, "must be an object")
}
