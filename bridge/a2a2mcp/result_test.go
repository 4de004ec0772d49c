package a2a2mcp

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func callStreamingAgent(t testing.TB, events ...string) reply {
	return newHost(t, Options{}, a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": a2atest.StreamEvents(events...)}).URL).callTool(helloArguments)
}

func TestStreamedText(t *testing.T) {
	done := a2atest.FormatStatusUpdate("COMPLETED", "")
	for name, c := range map[string]struct{ events, want []string }{
		"chunks":                      {[]string{a2atest.FormatChunk(a2atest.FormatText("Hello, "), false), a2atest.FormatChunk(a2atest.FormatText("world!"), true), done}, []string{"Hello, world!"}},
		"the first chunk says append": {[]string{a2atest.FormatChunk(a2atest.FormatText("a"), true), a2atest.FormatChunk(a2atest.FormatText("b"), true), done}, []string{"ab"}},
		"a chunk replaces":            {[]string{a2atest.FormatChunk(a2atest.FormatText("a"), false), a2atest.FormatChunk(a2atest.FormatText("b"), false), done}, []string{"b"}},
		"a split surrogate pair":      {[]string{a2atest.FormatChunk(a2atest.FormatText(`\ud83d`), false), a2atest.FormatChunk(a2atest.FormatText(`\ude00`), true), done}, []string{"😀"}},
		"status and artifact alike":   {[]string{a2atest.FormatStatusUpdate("WORKING", "42"), a2atest.FormatChunk(a2atest.FormatText("42"), false), a2atest.FormatStatusUpdate("COMPLETED", "42")}, []string{"42"}},
		"the artifact comes first":    {[]string{a2atest.FormatChunk(a2atest.FormatText("42"), false), a2atest.FormatStatusUpdate("COMPLETED", "Done.")}, []string{"42", "Done."}},
		"an artifact after the end":   {[]string{done, a2atest.FormatChunk(a2atest.FormatText("late"), false)}, []string{"late"}},
		"two artifacts":               {[]string{a2atest.FormatTask("COMPLETED", "", a2atest.FormatText("a"), a2atest.FormatText("b"))}, []string{"a", "b"}},
		"progress only":               {[]string{a2atest.FormatStatusUpdate("WORKING", "busy"), done}, nil},
	} {
		t.Run(name, func(t *testing.T) { callStreamingAgent(t, c.events...).expectTexts(c.want...) })
	}
}

func TestTypedArtifacts(t *testing.T) {
	const data = `{"items":[],"n":9007199254740993,"x":1.10}`
	r := callStreamingAgent(t, a2atest.FormatTask("COMPLETED", "", `{"data":`+data+`}`,
		`{"raw":"YQ==","mediaType":"image/png"},{"raw":"Yg==","mediaType":"image/png"}`,
		`{"raw":"YQ==","mediaType":"application/pdf","filename":"a.pdf"},{"raw":"Yg=="}`,
		`{"url":"https://files.example/b.csv"}`))
	assertEqual(t, "its text", r.listTexts()[0], data)
	assertContains(t, r.getMember("content"),
		`{"type":"image","data":"YQ==","mimeType":"image/png"},{"type":"image","data":"Yg==","mimeType":"image/png"}`,
		`"mimeType":"application/pdf","blob":"YWI="`, `{"type":"resource_link","uri":"https://files.example/b.csv","name":"b.csv"}`)
	assertEqual(t, "structuredContent of two data parts", callStreamingAgent(t, a2atest.FormatTask("COMPLETED", "", `{"data":{}},{"data":{}}`)).getMember("structuredContent"), "")
}

func TestPartsWithDifferentMetadataAreSeparateBlocks(t *testing.T) {
	const thought = `{"text":"Let me see. ","metadata":{"adk_thought":true,"n":1}}`
	r := callStreamingAgent(t, a2atest.FormatTask("COMPLETED", "",
		thought+`,{"text":"Hm.","metadata":{"n":1, "adk_thought":true}},{"text":"4"},{"text":"2","metadata":{}}`)).expectTexts("Let me see. Hm.", "42")
	assertEqual(t, "blocks marked as a thought", strings.Count(r.getMember("content"), "adk_thought"), 1)
}

func TestStructuredContentHidesNoContent(t *testing.T) {
	const data = `{"items":[],"n":9007199254740993,"x":1.10}`
	const part = `{"data":` + data + `}`
	for task, want := range map[string]string{
		a2atest.FormatTask("COMPLETED", "", part):                                data,
		formatArtifacts(`"name":"rates","parts":[` + part + `]`):                 data,
		formatArtifacts(`"description":"Stale.","parts":[` + part + `]`):         "",
		a2atest.FormatTask("COMPLETED", "Do not book yet.", part):                "",
		a2atest.FormatTask("COMPLETED", "", `{"text":"Warning"},`+part):          "",
		a2atest.FormatTask("COMPLETED", "", part+`,{"url":"https://a.example"}`): "",
	} {
		assertEqual(t, "structuredContent of "+task, callStreamingAgent(t, task).getMember("structuredContent"), want)
	}
}

// formatArtifacts returns a completed task with an artifact for each list of members.
func formatArtifacts(memberLists ...string) string {
	return `{"id":"t1","contextId":"c1","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{` + strings.Join(memberLists, "},{") + `}]}`
}

func TestArtifactLabels(t *testing.T) {
	const adlon = `"name":"Hotel Adlon","description":"Per night.","parts":[{"text":"480 EUR"}]`
	callStreamingAgent(t, formatArtifacts(adlon)).expectTexts("480 EUR", "Artifact above: Hotel Adlon\nPer night.")
	callStreamingAgent(t, formatArtifacts(adlon, `"name":"Motel One","parts":[{"text":"89 EUR"}]`, `"parts":[{"text":"0 EUR"}]`)).
		expectTexts("Artifact 1: Hotel Adlon\nPer night.", "480 EUR", "Artifact 2: Motel One", "89 EUR", "Artifact 3", "0 EUR")
}

func TestTextFilesAreText(t *testing.T) {
	for _, c := range []struct{ mediaType, content, wantText string }{
		{"text/csv", "a,b\n1,é\n", `"a,b\n1,é\n"`},
		{"Text/CSV; charset=utf-8", "\uFEFFa", `"a"`},
		{"application/geo+json", "{}", `"{}"`},
		{"text/plain", "", `""`},
		{"text/csv", "Latin-1 \xe9", ""},
		{"text/csv", strings.Repeat("a", 2*maxTextFileSize), ""},
		{"application/pdf", "a", ""},
	} {
		encoded := base64.StdEncoding.EncodeToString([]byte(c.content))
		r := callStreamingAgent(t, a2atest.FormatTask("COMPLETED", "", fmt.Sprintf(`{"raw":%q,"mediaType":%q,"filename":"f"}`, encoded, c.mediaType)))
		resource := jsonrpc.Get(slices.Collect(jsonrpc.Elements(jsonrpc.Get(r.Result, "content")))[0], "resource")
		assertEqual(t, "the text of "+c.mediaType, string(jsonrpc.Get(resource, "text")), c.wantText)
		assertEqual(t, "a blob for "+c.mediaType, string(jsonrpc.Text(jsonrpc.Get(resource, "blob"))) == encoded, c.wantText == "" || encoded == "")
		assertEqual(t, "the URI", string(jsonrpc.Get(resource, "uri")), `"attachment:///f"`)
	}
}

func TestInvalidUTF8IsReplaced(t *testing.T) {
	r := callStreamingAgent(t, a2atest.FormatTask("COMPLETED", "a\xffb"))
	assertEqual(t, "the result is valid UTF-8", utf8.Valid(r.Raw), true)
	r.expectTexts("a\uFFFDb")
}

func TestFailureStatesAreErrors(t *testing.T) {
	for _, state := range []string{"FAILED", "REJECTED", "CANCELED"} {
		callStreamingAgent(t, a2atest.FormatStatusUpdate(state, "")).expectError(strings.ToLower(state))
	}
}

func TestProgressIncreasesAndDoesNotRepeat(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": a2atest.StreamEvents(
		a2atest.FormatStatusUpdate("WORKING", "a"), a2atest.FormatStatusUpdate("WORKING", "a"), a2atest.FormatStatusUpdate("WORKING", "b"), a2atest.FormatStatusUpdate("COMPLETED", "c"))})
	call := newHost(t, Options{}, agent.URL).waitForCards().startTool("test_work", helloArguments)
	var a, b int
	_, _ = fmt.Sscan(string(jsonrpc.Get(mcptest.Receive(t, call.notifications).Params, "progress")), &a)
	second := mcptest.Receive(t, call.notifications)
	_, _ = fmt.Sscan(string(jsonrpc.Get(second.Params, "progress")), &b)
	assertEqual(t, "progress grew", 0 < a && a < b, true)
	assertEqual(t, "the second message", string(jsonrpc.Get(second.Params, "message")), `"b"`)
	assertEqual(t, "further notifications", len(call.waitForResponse().expectTexts("c").progress), 0)
}

