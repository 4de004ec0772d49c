package a2a2mcp

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/wait"
)

const stillWorking = "The agent is still working."

var detachOptions = Options{DetachAfter: RecommendedDetachAfter, MaxCalls: 1, HandleSecret: []byte("stored")}

// newSlowAgent returns an agent whose task takes the given time. It keeps no
// artifacts, so only its stream has the result.
func newSlowAgent(t *testing.T, duration time.Duration) *a2atest.Agent {
	return a2atest.NewInMemoryAgent(t, a2atest.StreamingCard, a2atest.Script{
		"SendStreamingMessage": func(r *a2atest.Request) {
			r.Stream(a2atest.FormatStatusUpdate("WORKING", "Step 1"))
			if wait.Sleep(r.HTTP.Context(), duration) == nil {
				r.Stream(a2atest.FormatStatusUpdate("WORKING", "Step 2"), a2atest.FormatChunk(`{"text":"done"}`, false), a2atest.FormatStatusUpdate("COMPLETED", ""))
			}
		},
		"GetTask":    a2atest.RespondWith(a2atest.FormatTask("WORKING", "Step 1")),
		"CancelTask": a2atest.RespondWith(a2atest.FormatTask("CANCELED", "")),
	})
}

func formatWaitArguments(detached reply) string {
	return `{"message":"","task":"` + detached.findHandle("task") + `"}`
}

func TestDetachedCallDeliversItsResultLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := newSlowAgent(t, 125*time.Second)
		h := newInMemoryHost(t, detachOptions, agent)
		first := h.callTool(helloArguments).expectTexts(stillWorking + " Latest status: Step 1")
		h.conn.Close()
		h = h.connectAs("ann")
		h.connectAs("bob").callTool(formatWaitArguments(first)).expectError("copy it exactly")
		second := h.callTool(formatWaitArguments(first)).expectTexts(stillWorking + " Latest status: Step 1")
		last := h.callTool(formatWaitArguments(second)).expectTexts("done")
		assertEqual(t, "progress of the last call", strings.Join(last.progress, ","), "Step 2")
		assertEqual(t, "messages", len(agent.Requests("SendStreamingMessage")), 1)
		assertEqual(t, "cancellations", len(agent.Requests("CancelTask")), 0)
	})
}

func TestRepeatedMessageWithAWaitHandleIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := newSlowAgent(t, 75*time.Second)
		h := newInMemoryHost(t, detachOptions, agent)
		handle := h.callTool(helloArguments).findHandle("task")
		time.Sleep(5 * time.Minute)
		texts := h.callTool(`{"message":"hello","task":"` + handle + `"}`).listTexts()
		assertEqual(t, "the result", texts[0], "done")
		assertContains(t, texts[1], "was not sent")
		assertEqual(t, "messages", len(agent.Requests("SendStreamingMessage")), 1)
	})
}

func TestDetachFromAnAgentThatHasNoTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := a2atest.NewInMemoryAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": func(r *a2atest.Request) {
			time.Sleep(75 * time.Second)
			r.Respond(`{"message":{"contextId":"c1","parts":[{"text":"done"}]}}`)
		}})
		h := newInMemoryHost(t, detachOptions, agent)
		arguments := formatWaitArguments(h.callTool(helloArguments).expectTexts(stillWorking))
		h.callTool(arguments).expectTexts("done")
		h.callTool(arguments).expectError("no longer held")

		arguments = formatWaitArguments(h.callTool(helloArguments))
		time.Sleep(2 * callOutcomeRetention)
		h.callTool(arguments).expectError("no longer held")
		assertEqual(t, "messages", len(agent.Requests("SendMessage")), 2)
	})
}

func TestWaitHandleAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		finished := time.Now().Add(125 * time.Second)
		working := a2atest.FormatTask("WORKING", "")
		agent := a2atest.NewInMemoryAgent(t, a2atest.PollingCard, a2atest.Script{
			"SendMessage": a2atest.RespondWith(working),
			"GetTask": func(r *a2atest.Request) {
				if time.Now().Before(finished) {
					r.Respond(working)
				} else {
					r.Respond(a2atest.FormatTask("COMPLETED", "done"))
				}
			},
		})
		h := newInMemoryHost(t, detachOptions, agent)
		arguments := formatWaitArguments(h.callTool(helloArguments))
		h.server.Close()
		h = newInMemoryHost(t, detachOptions, agent)
		h.callTool(arguments).expectTexts(stillWorking)
		h.callTool(arguments).expectTexts("done")
		h.callTool(arguments).expectTexts("done")
		assertEqual(t, "messages", len(agent.Requests("SendMessage")), 1)
	})
}

func TestCancellingAnAttachedCallCancelsTheTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := newSlowAgent(t, time.Hour)
		h := newInMemoryHost(t, detachOptions, agent)
		call := h.startTool("test_work", formatWaitArguments(h.callTool(helloArguments)))
		mcptest.Receive(t, call.checkpoints)
		call.token.Cancel("")
		assertEqual(t, "cancelled", call.waitForResponse().Cancelled(), true)
		synctest.Wait()
		assertEqual(t, "cancellations", len(agent.Requests("CancelTask")), 1)
	})
}

func TestDetachAfterAnElicitation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		interrupted := a2atest.RespondWith(a2atest.FormatTask("INPUT_REQUIRED", "Why?"))
		agent := a2atest.NewInMemoryAgent(t, a2atest.PollingCard, a2atest.Script{
			"GetTask": interrupted,
			"SendMessage": a2atest.InSequence(interrupted, func(r *a2atest.Request) {
				time.Sleep(30 * time.Second)
				r.Respond(a2atest.FormatTask("COMPLETED", "done"))
			}),
		})
		h := newInMemoryHost(t, detachOptions, agent)
		h.capabilities = elicitationCapability
		inputRequired := h.callTool(helloArguments)
		time.Sleep(40 * time.Second) // counts against a legacy host's timeout
		detached := h.retryCall(inputRequired, formatAcceptResult("because")).waitForResponse().expectTexts(stillWorking)
		h.callTool(formatWaitArguments(detached)).expectTexts("done")
		assertEqual(t, "messages", len(agent.Requests("SendMessage")), 2)
	})
}

func TestCallsThatAreNotDetached(t *testing.T) {
	for name, start := range map[string]func(*testing.T, *a2atest.Agent) *pendingCall{
		"DetachAfter is 0": func(t *testing.T, agent *a2atest.Agent) *pendingCall {
			return newInMemoryHost(t, Options{}, agent).startTool("test_work", helloArguments)
		},
		"the host declares tasks": func(t *testing.T, agent *a2atest.Agent) *pendingCall {
			h := newInMemoryHost(t, detachOptions, agent)
			h.capabilities = `{"extensions":{"` + core.ExtensionTasks + `":{}}}`
			return h.startTool("test_work", helloArguments)
		},
		"it runs as a task": func(t *testing.T, agent *a2atest.Agent) *pendingCall {
			request := core.NewRequest(core.MethodCallTool, []byte(`{"name":"test_work","arguments":`+helloArguments+`}`))
			request.RunsAsTask = true
			return newInMemoryHost(t, detachOptions, agent).sendRequest(request)
		},
		"MaxCalls are detached": func(t *testing.T, agent *a2atest.Agent) *pendingCall {
			h := newInMemoryHost(t, detachOptions, agent)
			h.callTool(helloArguments).findHandle("task")
			return h.startTool("test_work", helloArguments)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				call := start(t, newSlowAgent(t, 75*time.Second))
				time.Sleep(time.Minute) // waitForResponse has a timeout of its own
				call.waitForResponse().expectTexts("done")
			})
		})
	}
}
