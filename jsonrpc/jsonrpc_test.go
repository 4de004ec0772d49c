package jsonrpc_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var samples = map[string]jsonrpc.Kind{
	`{"jsonrpc":"2.0","id":1,"method":"a\/b","params":{"s":"\\\"}","a":[{},[]]}}`:                         jsonrpc.Request,
	"{ \"method\" : \"n\" ,\r\n\t\"jsonrpc\" : \"2.0\" }\n":                                               jsonrpc.Notification,
	`{"result":"` + strings.Repeat(`abcdefghijklmnopqrstuvwxyz\\\"`, 3) + `\\","jsonrpc":"2.0","id":"x"}`: jsonrpc.Response,
	`{"jsonrpc":"2.0","id":null,"result":null,"error":{"code":1,"message":""}}`:                           jsonrpc.Response,
	`{"jsonrpc":"2.0","id":null,"method":"m"}`:                                                            0,
	`{"jsonrpc":"2.0","id":1,"method":"a","Method":"b"}`:                                                  0,
	`{"jsonrpc":"2.0","id":1,"method":"a","paramſ":{}}`:                                                   0,
	`{"jsonrpc":"2.0","id":1,"\u0069d":2,"method":"a"}`:                                                   0,
	`{"jsonrpc":"2.0","id":1,"method":"a","result":{}}`:                                                   0,
	`{"jsonrpc":"2.0","id":1}`:                                                                            0,
	`{"jsonrpc":"2.0","id":01,"method":"a"}`:                                                              0,
	"{\"jsonrpc\":\"2.0\",\"method\":\"a\nb\"}":                                                           0,
}

func TestParse(t *testing.T) {
	for text, want := range samples {
		var m jsonrpc.Message
		if err := m.Parse([]byte(text)); m.Kind != want || (err == nil) != (want != 0) {
			t.Errorf("%s: kind %d, %v", text, m.Kind, err)
		}
	}
}

// Whatever we accept, encoding/json accepts, and reads the same members from.
func FuzzParse(f *testing.F) {
	for text := range samples {
		f.Add([]byte(text))
	}
	f.Add([]byte(everyToken))
	f.Fuzz(func(t *testing.T, input []byte) {
		data := checkValidation(t, input)
		if data == nil {
			return
		}
		checkScanning(t, data)
		var m jsonrpc.Message
		if m.Scan(data) != nil {
			return
		}
		var want struct {
			Method     string
			ID, Params json.RawMessage
		}
		if err := json.Unmarshal(data, &want); err != nil || want.Method != string([]rune(string(m.Method))) || !bytes.Equal(want.ID, m.ID) || !bytes.Equal(want.Params, m.Params) {
			t.Fatalf("we read %q %s %s; encoding/json reads %q, %v", m.Method, m.ID, m.Params, want, err)
		}
		var outline jsonrpc.Message
		if err := outline.Parse(jsonrpc.Outline(data)); len(data) < 4096 && (err != nil || !bytes.Equal(outline.ID, m.ID)) {
			t.Fatalf("the outline has the id %s, %v", outline.ID, err)
		}
	})
}

func checkScanning(t *testing.T, data []byte) {
	var elements []json.RawMessage
	if json.Unmarshal(data, &elements) == nil && !slices.EqualFunc(elements, slices.Collect(jsonrpc.Elements(data)), func(a json.RawMessage, b []byte) bool { return bytes.Equal(a, b) }) {
		t.Fatalf("elements differ from %q", elements)
	}
	var want map[string]json.RawMessage
	if json.Unmarshal(data, &want) != nil {
		return
	}
	got := map[string]json.RawMessage{}
	for key, value := range jsonrpc.Members(jsonrpc.AppendObject(nil, data)) {
		got[string([]rune(string(jsonrpc.Text(key))))] = value
	}
	if !maps.EqualFunc(got, want, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
		t.Fatalf("members %q, want %q", got, want)
	}
}

