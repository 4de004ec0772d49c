//go:build peers

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestPublishedAgentWithTheJavaScriptSDK(t *testing.T) {
	t.Parallel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	bridgetest.Must(t, err)
	save := func(kind string) func([]byte, error) string {
		return func(der []byte, err error) string {
			bridgetest.Must(t, err)
			path := filepath.Join(t.TempDir(), "key.pem")
			bridgetest.Must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
			return path
		}
	}
	private, public := save("PRIVATE KEY")(x509.MarshalPKCS8PrivateKey(key)), save("PUBLIC KEY")(x509.MarshalPKIXPublicKey(key.Public()))
	peers, env := filepath.Join(bridgetest.Root(), "e2e", "peers"), []string{"BRIDGE_TOKEN=" + rand.Text()}
	agent := bridgetest.StartWithEnv(t, env, "mcp2a2a", "--card-key", private, "--grpc-listen", "127.0.0.1:0", "--",
		"node", filepath.Join(peers, "node_modules", "@modelcontextprotocol", "server-everything", "dist", "index.js"))
	for _, binding := range []string{"JSONRPC", "HTTP+JSON", "GRPC", "0.3"} {
		client := exec.CommandContext(t.Context(), "node", filepath.Join(peers, "mcp2a2a-client.js"), agent.URL, binding, public)
		client.Env = append(os.Environ(), env...)
		if output, err := client.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", binding, err, output)
		}
	}
}
