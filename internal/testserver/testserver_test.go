package testserver

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const modernMeta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`

func request(id int, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":{%s}}`+"\n", id, method, params)
}

func call(id int, tool, arguments string) string {
	return request(id, "tools/call", fmt.Sprintf(`"name":%q,"arguments":%s,"_meta":{"progressToken":"t%d"}`, tool, arguments, id))
}

func start(t *testing.T, options Options) (io.WriteCloser, io.ReadCloser) {
	serverIn, in := io.Pipe()
	out, serverOut := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		serverOut.CloseWithError(Serve(serverIn, serverOut, options))
	}()
	t.Cleanup(func() { in.Close(); out.Close(); <-done })
	return in, out
}

func TestReplies(t *testing.T) {
	for _, test := range []struct {
		name        string
		era         Era
		input, want string
	}{
		{"echo", Both, call(1, "echo", `{"text":"é\n","data":{"n":1.10}}`),
			`"result":{"content":[{"type":"text","text":"é\n"}],"structuredContent":{"n":1.10}}}`},
		{"count", Both, call(1, "count", `{"n":2,"tag":"a"}`),
			`{"progressToken":"t1","progress":2,"total":2,"message":"a"}}` + "\n" +
				`{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"counted 2 for a"}]}}`},
		{"large", Both, call(1, "large", `{"bytes":74000}`), `"text":"` + strings.Repeat(Pattern, 2000) + `"}`},
		{"wrong argument", Both, call(1, "count", `{"n":-1}`), `"isError":true`},
		{"unknown tool", Both, call(1, "echo_1", `{}`), `"code":-32602`},
		{"invalid JSON", Both, "{\n", `"id":null,"error":{"code":-32700`},
		{"modern call", Both, request(1, "tools/call", `"name":"echo","arguments":{"text":""},`+modernMeta), `"resultType":"complete"`},
		{"old revision", Legacy, request(1, "initialize", `"protocolVersion":"2025-03-26"`), `"protocolVersion":"2025-03-26"`},
		{"legacy has no discovery", Legacy, request(1, "server/discover", modernMeta), `"code":-32601`},
		{"legacy needs a handshake", Legacy, call(1, "echo", `{"text":""}`), `before initialize`},
		{"modern has no handshake", Modern, request(1, "initialize", ``), `"code":-32601`},
		{"modern needs metadata", Modern, call(1, "echo", `{"text":""}`), `"code":-32602`},
		{"subscription", Modern, request(7, "subscriptions/listen", modernMeta), `subscriptionId":7}`},
	} {
		t.Run(test.name, func(t *testing.T) {
			var out bytes.Buffer
			if err := Serve(strings.NewReader(test.input), &out, Options{Era: test.era}); err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(out.String(), test.want) {
				t.Errorf("got %.300s, want it to hold %.300s", &out, test.want)
			}
		})
	}
}

func TestOfficialClient(t *testing.T) {
	for era, version := range map[Era]string{Legacy: "2025-11-25", Modern: "2026-07-28", Both: "2026-07-28"} {
		t.Run(string(era), func(t *testing.T) {
			in, out := start(t, Options{Era: era, ExtraTools: 2})
			client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil)
			session, err := client.Connect(t.Context(), &mcp.IOTransport{Reader: out, Writer: in}, nil)
			if err != nil {
				t.Fatal(err)
			}
			defer session.Close()
			if got := session.InitializeResult().ProtocolVersion; got != version {
				t.Errorf("version %s, want %s", got, version)
			}
			if list, err := session.ListTools(t.Context(), nil); err != nil || len(list.Tools) != 5 {
				t.Fatalf("tools: %v, %v", list, err)
			}
			result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "echo_2", Arguments: map[string]string{"text": "hi"}})
			if err != nil || result.Content[0].(*mcp.TextContent).Text != "hi" {
				t.Fatalf("call: %v, %v", result, err)
			}
		})
	}
}

func TestCancelledCallFallsSilentWhileOthersRun(t *testing.T) {
	in, out := start(t, Options{})
	lines := bufio.NewScanner(out)
	readUntil := func(mark string) (before string) {
		for lines.Scan() && !strings.Contains(lines.Text(), mark) {
			before += lines.Text()
		}
		return before
	}
	go fmt.Fprint(in, call(1, "count", `{"n":1000000,"delay_ms":1}`))
	readUntil(`"progress":2,`)
	go fmt.Fprint(in, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`+"\n"+
		request(2, "ping", "")+call(3, "count", `{"n":20,"delay_ms":1}`))
	readUntil(`"id":2`)
	if rest := readUntil("counted 20"); strings.Contains(rest, `"t1"`) || strings.Count(rest, `"t3"`) != 20 {
		t.Errorf("after the cancellation: %s", rest)
	}
}

type writeCounter int

func (w *writeCounter) Write(p []byte) (int, error) { *w++; return len(p), nil }

func TestRepliesShareOneWrite(t *testing.T) {
	var writes writeCounter
	input := strings.Repeat(call(1, "echo", `{"text":"hi"}`), 100)
	if err := Serve(strings.NewReader(input), &writes, Options{}); err != nil || writes != 1 {
		t.Errorf("%d writes, error %v", writes, err)
	}
}
