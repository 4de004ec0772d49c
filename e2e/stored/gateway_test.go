//go:build unix

package stored

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func writeTemporaryFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	bridgetest.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// writeFinishedCall makes a call in a new session, and saves the session and the call's first event.
func writeFinishedCall(f *fixture, key, path, tool string, headers ...string) {
	call := f.openSession(key+" session", path, headers...).CallTool(tool, fmt.Sprintf(`{"n":1,"text":%q}`, key))
	call.Until("notifications/progress")
	f.save(key+" event", call.LastEventID)
	call.Result()
}

func verifyFinishedCall(f *fixture, key, path, tool string, headers ...string) {
	session := f.rejoinSession(key+" session", path, headers...)
	f.assertEqual("the replayed result", session.Resume(f.saved[key+" event"]).Expect(http.StatusOK).ToolText(), key)
	f.assertEqual("a new call's result in the session of "+key, session.CallTool(tool, `{"text":"new"}`).ToolText(), "new")
}

// newGatewayScenario has data under the names that serve derives from an entry of each kind.
func newGatewayScenario(t *testing.T) scenario {
	config := writeTemporaryFile(t, "config.json", fmt.Sprintf(`{"mcpServers": {
		"local":  {"command": "fixture", "args": ["-era", "legacy"], "cwd": "/", "bridge": {"a2a": true, "task-after": "10ms"}},
		"remote": {"url": "%[1]s/remote"},
		"shop":   {"type": "a2a", "url": "%[1]s/agent"}}}`, peerURL))
	return scenario{
		name: "serve",
		args: []string{"serve", "--config", config},
		write: func(f *fixture) {
			waitForAgentTool(f.newClient("/shop/mcp"))
			writeFinishedCall(f, "entry", "/local/mcp", "count")
			writeFinishedCall(f, "merged", "/mcp", "local__count")
			for key, c := range map[string]struct{ path, tool string }{"entry task": {"/local/mcp", "count"}, "merged task": {"/mcp", "local__count"}} {
				f.save(key, startModernTask(f.newClient(c.path), c.tool, fmt.Sprintf(`{"ms":500,"text":%q}`, key)))
				waitForModernTask(f.newClient(c.path), f.saved[key], "completed")
			}
			f.save("a2a task", sendMessage(f.newClient("/local/a2a"), `count {"text":"published"}`, "{}"))
			f.save("remote state", textAt(callModernTool(f.newClient("/remote/mcp"), elicitationCapability, "confirm", "{}", ""), "requestState"))
			writeHandles(f, f.newClient("/shop/mcp"))
			f.process.Stop() // the other scenarios end in a kill
		},
		verify: func(f *fixture) {
			waitForAgentTool(f.newClient("/shop/mcp"))
			verifyFinishedCall(f, "entry", "/local/mcp", "count")
			verifyFinishedCall(f, "merged", "/mcp", "local__count")
			for key, path := range map[string]string{"entry task": "/local/mcp", "merged task": "/mcp"} {
				f.assertContains(key, waitForModernTask(f.newClient(path), f.saved[key], "completed"), `"text":"`+key+`"`)
			}
			f.assertContains("the A2A task", sendRequest(f.newClient("/local/a2a"), "GetTask", `{"id":%q}`, f.saved["a2a task"]), "TASK_STATE_COMPLETED", `"text":"published"`)
			f.assertContains("the retry at the remote server",
				callModernTool(f.newClient("/remote/mcp"), elicitationCapability, "confirm", "{}", formatRetryParams(f.saved["remote state"], "input", "yes")),
				"retried with state-of-remote")
			verifyHandles(f, f.newClient("/shop/mcp"))
		},
	}
}

// newIdentityScenario has a session of each kind of identity, whose name is an
// input to the session's name in the store.
func newIdentityScenario(t *testing.T) scenario {
	const namedToken = "Authorization: Bearer named-token-0123456789abcdef"
	forEachIdentity := func(f *fixture, do func(f *fixture, key, path, tool string, headers ...string)) {
		do(f, "named token", "/mcp", "count", namedToken, "X-User-Key: key-of-ann")
		do(f, "oauth", "/mcp", "count", "Authorization: Bearer "+f.peer.signAccessToken("bob"), "X-User-Key: key-of-bob")
	}
	return scenario{
		name: "identities",
		args: []string{
			"stdio2http", "--token-file", writeTemporaryFile(t, "tokens", "ann: named-token-0123456789abcdef\n"),
			"--oauth-issuer", peerURL, "--oauth-audience", audience, "--user-env", "USER_KEY=header:X-User-Key", "--", "fixture", "-era", "legacy",
		},
		write:  func(f *fixture) { forEachIdentity(f, writeFinishedCall) },
		verify: func(f *fixture) { forEachIdentity(f, verifyFinishedCall) },
	}
}
