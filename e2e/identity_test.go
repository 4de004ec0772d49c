package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	annToken, bobToken = "ann-0c51d7", "bob-93be4a"

	canRespond      = `{"elicitation":{}}`
	canTakeTasks    = `{"extensions":{"` + core.ExtensionTasks + `":{}}}`
	responseFromAnn = `{"action":"accept","content":{"name":"Ann"}}`
	responseFromBob = `{"action":"accept","content":{"name":"Bob"}}`
)

// appendWhoamiCommand returns a command line that ends in the child of that name.
func appendWhoamiCommand(t *testing.T, args ...string) []string {
	return slices.Concat(args, []string{"--", bridgetest.Build(t, "./e2e/testdata/whoami")})
}

// startForAnnAndBob serves whoami to two identities, at the given path.
func startForAnnAndBob(t *testing.T, path string, args ...string) (p *bridgetest.Process, ann, bob *bridgetest.Client) {
	tokens := servetest.WriteFile(t, "tokens", "ann: "+annToken+"\nbob: "+bobToken+"\n")
	p = bridgetest.StartWithEnv(t, []string{"KEY=the-operators"}, appendWhoamiCommand(t, append(args, "--token-file", tokens)...)...)
	return p, &bridgetest.Client{T: t, URL: p.URL + path, Headers: []string{"Authorization: Bearer " + annToken}},
		&bridgetest.Client{T: t, URL: p.URL + path, Headers: []string{"X-API-Key: " + bobToken}}
}

// newWaitArguments returns the arguments of a call of wait, and what ends that call.
func newWaitArguments(t *testing.T) (arguments string, finish func()) {
	file := filepath.Join(t.TempDir(), "done")
	return fmt.Sprintf(`{"file":%s}`, jsonrpc.String(file)), func() { bridgetest.Must(t, os.WriteFile(file, nil, 0o600)) }
}

func TestSessionsCursorsAndInputRequestsBelongToOneIdentity(t *testing.T) {
	t.Parallel()
	for _, shared := range []string{"--shared=false", "--shared"} {
		p, ann, bob := startForAnnAndBob(t, "/mcp", "stdio2http", shared)
		ann, bob = ann.Initialize(core.Version20251125, canRespond), bob.Initialize(core.Version20251125, canRespond)
		interactiveCall := ann.CallTool("ask", "{}")
		inputRequest := interactiveCall.Until(core.MethodElicit)
		cursor := interactiveCall.LastEventID

		bobAsAnn := &bridgetest.Client{T: t, URL: ann.URL, Headers: slices.Concat(bob.Headers[:1], ann.Headers[1:])}
		findsNothing := func() {
			t.Helper()
			bobAsAnn.CallTool("env", "{}").Expect(http.StatusNotFound)
			bobAsAnn.Resume(cursor).Expect(http.StatusNotFound)
			bobAsAnn.Do(http.MethodGet, "").Expect(http.StatusNotFound)
			bobAsAnn.Do(http.MethodDelete, "").Expect(http.StatusNotFound)
			if got := bob.Resume(cursor); got.StatusCode/100 != 4 {
				t.Errorf("Ann's cursor in Bob's session: %s", got.Status)
			}
		}
		findsNothing()
		bob.Post(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, inputRequest.ID, responseFromBob)).Text()
		bob.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`).Text()
		ann.Respond(inputRequest, responseFromAnn)
		assertContains(t, interactiveCall.ToolText(), "Ann")

		p.Kill()
		p.Restart()
		findsNothing()
		assertContains(t, ann.Resume(cursor).ToolText(), "Ann")
	}
}

func TestRequestStateBelongsToOneIdentity(t *testing.T) {
	t.Parallel()
	_, ann, bob := startForAnnAndBob(t, "/mcp", "stdio2http")
	inputRequired := ann.Modern(core.MethodCallTool, `{"name":"ask"}`, canRespond).Result()
	retry := func(c *bridgetest.Client, response string) *bridgetest.Response {
		for key := range jsonrpc.Members(jsonrpc.Get(inputRequired, "inputRequests")) {
			return c.Modern(core.MethodCallTool,
				fmt.Sprintf(`{"name":"ask","requestState":%s,"inputResponses":{%s:%s}}`, jsonrpc.Get(inputRequired, "requestState"), key, response), canRespond)
		}
		t.Fatalf("no input request in %s", inputRequired)
		return nil
	}
	assertContains(t, retry(bob, responseFromBob).Error().Message, "requestState")
	assertContains(t, retry(ann, responseFromAnn).ToolText(), "Ann")
}

func TestMCPTasksBelongToOneIdentity(t *testing.T) {
	t.Parallel()
	_, ann, bob := startForAnnAndBob(t, "/mcp", "stdio2http", "--task-after", "10ms")
	arguments, finish := newWaitArguments(t)
	id := jsonrpc.Get(ann.Modern(core.MethodCallTool, `{"name":"wait","arguments":`+arguments+`}`, canTakeTasks).Result(), "taskId")
	task := fmt.Sprintf(`{"taskId":%s,"inputResponses":{}}`, id)
	for _, method := range []string{core.MethodGetTask, core.MethodUpdateTask, core.MethodCancelTask} {
		if e := bob.Modern(method, task, canTakeTasks).Error(); e.Code != jsonrpc.CodeInvalidParams {
			t.Errorf("%s by Bob: %+v", method, e)
		}
	}
	finish()
	bridgetest.WaitUntil(t, "Ann has the result", func() bool {
		return strings.Contains(string(ann.Modern(core.MethodGetTask, task, canTakeTasks).Result()), "waited")
	})
}

func TestA2ATasksAndContextsBelongToOneIdentity(t *testing.T) {
	t.Parallel()
	p, ann, bob := startForAnnAndBob(t, "/a2a", "mcp2a2a", "--tool-scope", "env=secrets")
	card := (&bridgetest.Client{T: t, URL: p.URL + "/.well-known/agent-card.json"}).Do(http.MethodGet, "").Expect(http.StatusOK)
	assertContains(t, card.Text(), "securitySchemes", "X-API-Key")
	send := func(c *bridgetest.Client, text, ids string) *bridgetest.Response {
		return c.Post(bridgetest.Request("SendMessage", fmt.Sprintf(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":%q}]%s}}`, text, ids)))
	}
	send(ann, "env", "").Expect(http.StatusForbidden)

	task := jsonrpc.Get(send(ann, "ask", "").Result(), "task")
	id, context := string(jsonrpc.Get(task, "id")), string(jsonrpc.Get(task, "contextId"))
	const taskNotFound = -32001
	for _, method := range []string{"GetTask", "CancelTask", "SubscribeToTask"} {
		if e := bob.Post(bridgetest.Request(method, `{"id":`+id+`}`)).Error(); e.Code != taskNotFound {
			t.Errorf("%s by Bob: %+v", method, e)
		}
	}
	if e := send(bob, "Bob", `,"taskId":`+id).Error(); e.Code != taskNotFound {
		t.Errorf("a response by Bob: %+v", e)
	}
	// A client may name a context, so Bob's of the same name is simply his own.
	inContext := bridgetest.Request("ListTasks", `{"contextId":`+context+`}`)
	for _, seen := range []string{send(bob, "Bob", `,"contextId":`+context).Text(), bob.Post(inContext).Text(), bob.Post(bridgetest.Request("ListTasks", "{}")).Text()} {
		if strings.Contains(seen, id) {
			t.Errorf("Bob sees Ann's task in %s", seen)
		}
	}
	assertContains(t, ann.Post(inContext).Text(), id)
	assertContains(t, string(send(ann, "Ann", `,"taskId":`+id).Result()), "TASK_STATE_COMPLETED", `\"name\":\"Ann\"`)
}

