// Package toolclient is the frontend for a person at a shell: it lists and calls
// the tools of any [core.Server], shows progress, and prompts for elicitations.
package toolclient

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/terminal"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Options configures a [Session].
type Options struct {
	// In has the responses to elicitations, one line for each field.
	In io.Reader
	// Out gets the tool list and results, and Status gets progress, log messages and prompts.
	Out, Status io.Writer
	// OutIsTerminal replaces the control characters of a result, as in all other output.
	OutIsTerminal bool
	// JSON writes MCP's own result objects to Out, in place of text.
	JSON bool
}

// Capabilities is what a [Session] supports, as JSON for initialize.
const Capabilities = `{"elicitation":{"form":{},"url":{}}}`

// Session is the [core.Client] of a legacy session.
type Session struct {
	core.NopClient
	options Options

	attached  chan struct{} // closed once conn and listTools are set
	conn      core.Conn
	listTools func(context.Context) ([][]byte, error)

	statusMu sync.Mutex // orders the writes to options.Status
	promptMu sync.Mutex // one elicitation at a time reads input
	input    *bufio.Reader
}

// New returns a client to connect with. Call [Session.Attach] after initialize.
func New(options Options) *Session {
	return &Session{options: options, attached: make(chan struct{}), input: bufio.NewReader(options.In)}
}

// Attach gives the session its connection, and the source of its tools' definitions.
func (s *Session) Attach(conn core.Conn, listTools func(context.Context) ([][]byte, error)) {
	s.conn, s.listTools = conn, listTools
	close(s.attached)
}

// Deliver implements [core.Client].
func (s *Session) Deliver(m *core.Message) {
	switch {
	case m.Kind == jsonrpc.Request:
		go s.respondToRequest(m.Clone())
	case m.Is(core.MethodProgress):
		progress := string(jsonrpc.Get(m.Params, "progress"))
		if total := jsonrpc.Get(m.Params, "total"); total != nil {
			progress += "/" + string(total)
		}
		s.printStatus("%s\n", strings.TrimSpace("["+progress+"] "+getText(m.Params, "message")))
	case m.Is(core.MethodLog):
		s.printStatus("%s: %s\n", getText(m.Params, "level"), formatValue(jsonrpc.Get(m.Params, "data")))
	}
}

func (s *Session) printStatus(format string, args ...any) {
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	_, _ = io.WriteString(s.options.Status, terminal.EscapeText(fmt.Sprintf(format, args...))) // the result matters more
}

func getText(object []byte, path ...string) string {
	return string(jsonrpc.Text(jsonrpc.Get(object, path...)))
}

// formatValue returns the text of a JSON string, and any other value as JSON.
func formatValue(value []byte) string {
	if jsonrpc.IsString(value) {
		return string(jsonrpc.Text(value))
	}
	return string(value)
}
