package http2stdio_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/http2stdio"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

const (
	initialize  = `{"jsonrpc":"2.0","id":"init","method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"test","version":"1"}}}`
	initialized = `{"jsonrpc":"2.0","method":"notifications/initialized"}`
	modernMeta  = `"_meta":{"` + core.MetaVersion + `":"2026-07-28","` + core.MetaCapabilities + `":{}}`
)

var discardLogger = slog.New(slog.DiscardHandler)

func formatRequest(id int, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":{%s}}`, id, method, params)
}

func formatCancellation(id int) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, id)
}

// fixture is the host at the other end of ServeStdio's pipes, and the server
// behind it. The host reads only when the test expects a line.
type fixture struct {
	t      testing.TB
	server *mcptest.Server
	in     *io.PipeWriter
	out    *io.PipeReader
	lines  chan string // closed at the end of the output
	result chan error  // of ServeStdio
	stop   context.CancelFunc
}

func startFixture(t testing.TB, options http2stdio.StdioOptions) *fixture {
	stdin, in := io.Pipe()
	out, stdout := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	f := &fixture{t: t, server: new(mcptest.Server), in: in, out: out, lines: make(chan string), result: make(chan error, 1), stop: stop}
	options.Logger = discardLogger
	go func() {
		f.result <- http2stdio.ServeStdio(ctx, f.server, stdin, stdout, options)
		stdout.Close()
	}()
	go func() {
		defer close(f.lines)
		for r := bufio.NewReader(out); ; {
			line, err := r.ReadString('\n')
			if err != nil {
				return
			}
			select {
			case f.lines <- strings.TrimSuffix(line, "\n"):
			case <-t.Context().Done():
			}
		}
	}()
	t.Cleanup(func() { in.Close() })
	return f
}

// runWithFixture runs test under synctest.
func runWithFixture(t *testing.T, options http2stdio.StdioOptions, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, startFixture(t, options)) })
}

func (f *fixture) sendLines(lines ...string) {
	f.t.Helper()
	if _, err := io.WriteString(f.in, strings.Join(lines, "\n")+"\n"); err != nil {
		f.t.Fatal(err)
	}
}

// expectLine checks the next line with [mcptest.ExpectText].
func (f *fixture) expectLine(texts ...string) {
	f.t.Helper()
	m := new(core.Message)
	m.Raw = []byte(mcptest.Receive(f.t, f.lines))
	mcptest.ExpectText(f.t, m, texts...)
}

// expectReceived checks how many messages with a text the server has, once all is idle.
func (f *fixture) expectReceived(text string, want int) {
	f.t.Helper()
	synctest.Wait()
	if got := f.server.CountReceived(text); got != want {
		f.t.Errorf("the server received %s %d times, want %d", text, got, want)
	}
}

func (f *fixture) expectCancelled(want int) {
	f.t.Helper()
	synctest.Wait()
	if got := f.server.CountCancelled(); got != want {
		f.t.Errorf("%d calls were cancelled, want %d", got, want)
	}
}

// expectCleanExit closes the input, and expects no error and no more output.
func (f *fixture) expectCleanExit() {
	f.t.Helper()
	f.in.Close()
	if line := mcptest.Receive(f.t, f.lines); line != "" {
		f.t.Fatalf("unexpected line %.500s", line)
	}
	if err := mcptest.Receive(f.t, f.result); err != nil {
		f.t.Fatal(err)
	}
}

// serverCall is a call that has reached the server.
type serverCall struct{ core.Call }

func (f *fixture) takeCall(method string) serverCall {
	f.t.Helper()
	return serverCall{f.server.TakeCall(f.t, method)}
}

func (c serverCall) sendResult(result string) { c.Sink.Deliver(core.NewResult([]byte(result))) }

func (c serverCall) sendProgress(message string) {
	c.Sink.Deliver(core.NewNotification(core.MethodProgress, fmt.Appendf(nil, `{"progressToken":0,"message":%q}`, message)))
}

func (c serverCall) requestInput() {
	c.Sink.Deliver(core.NewRequest(core.MethodElicit, core.EmptyObject).WithID([]byte(`"q"`)))
}
