package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestOAuthServerKeepsTwoIdentitiesApart(t *testing.T) {
	t.Parallel()
	tokenFile := servetest.WriteFile(t, "tokens", "ann: "+annToken+" secrets\nbob: "+bobToken+"\n")
	p := bridgetest.Start(t, appendWhoamiCommand(t, "stdio2http", "--oauth-server", "--token-file", tokenFile, "--tool-scope", "env=secrets")...)
	endpoint := p.URL + "/mcp"
	ann, bob := servetest.NewConnector(t, p.URL, annToken), servetest.NewConnector(t, p.URL, bobToken)

	session := ann.NewClient(endpoint).Initialize(core.Version20251125, "{}")
	session.CallTool("env", "{}").ToolText()
	session.CallTool("env", "{}", "Authorization: Bearer "+annToken).ToolText()
	session.Post(bridgetest.Request("ping", "{}"), bob.NewClient(endpoint).Headers...).Expect(http.StatusNotFound)
	bob.NewClient(endpoint).Initialize(core.Version20251125, "{}").CallTool("env", "{}").Expect(http.StatusForbidden)
	ann.NewClient(p.URL+"/metrics").Do(http.MethodGet, "").Expect(http.StatusUnauthorized)

	p.Kill()
	bridgetest.Must(t, os.WriteFile(tokenFile, []byte("ann: "+annToken+" secrets\n"), 0o600))
	p.Restart()
	session.CallTool("env", "{}").ToolText()
	bridgetest.Must(t, ann.RefreshTokens())
	session.CallTool("env", "{}", ann.NewClient(endpoint).Headers...).ToolText()
	bob.NewClient(endpoint).Post("{}").Expect(http.StatusUnauthorized)
	assertContains(t, fmt.Sprint(bob.RefreshTokens()), "invalid_grant")
	assertHasAll(t, p.Log(), "!"+annToken, "!"+bobToken, "!"+ann.Tokens.AccessToken, "!"+ann.Tokens.RefreshToken)
}

