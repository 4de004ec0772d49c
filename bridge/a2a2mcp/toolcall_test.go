package a2a2mcp

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The agent of the tutorials: no URL in its card, string ids only, and null for
// a method that it does not know.
func TestDraftAgent(t *testing.T) {
	null := func(r *a2atest.Request) { _, _ = io.WriteString(r, "null") }
	handler := func(r *a2atest.Request) {
		if !jsonrpc.IsString(r.Message.ID) || r.HTTP.URL.Path != "/" {
			r.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		r.Respond(`{"id":` + r.Param("id") + `,"status":{"state":"completed"},"history":[` + r.Param("message") +
			`,{"role":"agent","parts":[{"type":"text","text":"It is noon."}]}]}`)
	}
	for _, card := range []string{`{` + a2atest.OneSkill + `}`, `{` + a2atest.OneSkill + `,"url":"$URL/","capabilities":{"streaming":true}}`} {
		agent := a2atest.NewAgent(t, card, a2atest.Script{"tasks/send": handler, "message/send": null, "message/stream": null})
		h := newHost(t, Options{}, agent.URL)
		h.callTool(`{"message":"a","context":"` + h.callTool(helloArguments).expectTexts("It is noon.").findHandle("context") + `"}`).expectTexts("It is noon.")
		sent := agent.Requests("tasks/send")
		assertEqual(t, "messages", len(sent), 2)
		assertEqual(t, "parts", sent[0].Param("message", "parts"), `[{"type":"text","text":"hello"}]`)
		assertEqual(t, "the session", sent[1].Param("sessionId"), sent[0].Param("sessionId"))
		assertEqual(t, "the task is the same", sent[1].Param("id") == sent[0].Param("id"), false)
		assertEqual(t, "the dialect is remembered", len(agent.Requests("message/send")) <= 1, true)
	}
}

func TestDraftAgentIsPolledAfterABreak(t *testing.T) {
	done := func(r *a2atest.Request) {
		r.Respond(`{"id":` + r.Param("id") + `,"status":{"state":"completed"},"artifacts":[{"parts":[{"type":"text","text":"ok"}]}]}`)
	}
	agent := a2atest.NewAgent(t, `{`+a2atest.OneSkill+`}`, a2atest.Script{
		"tasks/send": a2atest.AbortConnection,
		"tasks/get":  a2atest.InSequence(done, func(r *a2atest.Request) { r.Reject(a2a.CodeTaskNotFound, "") }),
	})
	h := newHost(t, Options{}, agent.URL)
	h.callTool(helloArguments).expectTexts("ok")
	h.callTool(helloArguments).expectError("not sent again")
	assertEqual(t, "messages", len(agent.Requests("tasks/send")), 2)
	assertEqual(t, "the task", agent.Requests("tasks/get")[0].Param("id"), agent.Requests("tasks/send")[0].Param("id"))
}

func TestAMessageIsNeverSentTwice(t *testing.T) {
	for name, c := range map[string]struct {
		handler   a2atest.Handler
		wantError string
	}{
		"aborted connection": {a2atest.AbortConnection, "not sent again"},
		"empty stream":       {a2atest.StreamEvents(), "not sent again"},
		"bad gateway":        {a2atest.RespondWithStatus(http.StatusBadGateway), "HTTP 502"},
		"no credential":      {a2atest.RespondWithStatus(http.StatusUnauthorized), "--header"},
		"see other":          {func(r *a2atest.Request) { http.Redirect(r, r.HTTP, "/elsewhere", http.StatusSeeOther) }, "HTTP 303"},
		"an error":           {func(r *a2atest.Request) { r.Reject(jsonrpc.CodeInternal, "out of tokens") }, "out of tokens"},
		"unsupported":        {func(r *a2atest.Request) { r.Reject(a2a.CodeUnsupported, "no can do") }, "no can do"},
		"null":               {func(r *a2atest.Request) { _, _ = io.WriteString(r, "null") }, "malformed"},
		"not JSON":           {func(r *a2atest.Request) { _, _ = io.WriteString(r, "<html>") }, "not JSON"},
		"malformed event":    {a2atest.StreamEvents(a2atest.FormatStatusUpdate("WORKING", ""), `{"artifactUpdate":{"taskId":"t1","artifact":{"parts":7}}}`), "malformed"},
		"a huge event":       {a2atest.StreamEvents(a2atest.FormatChunk(a2atest.FormatText(strings.Repeat("a", 1<<17)), false)), "--max-message"},
		"a huge response":    {a2atest.RespondWith(a2atest.FormatTask("COMPLETED", strings.Repeat("a", 1<<17))), "--max-message"},
		"endless chunks": {func(r *a2atest.Request) {
			for r.HTTP.Context().Err() == nil {
				r.Stream(a2atest.FormatChunk(a2atest.FormatText("more"), true))
			}
		}, "--max-message"},
	} {
		t.Run(name, func(t *testing.T) {
			agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": a2atest.InSequence(a2atest.StreamEvents(a2atest.FormatStatusUpdate("COMPLETED", "ok")), c.handler, a2atest.StreamEvents(a2atest.FormatStatusUpdate("COMPLETED", "ok")))})
			h := newHost(t, Options{MaxMessage: 1 << 16}, agent.URL)
			h.callTool(helloArguments).expectTexts("ok") // leaves a kept connection, on which net/http retries the most
			h.callTool(helloArguments).expectError("agent "+agent.URL, c.wantError)
			h.callTool(helloArguments).expectTexts("ok")
			assertEqual(t, "requests", len(agent.Requests("")), 3)
		})
	}
}

func TestEndlessStreamOfStatuses(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": func(r *a2atest.Request) {
		for r.HTTP.Context().Err() == nil {
			r.Stream(a2atest.FormatStatusUpdate("WORKING", "busy"))
		}
	}})
	newHost(t, Options{MaxEvents: 1000}, agent.URL).callTool(helloArguments).expectError(agent.URL, "--max-events")
}

