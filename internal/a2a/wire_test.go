package a2a

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Each row is one event in 1.0, 0.3 and the draft.
var sameEvents = [][3]string{
	{
		`{"task":{"id":"t","contextId":"c","status":{"state":"TASK_STATE_COMPLETED","timestamp":"2026-01-02T03:04:05.006Z"},"artifacts":[{"artifactId":"0","parts":[{"data":{"items":[],"n":9007199254740993}}]}],"history":[{"role":"ROLE_USER","parts":[{"text":""}]}]}}`,
		`{"kind":"task","id":"t","contextId":"c","status":{"state":"completed","timestamp":"2026-01-02T03:04:05.006Z"},"artifacts":[{"artifactId":"0","parts":[{"kind":"data","data":{"items":[],"n":9007199254740993}}]}],"history":[{"kind":"message","role":"user","parts":[{"kind":"text","text":""}]}]}`,
		`{"id":"t","sessionId":"c","status":{"state":"completed","timestamp":"2026-01-02T03:04:05.006Z"},"artifacts":[{"index":0,"parts":[{"type":"data","data":{"items":[],"n":9007199254740993}}]}],"history":[{"role":"user","parts":[{"type":"text","text":""}]}]}`,
	},
	{
		`{"message":{"role":"ROLE_AGENT","parts":[{"raw":"AA==","filename":"a","mediaType":"x/y"},{"url":"u"},{"data":[1.10]}]}}`,
		`{"kind":"message","role":"agent","parts":[{"kind":"file","file":{"bytes":"AA==","name":"a","mimeType":"x/y"}},{"kind":"file","file":{"uri":"u"}},{"kind":"data","data":{"value":[1.10]},"metadata":{"data_part_compat":true}}]}`,
		`{"role":"agent","parts":[{"type":"file","file":{"bytes":"AA==","name":"a","mimeType":"x/y"}},{"type":"file","file":{"uri":"u"}},{"type":"data","data":{"value":[1.10]},"metadata":{"data_part_compat":true}}]}`,
	},
	{
		`{"statusUpdate":{"taskId":"t","status":{"state":"TASK_STATE_WORKING"}}}`,
		`{"kind":"status-update","taskId":"t","status":{"state":"working"},"final":false}`,
		`{"id":"t","status":{"state":"working"},"final":false}`,
	},
	{
		`{"artifactUpdate":{"taskId":"t","artifact":{"artifactId":"0","parts":[{"text":"x"}]},"append":true,"lastChunk":true}}`,
		`{"kind":"artifact-update","taskId":"t","artifact":{"artifactId":"0","parts":[{"kind":"text","text":"x"}]},"append":true,"lastChunk":true}`,
		`{"id":"t","artifact":{"index":0,"parts":[{"type":"text","text":"x"}],"append":true,"lastChunk":true}}`,
	},
}

func TestEventsTranslateBetweenAllDialects(t *testing.T) {
	var e Event // reused, so that leftovers would show
	for _, row := range sameEvents {
		for _, from := range row {
			if err := e.Read([]byte(from)); err != nil {
				t.Fatalf("%s: %v", from, err)
			}
			for d, want := range row {
				if got := e.AppendJSON(nil, Dialect(d)); string(got) != want {
					t.Errorf("from %s\n got %s\nwant %s", from, got, want)
				}
			}
		}
	}
}

