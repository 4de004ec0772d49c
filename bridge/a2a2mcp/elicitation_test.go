package a2a2mcp

import (
	"net/http"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestDecliningSaysWhetherTheTaskWasCancelled(t *testing.T) {
	interruptedTask := a2atest.RespondWith(a2atest.FormatTask("INPUT_REQUIRED", "Why?"))
	agent := a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": interruptedTask, "GetTask": interruptedTask, "CancelTask": a2atest.InSequence(
		a2atest.AbortConnection, a2atest.RespondWithStatus(http.StatusServiceUnavailable), a2atest.RespondWith(a2atest.FormatTask("CANCELED", "")),
		func(r *a2atest.Request) { r.Reject(a2a.CodeUnsupported, "never") },
		a2atest.AbortConnection, func(r *a2atest.Request) { r.Reject(a2a.CodeTaskNotFound, "purged") })})
	h := newHost(t, Options{}, agent.URL)
	h.capabilities = elicitationCapability
	h.retryCall(h.callTool(helloArguments), `{"action":"decline"}`).waitForResponse().expectError("was cancelled")
	assertEqual(t, "attempts to cancel", len(agent.Requests("CancelTask")), 3)
	h.retryCall(h.callTool(helloArguments), `{"action":"decline"}`).waitForResponse().expectError("could not be cancelled", "never")
	h.retryCall(h.callTool(helloArguments), `{"action":"decline"}`).waitForResponse().expectError("was cancelled")
}

func TestSignInURL(t *testing.T) {
	const address = "https://id.example/start?a=1&b=2"
	for _, part := range []string{
		`{"data":{"note":"a \"b\"","url":"https:\/\/id.example\/start?a=1\u0026b=2"}}`,
		a2atest.FormatText("Open [" + address + "](" + address + ")."),
		a2atest.FormatText("Open [this](" + address + "), please."),
		a2atest.FormatText("Open **" + address + "**"),
	} {
		h := newHost(t, Options{}, a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": a2atest.RespondWith(a2atest.FormatTask("AUTH_REQUIRED", "", part))}).URL)
		h.capabilities = elicitationCapability
		assertEqual(t, "the URL in "+part, string(jsonrpc.Text([]byte(h.callTool(helloArguments).getMember("inputRequests", "agent", "params", "url")))), address)
	}
}

func TestStaleStatusAfterInputResponse(t *testing.T) {
	interruptedTask := a2atest.FormatTask("INPUT_REQUIRED", "Why?")
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{
		"SendStreamingMessage": a2atest.InSequence(a2atest.StreamEvents(interruptedTask), a2atest.StreamEvents(interruptedTask), a2atest.StreamEvents(interruptedTask), a2atest.StreamEvents(a2atest.FormatStatusUpdate("INPUT_REQUIRED", "Why?"))),
		"GetTask":              a2atest.InSequence(a2atest.RespondWith(interruptedTask), a2atest.RespondWith(interruptedTask), a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "ok")), a2atest.RespondWith(interruptedTask)),
	})
	h := newHost(t, Options{}, agent.URL)
	h.capabilities = elicitationCapability
	h.retryCall(h.callTool(helloArguments), formatAcceptResult("because")).waitForResponse().expectTexts("ok")
	h.retryCall(h.callTool(helloArguments), formatAcceptResult("because")).waitForResponse().expectElicitation("Why?") // an update is never stale
}

func TestMessageAfterInputResponse(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{
		"SendMessage": a2atest.InSequence(a2atest.RespondWith(a2atest.FormatTask("INPUT_REQUIRED", "Why?")), a2atest.RespondWith(`{"message":{"parts":[{"text":"I see."}]}}`)),
		"GetTask":     a2atest.RespondWith(a2atest.FormatTask("INPUT_REQUIRED", "Why?")),
	})
	h := newHost(t, Options{}, agent.URL)
	h.capabilities = elicitationCapability
	h.retryCall(h.callTool(helloArguments), formatAcceptResult("because")).waitForResponse().expectTexts("I see.")
}

func TestSignIn(t *testing.T) {
	waiting := a2atest.FormatTask("AUTH_REQUIRED", "Sign in at https://id.example/start?x=1.")
	agent := a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{
		"SendMessage": a2atest.RespondWith(waiting),
		"GetTask":     a2atest.InSequence(a2atest.RespondWith(waiting), a2atest.RespondWith(waiting), a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "ok"))),
	})
	h := newHost(t, Options{}, agent.URL)
	h.capabilities = `{"elicitation":{"form":{}}}`
	h.callTool(helloArguments).expectError("https://id.example/start?x=1", "sign in")
	h.capabilities = elicitationCapability
	inputRequired := h.callTool(helloArguments)
	assertEqual(t, "the URL", inputRequired.getMember("inputRequests", "agent", "params", "url"), `"https://id.example/start?x=1"`)
	h.retryCall(inputRequired, `{"action":"accept"}`).waitForResponse().expectTexts("ok")
	assertEqual(t, "messages", len(agent.Requests("SendMessage")), 2)

	h = newHost(t, Options{}, a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": a2atest.RespondWith(a2atest.FormatTask("AUTH_REQUIRED", "Your password?"))}).URL)
	h.capabilities = elicitationCapability
	h.callTool(helloArguments).expectError("never send it credentials")
}