func TestReplacedArtifactsDoNotAddUp(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": func(r *a2atest.Request) {
		for range 1000 {
			r.Stream(a2atest.FormatChunk(a2atest.FormatText("draft"), false))
		}
		r.Stream(a2atest.FormatStatusUpdate("COMPLETED", ""))
	}})
	newHost(t, Options{MaxMessage: 4096}, agent.URL).callTool(helloArguments).expectTexts("draft")
}

func TestStreamThatEndsEarly(t *testing.T) {
	cut := a2atest.StreamEvents(a2atest.FormatStatusUpdate("WORKING", ""), a2atest.FormatChunk(a2atest.FormatText("a"), false))
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{
		"SendStreamingMessage": cut,
		"GetTask": a2atest.InSequence(a2atest.RespondWithStatus(http.StatusServiceUnavailable), a2atest.AbortConnection,
			a2atest.RespondWith(a2atest.FormatTask("WORKING", "", a2atest.FormatText("a"))), a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "", a2atest.FormatText("a")+","+a2atest.FormatText("b")+","+a2atest.FormatText("c")))),
		// Like some agents of 0.3, it starts with no snapshot.
		"SubscribeToTask": a2atest.StreamEvents(a2atest.FormatStatusUpdate("WORKING", "nearly"), a2atest.FormatChunk(a2atest.FormatText("c"), true), a2atest.FormatStatusUpdate("COMPLETED", "")),
	})
	r := newHost(t, Options{}, agent.URL).callTool(helloArguments).expectTexts("abc")
	assertContains(t, strings.Join(r.progress, " "), "nearly")
	assertEqual(t, "messages", len(agent.Requests("SendStreamingMessage")), 1)

	stateless := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": cut, "GetTask": a2atest.RespondWith(a2atest.FormatTask("COMPLETED", ""))})
	newHost(t, Options{}, stateless.URL).callTool(helloArguments).expectError("has not kept the artifacts")

	restarted := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": cut, "GetTask": func(r *a2atest.Request) { r.Reject(a2a.CodeTaskNotFound, "t1") }})
	r = newHost(t, Options{}, restarted.URL).callTool(helloArguments).expectError("does not have the task")
	assertEqual(t, "what follows the reason", fmt.Sprint(r.listTexts()[1:]), "[a]")
}