func TestProgressIncreasesAcrossAnElicitation(t *testing.T) {
	burst := slices.Repeat([]string{a2atest.FormatStatusUpdate("WORKING", "a"), a2atest.FormatStatusUpdate("WORKING", "b")}, 40)
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": a2atest.StreamEvents(append(burst, a2atest.FormatStatusUpdate("INPUT_REQUIRED", "Why?"))...)})
	h := newHost(t, Options{}, agent.URL).waitForCards()
	h.capabilities = elicitationCapability
	last := 0
	expectIncreasingProgress := func(call *pendingCall) reply {
		for range burst {
			next, _ := strconv.Atoi(string(jsonrpc.Get(mcptest.Receive(t, call.notifications).Params, "progress")))
			assertEqual(t, fmt.Sprint(next, " is above ", last), next > last, true)
			last = next
		}
		return call.waitForResponse().expectElicitation("Why?")
	}
	expectIncreasingProgress(h.retryCall(expectIncreasingProgress(h.startTool("test_work", helloArguments)), formatAcceptResult("because")))
}

func TestArguments(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "ok"))})
	h := newHost(t, Options{}, agent.URL)
	for arguments, wantError := range map[string]string{
		`{}`:                                `"message" is required`,
		`{"message":1}`:                     `"message" must be a string`,
		`{"message":"a","order":7}`:         `unknown argument "order"`,
		`{"files":{}}`:                      `must be an array`,
		`{"files":[{"name":"a"}]}`:          `either "url" or "bytes"`,
		`{"files":[{"bytes":"no good"}]}`:   `must be base64`,
		`{"files":[{"url":"notes/a.txt"}]}`: `reads no local files`,
		`{"message":"a","context":"c1"}`:    `copy it exactly`,
	} {
		h.callTool(arguments).expectError(wantError)
	}
	h.meta = `,"traceparent":"00-1-2-01","tracestate":"a\r\nb"`
	h.callTool(`{"message":"a","data":{"n":9007199254740993},"files":[{"bytes":"YQ==","name":"a.txt","url":""}],"context":"","task":null}`).expectTexts("ok")
	sent := agent.Requests("SendMessage")
	assertEqual(t, "messages", len(sent), 1)
	assertEqual(t, "parts", sent[0].Param("message", "parts"), `[{"text":"a"},{"data":{"n":9007199254740993}},{"raw":"YQ==","filename":"a.txt"}]`)
	assertEqual(t, "traceparent", sent[0].HTTP.Header.Get("Traceparent"), "00-1-2-01")
	assertEqual(t, "a tracestate that is no header", sent[0].HTTP.Header.Get("Tracestate"), "")
	assertEqual(t, "the version", sent[0].HTTP.Header.Get(a2a.VersionHeader), "1.0")
}

