package a2a2mcp

import (
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
)

const exampleUUID = "0198c2de-7a3b-7c11-9f00-5d2e8b1a4c77"

func TestHandleLength(t *testing.T) {
	signer := newHandleSigner(nil)
	for kind, want := range map[handleKind]int{contextHandle: 35, waitHandle: 35, taskHandle: 58} {
		assertEqual(t, "length", len(signer.appendHandle(nil, handle{kind, exampleUUID, exampleUUID}, "ann", "agent")), want)
	}
}

func TestHandleOutlivesAServerWithTheSameHandleSecret(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "ok"))})
	options := Options{HandleSecret: []byte("stored")}
	text := newHost(t, options, agent.URL).callTool(helloArguments).findHandle("context")
	restarted := newHost(t, options, agent.URL)
	restarted.callTool(`{"message":"a","context":"` + text + `"}`).expectTexts("ok")
	assertEqual(t, "the context", agent.Requests("SendMessage")[1].Param("message", "contextId"), `"c1"`)
	restarted.callTool(`{"message":"a","task":"` + text + `"}`).expectError(`pass it as "context"`)
	newHost(t, Options{}, agent.URL).callTool(`{"message":"a","context":"` + text + `"}`).expectError("no longer valid")
}

// FuzzHandle checks that any ids survive a round trip, and that no other text parses.
func FuzzHandle(f *testing.F) {
	f.Add(exampleUUID, "0198C2DE-7A3B-7C11-9F00-5D2E8B1A4C77")
	f.Add("", "a:b/é")
	f.Add("AQA", "Av____________8B")
	signer := newHandleSigner(nil)
	f.Fuzz(func(t *testing.T, contextID, taskID string) {
		want := handle{taskHandle, contextID, taskID}
		text := string(signer.appendHandle(nil, want, "ann", "agent"))
		if got, ok := signer.parseHandle(text, "ann", "agent"); !ok || got != want {
			t.Fatalf("%s: got %+v, %v", text, got, ok)
		}
		for _, forged := range []string{contextID, taskID, text[1:], text + "A"} {
			if _, ok := signer.parseHandle(forged, "ann", "agent"); ok {
				t.Fatalf("%q parses", forged)
			}
		}
	})
}
