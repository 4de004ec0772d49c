//go:build peers

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// server-filesystem asks for roots once, right after its handshake. It applies
// them asynchronously, which a stall can delay past the bridge's wait. Its
// directories are then still empty, and the test starts over with new sessions.
func TestFirstCallSeesTheSessionsOwnRoots(t *testing.T) {
	t.Parallel()
	p := bridgetest.Start(t, "stdio2http", "--", "node", peerPath("node_modules", "@modelcontextprotocol", "server-filesystem", "dist", "index.js"))
	const heading, sessionCount = "Allowed directories:\n", 3
	bridgetest.WaitUntil(t, "the first call of each session sees its roots", func() bool {
		sessions := map[string]*mcp.ClientSession{}
		for range sessionCount {
			root, err := filepath.EvalSymlinks(t.TempDir())
			bridgetest.Must(t, err)
			client := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil)
			client.AddRoots(&mcp.Root{URI: "file://" + root})
			session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: p.URL + "/mcp"}, &mcp.ClientSessionOptions{ProtocolVersion: core.Version20251125})
			bridgetest.Must(t, err)
			defer session.Close()
			_, err = session.ListTools(t.Context(), nil)
			bridgetest.Must(t, err)
			sessions[root] = session
		}
		for root, session := range sessions {
			result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "list_allowed_directories", Arguments: struct{}{}})
			bridgetest.Must(t, err)
			text := result.Content[0].(*mcp.TextContent).Text
			if text == heading {
				t.Log("the server had not applied the roots yet")
				return false
			}
			assertEqual(t, "directories", text, heading+root)
		}
		return true
	})
}
