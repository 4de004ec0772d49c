package mcp2a2a_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestLargeValuesAreUnchangedOnEveryPath(t *testing.T) {
	t.Parallel()
	large := strings.Repeat(`é\"\n`, 100_000)
	texts := []string{`"` + large + `"`, `"small"`, `"` + large[:600] + `"`}
	data := `{"n":9007199254740993,"s":"` + large + `"}`
	result := fmt.Sprintf(`{"content":[{"type":"text","text":%s},{"type":"text","text":%s},{"type":"text","text":%s}],"structuredContent":%s}`, texts[0], texts[1], texts[2], data)
	command := `reply {"with":` + result + `}`
	a := startAgent(t, privateWebhooks)
	expectArtifact := func(path string, artifact a2a.Artifact) {
		t.Helper()
		var got []string
		for _, part := range artifact.Parts {
			got = append(got, string(part.Value))
		}
		if !slices.Equal(got, append(texts, data)) {
			t.Errorf("%s: got %.50q", path, got)
		}
	}
	expectTask := func(path string, task *a2a.Event) {
		t.Helper()
		expectArtifact(path, task.Artifacts[0])
		if a2a.JoinText(task.History[len(task.History)-1].Parts) != command {
			t.Errorf("%s: the history differs", path)
		}
	}
	url, notifications := startWebhook(t, 1)
	task := a.parseEvent(a.callMethod("SendMessage", sendParams(command, "", pushConfiguration(url))).Result())
	expectTask("send", task)
	expectArtifact("push", a.parseEvent(a.waitForFinalNotification(notifications).body).Artifacts[0])
	expectTask("reply", a.sendReply(a.sendText("hello"), command))

	legacyParams := `{"message":{"messageId":"m","role":"user","parts":[{"kind":"text","text":` + string(jsonrpc.String(command)) + `}]}}`
	for method, params := range map[string]string{"SendStreamingMessage": sendParams(command, "", ""), "message/stream": legacyParams} {
		stream := a.callMethod(method, params)
		a.expectEvents(stream, "working")
		expectArtifact(method, a.parseEvent(stream.Next().Clone().Result).Artifact)
		a.expectEvents(stream, "completed")
	}

	a.restart()
	expectTask("get", a.getTask(task))
	expectTask("get in 0.3", a.parseEvent(a.callMethod("tasks/get", idParams(task)).Result()))
	listed := slices.Collect(jsonrpc.Elements(jsonrpc.Get(a.callMethod("ListTasks", `{"includeArtifacts":true,"contextId":`+string(task.ContextID)+`}`).Result(), "tasks")))
	expectTask("list", a.parseEvent(listed[0]))
}

func TestAMessageCannotHoldABlobReference(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	a.expectCode(a.callMethod("SendMessage", strings.Replace(sendParams("echo @1:1", "", ""), "echo @", "\x00", 1)), jsonrpc.CodeParse)
	a.expectSummary(a.sendText("echo \x001:1"), "completed -> \x001:1") // escaped, it is text
}