func TestMalformedEventErrors(t *testing.T) {
	for input, want := range map[string]string{
		`null`:                                "neither a task",
		`{"task":{"task":{"id":"t"}}}`:        "neither a task",
		`{"status":{"state":"working"}}`:      "task's id",
		`{"id":7,"status":{}}`:                `"id" must be a string`,
		`{"parts":[{"kind":"text"}]}`:         "a part needs",
		`{"parts":[{"text":"a","data":{}}]}`:  "only one of",
		`{"id":"t","status":{},"history":{}}`: `"history" must be an array`,
	} {
		if err := new(Event).Read([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", input, err, want)
		}
	}
}

func TestReadingAndWritingAllocateNothing(t *testing.T) {
	var e Event
	var out []byte
	input := []byte(sameEvents[0][V1])
	if n := alloctest.Count(20, 0, func() {
		_ = e.Read(input)
		out = e.AppendJSON(out[:0], V03)
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestApplyJoinsChunksAmongManyArtifacts(t *testing.T) {
	var task Task
	var e Event
	const artifacts = 50
	for _, text := range []string{"Hello, ", "world!"} {
		for i := range artifacts {
			chunk := fmt.Appendf(nil, `{"taskId":"t","append":true,"artifact":{"artifactId":"a%d","parts":[{"text":%q}]}}`, i, text)
			if err := e.Read(chunk); err != nil {
				t.Fatal(err)
			}
			task.Apply(&e)
		}
	}
	if len(task.Artifacts) != artifacts {
		t.Fatalf("%d artifacts", len(task.Artifacts))
	}
	for _, a := range task.Artifacts {
		if got := JoinText(a.Parts); got != "Hello, \nworld!" {
			t.Errorf("%s: %q", a.ID, got)
		}
	}
}

func TestRequestRoundTripInEveryDialect(t *testing.T) {
	message := Message{ContextID: []byte(`"c"`), TaskID: []byte(`"t"`), Role: User, Parts: []Part{NewTextPart("hi")}}
	for _, d := range []Dialect{V1, V03, Draft} {
		sent := Request{Op: Send, Message: message, HistoryLength: new(2), Immediate: d != Draft}
		if d != Draft {
			sent.Message.ID = []byte(`"m"`)
		}
		op, dialect, _ := ParseMethod([]byte(Send.Method(d)))
		var got Request
		if err := got.Read(op, dialect, sent.AppendParams(nil, d)); err != nil {
			t.Fatal(d, err)
		}
		if !reflect.DeepEqual(got.Message, sent.Message) || *got.HistoryLength != 2 || got.Immediate != sent.Immediate {
			t.Errorf("%v: got %+v", d, got)
		}

		push := PushConfig{[]byte(`"p"`), []byte(`"u"`), []byte(`"k"`), []byte(`"Bearer"`), []byte(`"s"`)}
		if err := got.Read(SetPush, d, push.AppendJSON(nil, message.TaskID, d)); err != nil {
			t.Fatal(d, err)
		}
		if !reflect.DeepEqual(got.Push, push) || string(got.TaskID) != `"t"` {
			t.Errorf("%v: got %+v", d, got)
		}
	}
}

func TestRouteRoundTrip(t *testing.T) {
	for op := range ExtendedCard + 1 {
		r := Request{Op: op, TaskID: []byte(`"a b"`), Push: PushConfig{ID: []byte(`"p"`)}}
		verb, target := r.Route(V1)
		path, _ := url.PathUnescape(target)
		got, ok := ParseRoute(verb, path)
		if !ok || got.Op != op || strings.Contains(path, "a b") != (string(got.TaskID) == `"a b"`) {
			t.Errorf("%s %s: got %+v, %v", verb, target, got, ok)
		}
	}
	if got, ok := ParseRoute("GET", "/tasks/t:cancel"); ok {
		t.Errorf("a GET cancels: %+v", got)
	}
}

func TestHTTPErrorsKeepTheirCode(t *testing.T) {
	for code := range errorMappings {
		body, _ := AppendHTTPError(nil, jsonrpc.Errorf(code, `a "b"`))
		if got := ReadHTTPError(body); got.Code != code || got.Message != `a "b"` {
			t.Errorf("%s: got %+v", body, got)
		}
	}
}

func TestTimestamp(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.FixedZone("", 3600))
	if got := string(AppendTimestamp(nil, at)); got != `"2026-01-02T02:04:05.006Z"` {
		t.Error(got)
	}
}

func TestEndpoints(t *testing.T) {
	for card, want := range map[string][]Endpoint{
		`{"name":"a","capabilities":["chat"]}`:             {{Dialect: V03, Binding: BindingJSONRPC}, {Dialect: Draft, Binding: BindingJSONRPC}},
		`{"name":"a","url":"u","protocolVersion":"0.2.6"}`: {{URL: "u", Dialect: V03, Binding: BindingJSONRPC}},
		`{"name":"a","url":"g","protocolVersion":"0.3.0","preferredTransport":"GRPC","additionalInterfaces":[{"url":"u","transport":"JSONRPC"}]}`:                                               {{URL: "g", Dialect: V03Proto, Binding: BindingGRPC}, {URL: "u", Dialect: V03, Binding: BindingJSONRPC}},
		`{"name":"a","supportedInterfaces":[{"url":"r","protocolBinding":"HTTP+JSON","protocolVersion":"1.0","tenant":"x"},{"url":"q","protocolBinding":"HTTP+JSON","protocolVersion":"0.3"}]}`: {{URL: "r", Binding: BindingHTTP, Tenant: "x"}, {URL: "q", Dialect: V03Proto, Binding: BindingHTTP}},
	} {
		c, err := ReadCard([]byte(card))
		if err != nil || !reflect.DeepEqual(c.Endpoints(), want) {
			t.Errorf("%s: got %+v, %v", card, c, err)
		}
	}
}

// Whatever is read must be written as valid JSON that reads back the same.
func FuzzEvent(f *testing.F) {
	for _, row := range sameEvents {
		for _, event := range row {
			f.Add([]byte(event))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data, err := jsonrpc.Validate(bytes.Clone(data))
		var e, again Event
		if err != nil || e.Read(data) != nil {
			return
		}
		for _, d := range []Dialect{V1, V03, Draft} {
			out := e.AppendJSON(nil, d)
			if !json.Valid(out) {
				t.Fatalf("%v: invalid: %s", d, out)
			}
			if err := again.Read(out); err != nil || again.Kind != e.Kind {
				t.Fatalf("%v: %s reads as kind %d: %v", d, out, again.Kind, err)
			}
			if second := again.AppendJSON(nil, d); d == V1 && !bytes.Equal(second, out) {
				t.Fatalf("%s became %s", out, second)
			}
		}
		var task Task
		task.Apply(&e)
		if result, ok := task.AppendToolResult(nil); ok && !json.Valid(result) {
			t.Fatalf("invalid result: %s", result)
		}
	})
}

func FuzzRequest(f *testing.F) {
	f.Add(uint8(Send), uint8(V1), []byte(`{"message":{"message_id":"m","role":1,"parts":[{"text":"x"}]},"configuration":{"historyLength":"3"}}`))
	f.Add(uint8(SetPush), uint8(V03), []byte(`{"taskId":"t","pushNotificationConfig":{"url":"u","authentication":{"schemes":["a"]}}}`))
	f.Add(uint8(List), uint8(V1), []byte(`{"status":"TASK_STATE_WORKING","pageSize":5,"statusTimestampAfter":"2026-01-02T03:04:05Z"}`))
	f.Fuzz(func(t *testing.T, op, dialect uint8, data []byte) {
		data, err := jsonrpc.Validate(bytes.Clone(data))
		var r Request
		d := Dialect(dialect) % (Draft + 1)
		if err != nil || r.Read(Op(op)%(ExtendedCard+1), d, data) != nil {
			return
		}
		for _, out := range [][]byte{r.AppendParams(nil, d), r.Push.AppendJSON(nil, r.TaskID, d)} {
			if !json.Valid(out) {
				t.Fatalf("invalid: %s", out)
			}
		}
	})
}