func TestNativeTool(t *testing.T) {
	const (
		definition  = `{"name":"work","inputSchema":{"type":"object","properties":{"task":{"type":"string"}}},"annotations":{"readOnlyHint":true}}`
		elicitation = `{"message":"Sure?","requestedSchema":{"type":"object","properties":{"ok":{"type":"boolean"}}}}`
		result      = `{"content":[{"type":"text","text":"a"},{"type":"text","text":"b"}],"structuredContent":{"n":[]}}`
	)
	interruptedTask := a2a.Task{ID: []byte(`"t1"`), Status: a2a.NewElicitationStatus([]byte(elicitation))}
	parts, _, _ := a2a.SplitResult(nil, []byte(result))
	done := a2a.Task{ID: interruptedTask.ID, Status: a2a.Status{State: a2a.Completed}, Artifacts: []a2a.Artifact{{Parts: parts}}}
	card := `{` + a2atest.OneSkill + `,` + a2atest.V1Interface + `,"capabilities":{"extensions":[{"uri":"` + a2a.ExtensionURI + `","params":{"tools":[` + definition + `]}}]}}`
	agent := a2atest.NewAgent(t, card, a2atest.Script{
		"GetTask": a2atest.RespondWith(string(interruptedTask.AppendJSON(nil, a2a.V1))),
		"SendMessage": func(r *a2atest.Request) {
			next := &done
			if r.Param("message", "taskId") == "" {
				next = &interruptedTask
			}
			r.Respond(string(next.AppendJSON(nil, a2a.V1)))
		},
	})
	h := newHost(t, Options{}, agent.URL).waitForCards()
	assertContains(t, h.startRequest("tools/list", "").waitForResponse().getMember("tools"), definition[len(`{"name":"work",`):len(definition)-1], `"name":"test_work"`)
	want := `{"resultType":"complete",` + result[1:]

	handle := h.callTool(`{"task":"its own"}`).expectError("Sure?").findHandle("task")
	assertEqual(t, "the result by handle", string(h.callTool(`{"message":"yes","task":"`+handle+`"}`).Result), want)
	h.capabilities = elicitationCapability
	inputRequired := h.callTool(`{}`)
	assertEqual(t, "the elicitation", inputRequired.getMember("inputRequests", "agent", "params"), elicitation)
	assertEqual(t, "the result", string(h.retryCall(inputRequired, `{"action":"decline"}`).waitForResponse().Result), want)
	sent := agent.Requests("SendMessage")
	assertEqual(t, "the arguments", sent[0].Param("message", "parts"), `[{"data":{"task":"its own"}}]`)
	assertContains(t, sent[3].Param("message", "metadata"), `{"action":"decline"}`)
}

