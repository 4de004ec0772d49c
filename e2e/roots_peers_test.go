//go:build peers

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// server-filesystem replaces the directories of its command line with its client's roots.
func TestRootsOfServerFilesystem(t *testing.T) {
	t.Parallel()
	base, err := filepath.EvalSymlinks(t.TempDir())
	bridgetest.Must(t, err)
	for _, name := range []string{"shared", "private", "chosen one"} {
		bridgetest.Must(t, os.Mkdir(filepath.Join(base, name), 0o700))
	}
	server := []string{"--", "node", peerPath("node_modules", "@modelcontextprotocol", "server-filesystem", "dist", "index.js"), filepath.Join(base, "shared")}
	for name, test := range map[string]struct {
		flags    []string
		expected string
	}{
		"loopback":    {nil, "private"},
		"public URL":  {[]string{"--no-auth", "--public-url", "https://mcp.example.com"}, "shared"},
		"a directory": {[]string{"--roots", filepath.Join(base, "chosen one")}, "chosen one"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := bridgetest.Start(t, slices.Concat([]string{"stdio2http"}, test.flags, server)...)
			client := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil)
			client.AddRoots(&mcp.Root{URI: "file://" + filepath.Join(base, "private")})
			session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: p.URL + "/mcp"}, &mcp.ClientSessionOptions{ProtocolVersion: core.Version20251125})
			bridgetest.Must(t, err)
			defer session.Close()
			isAllowed := func() bool {
				result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "list_allowed_directories", Arguments: struct{}{}})
				bridgetest.Must(t, err)
				return strings.Contains(result.Content[0].(*mcp.TextContent).Text, filepath.Join(base, test.expected))
			}
			bridgetest.WaitUntil(t, fmt.Sprintf("the server allows %q", test.expected), isAllowed)
			if test.expected == "shared" {
				bridgetest.WaitUntil(t, "the server logs that it has no roots", func() bool { return strings.Contains(p.Log(), "Client does not support MCP Roots") })
			}
		})
	}
}
