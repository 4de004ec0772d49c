package a2a2mcp

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/budget"
)

var largeText = "<" + strings.Repeat("0123456789", budget.SmallMessage/8) + ">"

func TestLargeResults(t *testing.T) {
	part, other := a2atest.FormatText(largeText), strings.ToUpper("b"+largeText[1:])
	done := a2atest.FormatStatusUpdate("COMPLETED", "")
	for name, c := range map[string]struct{ events, want []string }{
		"one value":       {[]string{a2atest.FormatTask("COMPLETED", "Done.", `{"text":"a"}`, part, `{"text":"z"}`)}, []string{"a", largeText, "z", "Done."}},
		"two values":      {[]string{a2atest.FormatTask("COMPLETED", "", part, a2atest.FormatText(other))}, []string{largeText, other}},
		"one value twice": {[]string{a2atest.FormatTask("COMPLETED", "", part, part)}, []string{largeText, largeText}},
		"a repeat":        {[]string{a2atest.FormatChunk(part, false), a2atest.FormatStatusUpdate("COMPLETED", largeText)}, []string{largeText}},
		"a status":        {[]string{a2atest.FormatStatusUpdate("WORKING", other), a2atest.FormatStatusUpdate("COMPLETED", largeText)}, []string{largeText}},
		"a message":       {[]string{`{"message":{"contextId":"c1","parts":[` + part + `]}}`}, []string{largeText}},
		"replaced":        {[]string{a2atest.FormatChunk(a2atest.FormatText(other), false), a2atest.FormatChunk(part, false), done}, []string{largeText}},
		"large chunks":    {[]string{a2atest.FormatChunk(part, true), a2atest.FormatChunk(a2atest.FormatText(other), true), done}, []string{largeText + other}},
		"small chunks": {
			append(slices.Repeat([]string{a2atest.FormatChunk(a2atest.FormatText(largeText[:1000]), true)}, 400), done),
			[]string{strings.Repeat(largeText[:1000], 400)},
		},
		"data": {[]string{a2atest.FormatTask("COMPLETED", "", `{"data":["`+largeText+`"]}`)}, []string{`["` + largeText + `"]`}},
	} {
		t.Run(name, func(t *testing.T) {
			agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{
				"SendStreamingMessage": a2atest.StreamEvents(c.events...), "SendMessage": a2atest.RespondWith(c.events[0]),
			})
			for _, noStream := range []bool{false, len(c.events) == 1} {
				limit := budget.New(1) // a call must not wait for memory that it holds itself
				newHost(t, Options{Budget: limit, NoStream: noStream}, agent.URL).callTool(helloArguments).expectTexts(c.want...)
				bridgetest.WaitUntil(t, "the release of the budget", func() bool { return limit.Used() == 0 })
			}
		})
	}
}

func TestLargeFileInChunks(t *testing.T) {
	var events []string
	for _, size := range []int{1, budget.SmallMessage + 1, 0, 5} {
		events = append(events, a2atest.FormatChunk(fmt.Sprintf(`{"raw":%q,"filename":"f"}`, base64.StdEncoding.EncodeToString([]byte(largeText[:size]))), true))
	}
	want := base64.StdEncoding.EncodeToString([]byte(largeText[:1] + largeText[:budget.SmallMessage+1] + largeText[:5]))
	assertContains(t, callStreamingAgent(t, append(events, a2atest.FormatStatusUpdate("COMPLETED", ""))...).getMember("content"), `"blob":"`+want+`"`)
}

func TestLargeResultOfANativeTool(t *testing.T) {
	card := `{` + a2atest.OneSkill + `,` + a2atest.V1Interface + `,"capabilities":{"extensions":[{"uri":"` + a2a.ExtensionURI +
		`","params":{"tools":[{"name":"work","inputSchema":{}}]}}]}}`
	for _, members := range []string{
		`"content":[{"type":"text","text":"` + largeText + `","annotations":{}}]`, `"content":[],"structuredContent":{"a":"` + largeText + `"}`,
	} {
		parts, _, _ := a2a.SplitResult(nil, []byte("{"+members+"}"))
		task := a2a.Task{ID: []byte(`"t1"`), Status: a2a.Status{State: a2a.Completed}, Artifacts: []a2a.Artifact{{Parts: parts}}}
		agent := a2atest.NewAgent(t, card, a2atest.Script{"SendMessage": a2atest.RespondWith(string(task.AppendJSON(nil, a2a.V1)))})
		got := string(newHost(t, Options{}, agent.URL).callTool("{}").Result)
		assertEqual(t, "the result is unchanged", got == `{"resultType":"complete",`+members+"}", true)
	}
}

func TestLargeResultWaitsForTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		working, large := a2atest.FormatStatusUpdate("WORKING", ""), a2atest.FormatTask("COMPLETED", largeText)
		agent := a2atest.NewInMemoryAgent(t, a2atest.StreamingCard, a2atest.Script{
			"SendStreamingMessage": a2atest.InSequence(a2atest.StreamEvents(working, large), a2atest.StreamEvents(a2atest.FormatTask("COMPLETED", "small"))),
		})
		limit := budget.New(1)
		var other budget.Reservation
		limit.Reserve(&other, budget.Results, 2, 0, nil)
		h := newInMemoryHost(t, Options{Budget: limit}, agent)
		call := h.startTool("test_work", helloArguments)
		time.Sleep(time.Minute)
		h.callTool(helloArguments).expectTexts("small")
		assertEqual(t, "responses while the budget is spent", len(call.response), 0)
		limit.Release(&other)
		call.waitForResponse().expectTexts(largeText)
		assertEqual(t, "polls", len(agent.Requests("GetTask")), 0)
	})
}

func TestLargeOutcomeOfADetachedCallIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := a2atest.NewInMemoryAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": func(r *a2atest.Request) {
			time.Sleep(75 * time.Second)
			r.Respond(a2atest.FormatTask("COMPLETED", largeText))
		}})
		options := detachOptions
		options.Budget = budget.New(1 << 30)
		h := newInMemoryHost(t, options, agent)
		h.callTool(formatWaitArguments(h.callTool(helloArguments))).expectTexts(largeText)
		h.callTool(helloArguments)
		time.Sleep(time.Minute)
		assertEqual(t, "the outcome is counted", options.Budget.Used() > 0, true)
		time.Sleep(callOutcomeRetention)
		assertEqual(t, "bytes in use", options.Budget.Used(), 0)
	})
}