// FuzzEvents checks that whatever an agent streams, a line for each event, the
// host gets valid JSON.
func FuzzEvents(f *testing.F) {
	f.Add(a2atest.FormatChunk(`{"text":"a"}`, true)+"\n"+a2atest.FormatChunk(`{"text":"b"}`, true)+"\n"+a2atest.FormatStatusUpdate("COMPLETED", "c"), false)
	f.Add(a2atest.FormatTask("INPUT_REQUIRED", "Why?", `{"raw":"YQ==","filename":"a"},{"raw":"Yg"},{"data":[]}`), false)
	f.Add(`{"id":"t","status":{"state":"failed"},"metadata":{"`+a2a.MetadataKey+`":{"result":{"isError":true}}}}`, true)
	h := newHost(f, Options{Secret: []byte("so that Close cancels nothing")}, a2atest.NewAgent(f, "", nil).URL)
	request := core.NewRequest(core.MethodCallTool, []byte(`{"name":"a","_meta":{"`+core.MetaCapabilities+`":`+elicitationCapability+`}}`))
	f.Fuzz(func(t *testing.T, stream string, native bool) {
		fuzzed := &toolCall{call: &call{conn: h.conn.(*conn), request: core.Retain(request)}, agent: h.server.agents[0], native: native}
		fuzzed.tracker.Client = fuzzed.agent.Client
		var event a2a.Event
		for line := range strings.Lines(stream) {
			if item, err := jsonrpc.Validate([]byte(line)); err == nil && event.Read(item) == nil {
				fuzzed.tracker.Task.Apply(&event)
			}
		}
		if result, err := fuzzed.buildTaskResponse(); err == nil {
			if _, err := jsonrpc.Validate(result); err != nil {
				t.Fatalf("%v: %s", err, result)
			}
		}
	})
}

// BenchmarkChunks shows that the time for each chunk does not grow with their number.
func BenchmarkChunks(b *testing.B) {
	for _, n := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			events := append(slices.Repeat([]string{a2atest.FormatChunk(a2atest.FormatText("word "), true)}, n), a2atest.FormatStatusUpdate("COMPLETED", ""))
			h := newHost(b, Options{}, a2atest.NewAgent(b, a2atest.StreamingCard, a2atest.Script{"SendStreamingMessage": a2atest.StreamEvents(events...)}).URL)
			for b.Loop() {
				h.callTool(helloArguments).expectTexts(strings.Repeat("word ", n))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/chunk")
		})
	}
}
