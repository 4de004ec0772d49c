package a2a

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

var blocks = []string{
	`{"type":"text","text":"a\n\u00e9"}`,
	`{"type":"text","text":""}`,
	`{"annotations":{"priority":1.10},"text":"a","type":"text","_meta":{"n":9007199254740993}}`,
	`{"type":"image","data":"AA==","mimeType":"image/png"}`,
	`{"type":"audio","data":"AA==","mimeType":"application/ogg"}`,
	`{"type":"resource_link","uri":"file:///a","name":"a","mimeType":"text/plain"}`,
	`{"type":"resource_link","uri":"file:///a","name":"","size":3}`,
	`{"type":"resource","resource":{"uri":"x://y/z.png","mimeType":"image/png","blob":"AA=="}}`,
	`{"type":"resource","resource":{"uri":"x://y","text":"t","_meta":{}}}`,
	`{"type":"hologram","depth":[]}`,
}

// reencodeTask returns the task as a client in dialect d sees it.
func reencodeTask(t *testing.T, task Task, d Dialect) *Task {
	t.Helper()
	var e Event
	if err := e.Read(task.AppendJSON(nil, d)); err != nil {
		t.Fatal(err)
	}
	return &e.Task
}

func roundTrip(t *testing.T, result string, d Dialect) string {
	t.Helper()
	parts, metadata, isError := SplitResult(nil, []byte(result))
	task := Task{ID: []byte(`"t"`), Status: Status{State: Completed}, Artifacts: []Artifact{{Parts: parts}}, Metadata: metadata}
	if isError {
		task.Status.State = Failed
	}
	got, ok := reencodeTask(t, task, d).AppendToolResult(nil)
	if !ok {
		t.Fatalf("no result for %s", result)
	}
	return string(got)
}

func TestResultRoundTrip(t *testing.T) {
	results := []string{
		`{"content":[]}`,
		`{"content":[],"structuredContent":null}`,
		`{"content":[],"structuredContent":{"items":[],"n":9007199254740993},"isError":false}`,
		`{"content":[{"type":"text","text":"no"}],"structuredContent":[1],"isError":true,"_meta":{"a":1},"new":null}`,
	}
	for _, b := range blocks {
		results = append(results, `{"content":[`+b+`]}`)
	}
	for _, want := range results {
		for _, d := range []Dialect{V1, V03, Draft} {
			if got := roundTrip(t, want, d); got != want {
				t.Errorf("%v:\n got %s\nwant %s", d, got, want)
			}
		}
	}
}

func TestAppendBlockForForeignParts(t *testing.T) {
	for part, want := range map[string]string{
		`{"data":{"a":[]}}`:                           `{"type":"text","text":"{\"a\":[]}"}`,
		`{"text":"a","metadata":{"lang":"en"}}`:       `{"type":"text","text":"a","_meta":{"agentbridge/mcp":{"metadata":{"lang":"en"}}}}`,
		`{"url":"https://example.com/a/b.pdf?x"}`:     `{"type":"resource_link","uri":"https://example.com/a/b.pdf?x","name":"b.pdf"}`,
		`{"raw":"AA==","mediaType":"audio/wav"}`:      `{"type":"audio","data":"AA==","mimeType":"audio/wav"}`,
		`{"raw":"AA==","filename":"my report#1.pdf"}`: `{"type":"resource","resource":{"uri":"attachment:///my%20report%231.pdf","blob":"AA=="}}`,
	} {
		var e Event
		if err := e.Read([]byte(`{"parts":[` + part + `]}`)); err != nil {
			t.Fatal(err)
		}
		if got := e.Message.Parts[0].AppendBlock(nil); string(got) != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestProgressElicitationAndErrorRoundTrip(t *testing.T) {
	const form, link = `{"message":"Who?","requestedSchema":{"type":"object"}}`, `{"mode":"url","message":"Sign in","url":"https://example.com"}`
	for params, state := range map[string]State{form: InputRequired, link: AuthRequired} {
		got := reencodeTask(t, Task{ID: []byte(`"t"`), Status: NewElicitationStatus([]byte(params))}, V03).Status
		if got.State != state || string(got.Message.Elicitation()) != params {
			t.Errorf("%s: got %v, %s", params, got.State, got.Message.Elicitation())
		}
	}
	progress := NewProgressMessage([]byte(`{"progressToken":1,"progress":1.50,"total":4}`))
	if text, params := JoinText(progress.Parts), string(progress.ProgressParams()); text != "1.50 of 4" || params != `{"progress":1.50,"total":4}` {
		t.Errorf("got %q, %s", text, params)
	}
	if response := NewElicitationResponse([]byte(`{"action":"decline"}`)); string(response.ElicitationResult()) != `{"action":"decline"}` {
		t.Errorf("got %s", response.ElicitationResult())
	}
	task := Task{Metadata: NewErrorMetadata([]byte(`{"code":-5,"message":"m","data":[]}`))}
	if e := task.ToolError(); e.Code != -5 || e.Message != "m" || string(e.Data) != "[]" {
		t.Errorf("got %+v", e)
	}
}

func FuzzBlock(f *testing.F) {
	for _, b := range blocks {
		f.Add([]byte(b))
	}
	decode := func(t *testing.T, data string) (value any) {
		d := json.NewDecoder(bytes.NewReader([]byte(data)))
		d.UseNumber()
		if err := d.Decode(&value); err != nil {
			t.Fatalf("%s: %v", data, err)
		}
		return value
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data, err := jsonrpc.Validate(bytes.Clone(data))
		if err != nil {
			return
		}
		want := `{"content":[` + string(data) + `]}`
		for _, d := range []Dialect{V1, V03} {
			if got := roundTrip(t, want, d); !reflect.DeepEqual(decode(t, got), decode(t, want)) {
				t.Fatalf("%v:\n got %s\nwant %s", d, got, want)
			}
		}
	})
}
