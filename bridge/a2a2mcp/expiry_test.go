package a2a2mcp

import (
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// newInterruptedAgent responds to each send with an input request, and to a get with storedTask.
func newInterruptedAgent(t *testing.T, storedTask string) *a2atest.Agent {
	return a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{
		"SendMessage": a2atest.RespondWith(a2atest.FormatTask("INPUT_REQUIRED", "Why?")),
		"GetTask":     a2atest.RespondWith(storedTask),
		"CancelTask":  a2atest.RespondWith(a2atest.FormatTask("CANCELED", "")),
	})
}

func TestInputTimeoutCancelsTheTask(t *testing.T) {
	agent := newInterruptedAgent(t, a2atest.FormatTask("INPUT_REQUIRED", "Why?"))
	h := newHost(t, Options{InputTimeout: time.Millisecond}, agent.URL)
	h.capabilities = elicitationCapability
	h.callTool(helloArguments).expectElicitation("Why?")
	bridgetest.WaitUntil(t, "the cancellation", func() bool { return len(agent.Requests("CancelTask")) == 1 })
	assertEqual(t, "open elicitations", len(h.server.elicitations.removeAll()), 0)
}

func TestCloseCancelsOpenElicitations(t *testing.T) {
	interruptedTask := a2atest.FormatTask("INPUT_REQUIRED", "Why?")
	elicit := func(h *host) { h.callTool(helloArguments).expectElicitation("Why?") }
	for name, c := range map[string]struct {
		storedTask, secret string
		use                func(*host)
		cancels            int
	}{
		"open":                        {storedTask: interruptedTask, use: elicit, cancels: 1},
		"open to the next server":     {storedTask: interruptedTask, secret: "shared", use: elicit},
		"continued by another server": {storedTask: a2atest.FormatTask("WORKING", ""), use: elicit},
		"given as a handle": {storedTask: interruptedTask, use: func(h *host) {
			h.capabilities = ""
			h.callTool(helloArguments).findHandle("task")
		}},
		"given as a handle at the retry": {storedTask: interruptedTask, use: func(h *host) {
			inputRequired := h.callTool(helloArguments)
			h.capabilities = ""
			h.retryCall(inputRequired, "null").waitForResponse().findHandle("task")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			agent := newInterruptedAgent(t, c.storedTask)
			h := newHost(t, Options{Secret: []byte(c.secret)}, agent.URL)
			h.capabilities = elicitationCapability
			c.use(h)
			h.server.Close()
			assertEqual(t, "cancellations", len(agent.Requests("CancelTask")), c.cancels)
		})
	}
}