// startPiped runs a command until the test ends, and returns its input and output.
func startPiped(t *testing.T, cmd *exec.Cmd) (io.WriteCloser, *bufio.Scanner) {
	stdin, err := cmd.StdinPipe()
	bridgetest.Must(t, err)
	stdout, err := cmd.StdoutPipe()
	bridgetest.Must(t, err)
	if cmd.Stderr == nil {
		cmd.Stderr = cmd.Stdout
	}
	bridgetest.Must(t, cmd.Start())
	watchdog := time.AfterFunc(3*bridgetest.Timeout, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return stdin, bufio.NewScanner(stdout)
}

// scanUntil returns the first group of the first line that matches, and all the lines read.
func scanUntil(t *testing.T, lines *bufio.Scanner, pattern string) (match, text string) {
	t.Helper()
	for compiled := regexp.MustCompile(pattern); lines.Scan(); {
		text += lines.Text() + "\n"
		if groups := compiled.FindStringSubmatch(lines.Text()); groups != nil {
			return groups[1], text
		}
	}
	t.Fatalf("no line matches %s:\n%s", pattern, text)
	return "", ""
}

func TestOAuthServerGeneratesATokenAndShowsItOnce(t *testing.T) {
	t.Parallel()
	dir, port := t.TempDir(), bridgetest.ReservePort(t)
	for _, isFirstStart := range []bool{true, false} {
		cmd := exec.Command(bridgetest.Binary(t), "stdio2http", "--oauth-server", "--listen", "127.0.0.1:"+port, "--data-dir", dir, "--", bridgetest.Binary(t), "testserver")
		_, lines := startPiped(t, cmd)
		_, output := scanUntil(t, lines, `("mcpServers")`)
		path := filepath.Join(dir, "oauth", "token")
		token, err := os.ReadFile(path)
		bridgetest.Must(t, err)
		assertHasAll(t, output, path, "!YOUR_TOKEN")
		assertEqual(t, "the token is shown", strings.Contains(output, string(token)), isFirstStart)
		if info, _ := os.Stat(path); runtime.GOOS != "windows" {
			assertEqual(t, "its file's mode", info.Mode().Perm(), 0o600)
		}
		base := "http://127.0.0.1:" + port
		(&bridgetest.Client{T: t, URL: base + "/mcp"}).Post("{}").Expect(http.StatusUnauthorized)
		assertEcho(servetest.NewConnector(t, base, string(token)).NewClient(base+"/mcp").Initialize(core.Version20251125, "{}"), "echo")
		bridgetest.Must(t, cmd.Process.Kill())
		_, _ = cmd.Process.Wait()
	}
}

func TestOAuthServerRejectsContradictoryFlags(t *testing.T) {
	t.Parallel()
	for want, flags := range map[string][]string{
		"give one of them":   {"--oauth-issuer", "http://127.0.0.1:" + bridgetest.ReservePort(t)},
		"--no-auth":          {"--no-auth"},
		"https --public-url": {"--public-url", "http://laptop.example.com"},
	} {
		dir := t.TempDir()
		args := slices.Concat([]string{"stdio2http", "--oauth-server", "--listen", "127.0.0.1:0", "--data-dir", dir}, flags, []string{"--", bridgetest.Binary(t), "testserver"})
		assertContains(t, runToFailure(t, args...), want)
		if _, err := os.Stat(filepath.Join(dir, "oauth")); err == nil {
			t.Errorf("%v: a token was generated, and never shown", flags)
		}
	}
}

// runLogin runs bridge login, and consents as Ann.
func runLogin(t *testing.T, tokenDir, address string) {
	t.Helper()
	_, lines := startPiped(t, exec.Command(bridgetest.Binary(t), "login", "--browser", "none", "--token-dir", tokenDir, address))
	link, _ := scanUntil(t, lines, `url="([^"]+)"`)
	(&bridgetest.Client{T: t, URL: servetest.SubmitConsent(t, link, annToken).String()}).Do(http.MethodGet, "").Expect(http.StatusOK)
	scanUntil(t, lines, `^(Signed in\.)$`)
}

func TestLoginServesEveryListeningCommandUntilLogout(t *testing.T) {
	t.Parallel()
	upstream := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=" + annToken}, "mcp2a2a", "--oauth-server", "--", bridgetest.Binary(t), "testserver")
	tokenDir := t.TempDir()
	callAgent := func(p *bridgetest.Process, path string) {
		session := openServeSession(t, p, path)
		bridgetest.WaitUntil(t, "the agent's tools", func() bool { return strings.Contains(listToolNames(session), "agent_echo") })
		assertEcho(session, "agent_echo")
	}
	agent := publishAgent(t, "--token-dir", tokenDir, upstream.URL+"/mcp")
	send := bridgetest.Request("SendMessage", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"echo hi"}]}}`)
	assertContains(t, agent.newClient("/a2a").Post(send).Text(), "bridge login")

	runLogin(t, tokenDir, upstream.URL+"/mcp")
	runLogin(t, tokenDir, upstream.URL)
	// The running process finds the login.
	bridgetest.WaitUntil(t, "the call succeeds", func() bool { return agent.newClient("/a2a").Post(send).StatusCode == http.StatusOK })
	agent.assertTask(agent.sendText("echo hi", false), a2a.Completed, "hi")
	callAgent(bridgetest.Start(t, "a2a2mcp", "--token-dir", tokenDir, "agent="+upstream.URL), "/mcp")

	// With its access tokens invalid, a process must refresh them.
	files, _ := filepath.Glob(filepath.Join(tokenDir, "*.json"))
	assertEqual(t, "token files", len(files), 2)
	for _, file := range files {
		data, err := os.ReadFile(file)
		bridgetest.Must(t, err)
		bridgetest.Must(t, os.WriteFile(file, []byte(strings.Replace(string(data), `"access_token":"`, `"access_token":"expired`, 1)), 0o600))
	}
	gateway := bridgetest.Start(t, "serve", "--token-dir", tokenDir, "--config", writeServeConfig(t, fmt.Sprintf(
		`{"mcpServers": {"tools": {"url": %s}, "agent": {"type": "a2a", "url": %s}}}`, jsonrpc.String(upstream.URL+"/mcp"), jsonrpc.String(upstream.URL))))
	session := openServeSession(t, gateway, "/tools/mcp")
	assertEcho(session, "echo")
	callAgent(gateway, "/agent/mcp")

	output, err := exec.Command(bridgetest.Binary(t), "logout", "--token-dir", tokenDir, upstream.URL).CombinedOutput()
	bridgetest.Must(t, err)
	assertEqual(t, "logout", string(output), "Signed out.\n")
	assertContains(t, session.CallTool("echo", `{"text":"hi"}`).Error().Message, "bridge login")
}
