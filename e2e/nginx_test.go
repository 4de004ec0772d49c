//go:build peers

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

// reserveNginxAddress returns a free address: nginx cannot report a port that it picks.
func reserveNginxAddress(t *testing.T) string { return "127.0.0.1:" + bridgetest.ReservePort(t) }

// startNginx runs nginx with its defaults, but for the given directives of one server.
func startNginx(t *testing.T, address, options, directives string) {
	const paths = "client_body_temp_path b; proxy_temp_path p; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;"
	config := servetest.WriteFile(t, "nginx.conf", fmt.Sprintf(
		"daemon off; master_process off; pid pid; events {} http { access_log off; %s server { listen %s %s; %s } }", paths, address, options, directives))
	cmd := exec.Command("nginx", "-p", filepath.Dir(config), "-c", config, "-e", "stderr")
	cmd.Stderr = t.Output()
	bridgetest.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	bridgetest.WaitUntil(t, "nginx listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

func TestBehindNginxWithItsDefaults(t *testing.T) {
	t.Parallel()
	for _, socket := range []string{"", filepath.Join(t.TempDir(), "s")} {
		address := reserveNginxAddress(t)
		flags := []string{"stdio2http", "--public-url", "http://" + address}
		if socket != "" {
			flags = append(flags, "--listen", "unix:"+socket)
		}
		upstream := bridgetest.Start(t, appendWhoamiCommand(t, flags...)...).URL
		if socket != "" {
			upstream = "http://unix:" + socket
		}
		startNginx(t, address, "", "location / { proxy_pass "+upstream+"; }")

		client := &bridgetest.Client{T: t, URL: "http://" + address + "/mcp", Headers: []string{"Origin: http://" + address}}
		client.Post("{}", "Origin: http://other.example.com").Expect(http.StatusForbidden)
		session := client.Initialize(core.Version20251125, canRespond)
		// The call cannot end before its input request arrives, so a buffer would stall it.
		call := session.CallTool("ask", "{}")
		inputRequest := call.Until(core.MethodElicit)
		call.Cut()
		resumed := session.Resume(call.LastEventID)
		session.Respond(inputRequest, responseFromAnn)
		assertContains(t, resumed.ToolText(), "Ann")
	}
}

func TestDocumentedSetupBehindNginx(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(bridgetest.Root(), "docs", "security.md"))
	bridgetest.Must(t, err)
	directives := regexp.MustCompile("(?s)```nginx(.*?)```").FindSubmatch(page)[1]

	issuer, authority, address := servetest.NewIssuer(t), servetest.NewAuthority(t), reserveNginxAddress(t)
	public, cert := "https://"+address+"/tools", authority.Issue("nginx")
	p := bridgetest.Start(t, buildStepUpCommand(t, issuer, "--public-url", public)...)
	startNginx(t, address, "ssl", fmt.Sprintf("ssl_certificate %s; ssl_certificate_key %s; %s",
		cert.CertFile, cert.KeyFile, strings.ReplaceAll(string(directives), "http://127.0.0.1:8080", p.URL)))

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: authority.NewClientConfig(nil)}}
	signInAndStepUp(t, issuer, public+"/mcp", client)

	metadata, err := client.Get("https://" + address + "/.well-known/oauth-protected-resource/tools/mcp")
	bridgetest.Must(t, err)
	defer metadata.Body.Close()
	if metadata.StatusCode != http.StatusOK {
		t.Errorf("the metadata at its standard place: %s", metadata.Status)
	}
}