func TestAppendObject(t *testing.T) {
	got := jsonrpc.AppendObject(nil, []byte(`{"a":1.10, "\u0062":2, "c":[]}`),
		jsonrpc.Member{Key: "b"}, jsonrpc.Member{Key: "a", Value: []byte("3")}, jsonrpc.Member{Key: `"`, Value: []byte("4")})
	if want := `{"c":[],"a":3,"\"":4}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLineReader(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	input := "one\n\n" + long + "\n" + `{"result":{"a":"]}\"` + long + long + `"},"id":7}` + "\nlast"
	r := jsonrpc.NewLineReader(iotest.HalfReader(strings.NewReader(input)), len(long))
	for _, want := range []struct {
		line string
		err  error
	}{{"one", nil}, {"", nil}, {long, nil}, {`{"result":{},"id":7}`, jsonrpc.ErrTooLarge}, {"last", nil}, {"", io.EOF}} {
		if line, err := r.Next(); string(line) != want.line || !errors.Is(err, want.err) {
			t.Fatalf("got %.40q, %v; want %.40q, %v", line, err, want.line, want.err)
		}
	}
}

func TestLineWriterRejectsWhenItsReaderStalls(t *testing.T) {
	r, pipe := io.Pipe()
	w, accepted := jsonrpc.NewLineWriter(pipe, 100), 0
	for w.Write([]byte("123456789")) == nil {
		accepted++
	}
	go func() {
		<-w.Close()
		pipe.Close()
	}()
	if got, _ := io.ReadAll(r); accepted > 22 || string(got) != strings.Repeat("123456789\n", accepted) {
		t.Errorf("accepted %d lines, and wrote %q", accepted, got)
	}
}

func TestLineReaderReportsOverflowBeforeTheLineEnds(t *testing.T) {
	input := strings.NewReader(`{"jsonrpc":"2.0","id":7,"result":{"a":["` + strings.Repeat("x", 1<<20))
	r := jsonrpc.NewLineReader(input, 100_000)
	var m jsonrpc.Message
	r.OnOverflow = func(outline []byte) {
		if err := m.Parse(outline); err != nil || input.Len() == 0 {
			t.Errorf("outline %s with %d bytes unread: %v", outline, input.Len(), err)
		}
	}
	if _, err := r.Next(); !errors.Is(err, jsonrpc.ErrTooLarge) || string(m.ID) != "7" {
		t.Errorf("id %s, %v", m.ID, err)
	}
}

func TestLineWriterChargesUnreadLines(t *testing.T) {
	const size = 1 << 20
	r, pipe := io.Pipe()
	b, w := budget.New(size), jsonrpc.NewLineWriter(pipe, 100*size)
	w.SetBudget(b)
	for range 3 {
		if err := w.Write(make([]byte, size)); err != nil {
			t.Fatal(err)
		}
	}
	if b.Used() < 3*size {
		t.Errorf("%d bytes are counted, want %d", b.Used(), 3*size)
	}
	accepted := 0
	for w.Write(make([]byte, 1<<10)) == nil {
		accepted++
	}
	if accepted == 0 || accepted > 3<<10 {
		t.Errorf("%d small lines were accepted over the budget", accepted)
	}
	r.Close()
	<-w.Close()
	if b.Used() != 0 {
		t.Errorf("%d bytes are counted after the reader has gone", b.Used())
	}
}

func TestFindObjects(t *testing.T) {
	for text, want := range map[string][]string{
		`working...{"a":{"b":"}"}}done`:        {`{"a":{"b":"}"}}`},
		`{"a":1}{ "b":2}`:                      {`{"a":1}`, `{ "b":2}`},
		`step {1/3} "quote {"open {"a":[1,2]}`: {`{"a":[1,2]}`},
		strings.Repeat(`{"a":`, 1<<20):         nil,
	} {
		var got []string
		for start, end := range jsonrpc.FindObjects([]byte(text)) {
			got = append(got, text[start:end])
		}
		if !slices.Equal(got, want) {
			t.Errorf("%.50s: got %q, want %q", text, got, want)
		}
	}
}

func FuzzFindObjects(f *testing.F) {
	f.Add("working... ", "done }", `{"\"`)
	f.Fuzz(func(t *testing.T, prefix, suffix, value string) {
		object := string(jsonrpc.Object(jsonrpc.Member{Key: "k", Value: jsonrpc.String(value)}))
		text, found := prefix+object+suffix, false
		for start, end := range jsonrpc.FindObjects([]byte(text)) {
			found = found || text[start:end] == object
		}
		if !found && !strings.Contains(prefix, "{") {
			t.Errorf("%s was not found in %q", object, text)
		}
	})
}

func TestUTF8Sanitizer(t *testing.T) {
	var log bytes.Buffer
	s := jsonrpc.UTF8Sanitizer{Logger: slog.New(slog.NewTextHandler(&log, nil))}
	valid := []byte(`"café 😀"`)
	if n := alloctest.Count(10, 0, func() { s.Sanitize(valid) }); n != 0 || log.Len() != 0 {
		t.Errorf("valid text: %v allocations, log %q", n, &log)
	}
	for range 2 {
		if got, want := string(s.Sanitize([]byte("\"caf\xe9\""))), "\"caf\uFFFD\""; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if n := strings.Count(log.String(), "level=WARN"); n != 1 {
		t.Errorf("%d warnings, want 1", n)
	}
}

func Example() {
	var m jsonrpc.Message
	if err := m.Parse([]byte(`{"jsonrpc":"2.0","id":"abc","method":"sum","params":[1.10,9007199254740993]}`)); err != nil {
		panic(err)
	}
	fmt.Printf("%s\n", jsonrpc.AppendSpliced(nil, m.Raw, jsonrpc.Edit{Old: m.ID, New: []byte("7")}))
	// Output: {"jsonrpc":"2.0","id":7,"method":"sum","params":[1.10,9007199254740993]}
}
