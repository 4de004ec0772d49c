//go:build unix

package stored

import (
	"bufio"
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestOAuthTokenFilesOpen(t *testing.T) {
	f := newFixture(t, "oauth-tokens")
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	configDirectory, err := os.UserConfigDir()
	bridgetest.Must(t, err)
	directory := filepath.Join(configDirectory, "agentbridge", "tokens")
	if !*record {
		f.restoreFiles(directory)
	}
	// The first token lasts 100 years. The second has expired, so it takes the
	// stored refresh token and the secret of the stored registration to go on.
	registered := callProtectedServer(t, "--client-id", registeredClientID, peerURL+"/protected/registered")
	dynamic := callProtectedServer(t, peerURL+"/protected/dynamic")
	if *record {
		f.recordFiles(directory)
		return
	}
	f.assertContains("the call as a registered client", registered, "called with long-lived-token")
	f.assertContains("the call as a dynamically registered client", dynamic, "called with refreshed-token")
}

var signInURLPattern = regexp.MustCompile(`url="(` + peerURL + `/authorize.*)"`)

// callProtectedServer pipes one call through http2stdio, and returns the output.
// Only a recording may sign in.
func callProtectedServer(t *testing.T, args ...string) []byte {
	ctx, cancel := context.WithTimeout(t.Context(), bridgetest.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, bridgetest.Binary(t), append([]string{"http2stdio", "--browser", "none"}, args...)...)
	cmd.Stdin = strings.NewReader(bridgetest.Request("tools/call",
		`{"name":"whoami","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}`) + "\n")
	var output strings.Builder
	cmd.Stdout = &output
	log, err := cmd.StderrPipe()
	bridgetest.Must(t, err)
	bridgetest.Must(t, cmd.Start())
	for lines := bufio.NewScanner(log); lines.Scan(); {
		t.Log(lines.Text())
		match := signInURLPattern.FindStringSubmatch(lines.Text())
		if match == nil {
			continue
		}
		if !*record {
			t.Error("the bridge asks for a new sign-in")
		}
		response, err := http.Get(match[1])
		bridgetest.Must(t, err)
		response.Body.Close()
	}
	bridgetest.Must(t, cmd.Wait())
	return []byte(output.String())
}