func TestEachCallerHasAChildWithItsOwnCredentials(t *testing.T) {
	t.Parallel()
	audit := filepath.Join(t.TempDir(), "audit")
	p, ann, bob := startForAnnAndBob(t, "/mcp", "stdio2http", "--shared", "--user-env", "KEY=header:X-Key", "--audit-log", audit, "--log-level", "debug")
	for _, tc := range []struct {
		client *bridgetest.Client
		key    string
	}{{ann, "s3cret-1"}, {bob, "s3cret-2"}, {ann, "s3cret-3"}, {bob, ""}, {ann, "s3cret-1"}} {
		c := &bridgetest.Client{T: t, URL: ann.URL, Headers: append(slices.Clone(tc.client.Headers), "X-Key: "+tc.key)}
		// A session would store this result, and with it the key.
		env := c.Modern(core.MethodCallTool, `{"name":"env"}`, "{}").ToolText()
		assertContains(t, env, "\nKEY="+tc.key+"\n")
		if strings.Contains(env, annToken) || strings.Contains(env, bobToken) {
			t.Errorf("the child has a caller's token:\n%s", env)
		}
		session := c.Initialize(core.Version20251125, "{}")
		session.Post(bridgetest.Request(core.MethodListTools, "{}")).Result()
		session.CallTool("env", "{}", "X-Key: s3cret-4").Expect(http.StatusNotFound)
	}
	assertContains(t, ann.Initialize(core.Version20251125, "{}").CallTool("env", "{}").ToolText(), "\nKEY=\n")
	p.Stop()

	written := bytes.NewBufferString(p.Log())
	for _, root := range []string{p.DataDir, audit} {
		bridgetest.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				var data []byte
				data, err = os.ReadFile(path)
				written.Write(data)
			}
			return err
		}))
	}
	assertContains(t, written.String(), `"identity":"token:bob","server":"default","tool":"env","outcome":"ok"`)
	for _, secret := range []string{"s3cret", annToken, bobToken} {
		if strings.Contains(written.String(), secret) {
			t.Errorf("%s was stored or logged", secret)
		}
	}
}
