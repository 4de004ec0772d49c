package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const elicitationCapability = `{"elicitation":{"form":{}}}`

func buildFixture(t *testing.T) string { return bridgetest.Build(t, "./e2e/fixture") }

// serveFixture runs stdio2http with the given flags over the fixture with its own.
func serveFixture(t *testing.T, flags, fixtureFlags string) (*bridgetest.Process, *bridgetest.Client) {
	t.Helper()
	p := bridgetest.Start(t, slices.Concat([]string{"stdio2http"}, strings.Fields(flags), []string{"--", buildFixture(t)}, strings.Fields(fixtureFlags))...)
	return p, &bridgetest.Client{T: t, URL: p.URL + "/mcp"}
}

func openSession(c *bridgetest.Client) *bridgetest.Client {
	c.T.Helper()
	return c.Initialize(core.Version20251125, elicitationCapability)
}

func callModernTool(c *bridgetest.Client, name, arguments, moreParams string) *bridgetest.Response {
	c.T.Helper()
	return c.Modern(core.MethodCallTool, fmt.Sprintf(`{"name":%q,"arguments":%s%s}`, name, arguments, moreParams), elicitationCapability)
}

// countSeen returns how often a session's fixture has seen a method, a tool or an occurrence.
func countSeen(s *bridgetest.Client, what string) string {
	s.T.Helper()
	return s.CallTool("seen", fmt.Sprintf(`{"text":%q}`, what)).ToolText()
}

// formatRawChunks returns the arguments that make the raw fixture write chunks.
func formatRawChunks(pad int, chunks ...string) string {
	var encoded [][]byte
	for _, chunk := range chunks {
		encoded = append(encoded, []byte(chunk))
	}
	list, _ := json.Marshal(encoded)
	return fmt.Sprintf(`{"chunks":%s,"pad":%d}`, list, pad)
}

func formatAcceptResult(response string) string {
	return fmt.Sprintf(`{"action":"accept","content":{"answer":%q}}`, response)
}

func textAt(value []byte, path ...string) string {
	return string(jsonrpc.Text(jsonrpc.Get(value, path...)))
}

func assertEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func assertContains(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Fatalf("%q is missing from %.1000q", part, got)
		}
	}
}

// runToFailure runs the bridge, which must fail, and returns what it wrote.
func runToFailure(t *testing.T, args ...string) string {
	t.Helper()
	binary := bridgetest.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), bridgetest.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(os.Environ(), "XDG_STATE_HOME="+t.TempDir())
	output, err := cmd.CombinedOutput()
	if err == nil || ctx.Err() != nil {
		t.Fatalf("bridge %q did not fail by itself:\n%s", args, output)
	}
	return string(output)
}