func TestStreamThatEndsInAMessage(t *testing.T) {
	const message = `{"message":{"role":"ROLE_AGENT","parts":[{"text":"said"}]}}`
	done := a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "", a2atest.FormatText("made")))
	current := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{
		"SendStreamingMessage": a2atest.InSequence(a2atest.StreamEvents(message), a2atest.StreamEvents(a2atest.FormatStatusUpdate("WORKING", ""), message)), "GetTask": done,
	})
	h := newHost(t, Options{}, current.URL)
	assertEqual(t, "a message alone", fmt.Sprint(h.callTool(helloArguments).listTexts()), "[said]")
	h.callTool(helloArguments).expectTexts("made")

	old := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"message/stream": a2atest.StreamEvents(a2atest.FormatStatusUpdate("WORKING", ""), message), "tasks/get": done})
	newHost(t, Options{}, old.URL).callTool(helloArguments).expectTexts("said")
}

func TestStreamThatStaysOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := a2atest.NewInMemoryAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": func(r *a2atest.Request) {
			r.Stream(a2atest.FormatStatusUpdate("COMPLETED", "ok"))
			r.WaitForDisconnect()
		}})
		newInMemoryHost(t, Options{}, agent).callTool(helloArguments).expectTexts("ok")
	})
}

func TestTimeoutLeavesTheTaskToWaitFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := a2atest.NewInMemoryAgent(t, a2atest.StreamingCard, a2atest.Script{
			"SendStreamingMessage": func(r *a2atest.Request) {
				r.Stream(a2atest.FormatStatusUpdate("WORKING", ""))
				r.WaitForDisconnect()
			},
			"GetTask": a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "ok")),
		})
		h := newInMemoryHost(t, Options{Timeout: 2 * time.Second}, agent)
		handle := h.callTool(helloArguments).expectError(agent.URL, "--call-timeout").findHandle("task")
		h.callTool(`{"message":"","task":"` + handle + `"}`).expectTexts("ok")
		assertEqual(t, "requests", len(agent.Requests("")), 2)
	})
}

func TestCancelBeforeTheTaskIsKnown(t *testing.T) {
	arrived, proceed, cancelled := make(chan struct{}), make(chan struct{}), make(chan string, 1)
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{
		"SendStreamingMessage": func(r *a2atest.Request) {
			close(arrived)
			<-proceed
			r.Stream(a2atest.FormatStatusUpdate("WORKING", ""))
			r.WaitForDisconnect()
		},
		"CancelTask": func(r *a2atest.Request) { cancelled <- r.Param("id"); r.Respond(a2atest.FormatTask("CANCELED", "")) },
	})
	h := newHost(t, Options{MaxCalls: 1}, agent.URL).waitForCards()
	call := h.startTool("test_work", helloArguments)
	mcptest.Receive(t, arrived)
	assertEqual(t, "a call over the limit is busy", errors.Is(h.conn.Call(core.Call{Request: core.NewRequest(core.MethodCallTool, nil)}), core.ErrBusy), true)
	call.token.Cancel("")
	assertEqual(t, "cancelled", call.waitForResponse().Cancelled(), true)
	h.conn.Close()
	close(proceed)
	assertEqual(t, "the cancelled task", mcptest.Receive(t, cancelled), `"t1"`)
}

func TestOnlyToolsInFlightCountAgainstTheLimit(t *testing.T) {
	h := newHost(t, Options{MaxCalls: 1}, a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "ok"))}).URL)
	mcptest.Receive(t, h.startRequest(core.MethodListen, "").notifications)
	for range 50 {
		h.callTool(helloArguments).expectTexts("ok")
	}
}

func TestUnreachableAgent(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.PollingCard, nil)
	h := newHost(t, Options{}, agent.URL).waitForCards()
	agent.Close()
	// The first call may still meet the kept connection.
	bridgetest.WaitUntil(t, "a refused connection", func() bool {
		return strings.Contains(h.callTool(helloArguments).expectError("agent " + agent.URL).listTexts()[0], "refused")
	})
}
