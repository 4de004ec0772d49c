package toolclient_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/toolclient"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

const schema = `{"type":"object","required":["id"],"properties":{"id":{"type":"string","description":"The\norder"},` +
	`"n":{"type":"integer","default":2},"rush":{"type":"boolean"},"tags":{"type":"array","items":{"enum":["a","b"]}}}}`

const tool = `{"name":"order","description":"Orders.\u001b[2J","annotations":{"readOnlyHint":true},"inputSchema":` + schema + `}`

func openSession(t *testing.T, options toolclient.Options) (*toolclient.Session, *mcptest.Server, *strings.Builder) {
	server := &mcptest.Server{Results: map[string]string{}}
	out := new(strings.Builder)
	options.Out, options.Status = out, io.Discard
	s := toolclient.New(options)
	conn, err := server.Connect(t.Context(), core.Caller{}, s)
	bridgetest.Must(t, err)
	s.Attach(conn, func(context.Context) ([][]byte, error) { return [][]byte{[]byte(tool)}, nil })
	return s, server, out
}

func TestPrintTools(t *testing.T) {
	s, _, out := openSession(t, toolclient.Options{})
	bridgetest.Must(t, s.PrintTools(t.Context()))
	want := `order (read-only)
  Orders.�[2J
  - id (string, required): The order
  - n (integer, default 2)
  - rush (boolean)
  - tags (array, values a | b)
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", out, want)
	}
}

func TestArgumentsAreTypedByTheSchema(t *testing.T) {
	for want, call := range map[string]toolclient.Call{
		`{"id":"007","n":9007199254740993,"rush":true,"tags":["a"]}`: {Pairs: []string{"id=007", "n=9007199254740993", "rush=true", `tags=["a"]`}},
		`{"id":"a=b \"c\""}`:    {Pairs: []string{`id=a=b "c"`}},
		`{"n":"any","id":"1"}`:  {Arguments: []byte(`{"n":"any"}`), Pairs: []string{"id=1"}},
		"missing id":            {},
		"integer":               {Pairs: []string{"id=1", "n=many"}},
		"not one of id, n":      {Pairs: []string{"di=1"}},
		"is not KEY=VALUE":      {Pairs: []string{"id"}},
		"given twice":           {Pairs: []string{"id=1", "id=2"}},
		`"odrer"; it has order`: {Tool: "odrer"},
	} {
		s, server, _ := openSession(t, toolclient.Options{})
		server.SetResult(core.MethodCallTool, `{"content":[]}`)
		if call.Tool == "" {
			call.Tool = "order"
		}
		err := s.CallTool(t.Context(), call)
		calls := server.Received(core.MethodCallTool)
		if err != nil && (len(calls) > 0 || !strings.Contains(err.Error(), want)) || err == nil && string(calls[0].Arguments) != want {
			t.Errorf("%q: error %v after %d calls, want %s", call.Pairs, err, len(calls), want)
		}
	}
}

func TestResultFormats(t *testing.T) {
	const blocks = `{"content":[{"type":"text","text":"a\u001b\n"},{"type":"image","mimeType":"image/png","data":"AA=="},` +
		`{"type":"resource","resource":{"uri":"x:1","text":"b"}},{"type":"resource_link","uri":"x:2"}]}`
	for _, c := range []struct {
		options      toolclient.Options
		result, want string
		err          error
	}{
		{result: blocks, want: "a\x1b\n[image image/png; --json has its data]\nb\nx:2\n"},
		{options: toolclient.Options{OutIsTerminal: true}, result: blocks, want: "a\ufffd\n[image image/png; --json has its data]\nb\nx:2\n"},
		{options: toolclient.Options{JSON: true}, result: blocks, want: blocks + "\n"},
		{result: `{"content":[],"structuredContent":{"n":1.10}}`, want: `{"n":1.10}` + "\n"},
		{result: `{"content":[{"type":"text","text":"no"}],"isError":true}`, want: "no\n", err: toolclient.ErrToolFailed},
	} {
		s, server, out := openSession(t, c.options)
		server.SetResult(core.MethodCallTool, c.result)
		if err := s.CallTool(t.Context(), toolclient.Call{Tool: "order", Pairs: []string{"id=1"}}); !errors.Is(err, c.err) || out.String() != c.want {
			t.Errorf("got %q, %v; want %q, %v", out, err, c.want, c.err)
		}
	}
}

func TestElicitation(t *testing.T) {
	const form, link = `{"message":"m","requestedSchema":` + schema + `}`, `{"mode":"url","message":"m","url":"https://example.com"}`
	for _, c := range []struct{ params, input, want string }{
		{form, "7\r\n\nyes\n\n", `{"action":"accept","content":{"id":"7","n":2,"rush":true}}`},
		{form, "7\nmany\n\n\n8\n3\n\n[\"b\"]", `{"action":"accept","content":{"id":"8","n":3,"tags":["b"]}}`},
		{form, "7\n/decline\n", `{"action":"decline"}`},
		{form, "7\n", `{"action":"cancel"}`},
		{link, "y\n", `{"action":"accept"}`},
		{link, "\n", `{"action":"decline"}`},
		{`{"message":"m","requestedSchema":{"type":"object","properties":{}}}`, "YES\n", `{"action":"accept","content":{}}`},
	} {
		_, server, _ := openSession(t, toolclient.Options{In: strings.NewReader(c.input)})
		server.LastConn().Client.Deliver(core.NewRequest(core.MethodElicit, []byte(c.params)))
		bridgetest.WaitUntil(t, "the server has a response", func() bool { return server.CountReceived(`"action"`) > 0 })
		if got := server.Received(`"action"`)[0].Result; string(got) != c.want {
			t.Errorf("input %q: got %s, want %s", c.input, got, c.want)
		}
	}
}
