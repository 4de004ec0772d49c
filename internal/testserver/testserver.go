// Package testserver is a stdio MCP server to put behind a proxy under test.
// It is fast enough never to be the limit, and its replies can be predicted
// from the call, so that a client can tell what the proxy lost or mixed up.
package testserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Era says which revisions of MCP the server speaks.
type Era string

// The eras. The zero value means [Both].
const (
	Both   Era = "both"   // each request is served in its own era
	Legacy Era = "legacy" // 2024-11-05 to 2025-11-25; initialize must come first
	Modern Era = "modern" // 2026-07-28
)

// MarshalText returns the era's name.
func (e Era) MarshalText() ([]byte, error) { return []byte(e), nil }

// UnmarshalText accepts an era's name.
func (e *Era) UnmarshalText(text []byte) error {
	if era := Era(text); era == Both || era == Legacy || era == Modern {
		*e = era
		return nil
	}
	return fmt.Errorf("%q is not legacy, modern or both", text)
}

// Options configures [Serve].
type Options struct {
	Era Era
	// ExtraTools is how many copies of echo to list, as echo_1, echo_2 and so on.
	ExtraTools int
}

const (
	// maxMessage is above any limit that a proxy under test is likely to have.
	maxMessage = 1 << 30

	serverInfo   = `{"name":"bridge-testserver","version":"1.0.0"}`
	capabilities = `"capabilities":{"tools":{}}`
	cacheable    = `"ttlMs":3600000,"cacheScope":"public"`
)

type server struct {
	Options
	initialized     bool
	runCounts       *simplelru.LRU[string, int] // by run_key, as JSON
	request         core.Message
	backgroundCalls sync.WaitGroup

	mu                sync.Mutex
	out               *bufio.Writer                 // keeps its first error for Flush
	cancelByRequestID map[string]context.CancelFunc // by request id
	scratch           []byte
}

// Serve responds to the messages of in until it ends, and then drops the calls that
// are still waiting. Replies collect in one write while more input is at hand.
func Serve(in io.Reader, out io.Writer, options Options) error {
	const pipeSize = 64 << 10
	s := &server{Options: options, out: bufio.NewWriterSize(out, pipeSize), cancelByRequestID: map[string]context.CancelFunc{}}
	const maxRunKeys = 100_000
	s.runCounts, _ = simplelru.NewLRU[string, int](maxRunKeys, nil) // the size is valid
	ctx, cancel := context.WithCancel(context.Background())
	defer s.backgroundCalls.Wait()
	defer cancel()

	lines := jsonrpc.NewLineReader(flushingReader{in, s}, maxMessage)
	for {
		line, err := lines.Next()
		if errors.Is(err, io.EOF) {
			return s.flush()
		} else if err != nil {
			return err
		}
		if len(line) > 0 {
			s.handleLine(ctx, line)
		}
	}
}

// flushingReader sends the pending replies before each read, which may block.
type flushingReader struct {
	in     io.Reader
	server *server
}

func (f flushingReader) Read(p []byte) (int, error) {
	if err := f.server.flush(); err != nil {
		return 0, err
	}
	return f.in.Read(p)
}

func (s *server) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.Flush()
}

func (s *server) handleLine(ctx context.Context, line []byte) {
	m := &s.request
	err := m.Parse(line)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil:
	case m.Kind == jsonrpc.Request:
		err = s.respond(ctx, m)
	case m.Is(core.MethodCancelled):
		if cancel := s.cancelByRequestID[string(m.RequestID)]; cancel != nil {
			cancel()
		}
	}
	if err != nil {
		s.write(jsonrpc.AppendError(nil, m.ID, jsonrpc.AsError(err)))
		s.writeString("\n")
	}
}

func (s *server) respond(ctx context.Context, m *core.Message) error {
	to := recipient{id: m.ID, token: m.ProgressToken}
	to.modern = s.Era == Modern || s.Era != Legacy && m.Version != nil
	if to.modern {
		if m.Is(core.MethodInitialize) {
			return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "this server speaks MCP %s, which has no initialize", core.Version20260728)
		}
		if err := core.CheckModern(m); err != nil {
			return err
		}
	}
	switch {
	case m.Is(core.MethodInitialize):
		s.initialize(to, m)
	case m.Is(core.MethodPing) && !to.modern:
		s.writeResult(to, "")
	case s.Era == Legacy && !s.initialized:
		return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "%s is not available before initialize", m.Method)
	case m.Is(core.MethodCallTool):
		return s.callTool(ctx, to, m)
	case m.Is(core.MethodListTools):
		s.listTools(to)
	case m.Is(core.MethodDiscover) && to.modern:
		s.writeResult(to, `"supportedVersions":["`+core.Version20260728+`"],`+capabilities+`,`+cacheable+
			`,"_meta":{"`+core.MetaServerInfo+`":`+serverInfo+`}`)
	case m.Is(core.MethodListen) && to.modern:
		// Nothing here ever changes, so the subscription stays silent.
		fmt.Fprintf(s.out, `{"jsonrpc":"2.0","method":%q,"params":{"_meta":{%q:%s},"notifications":{}}}`+"\n",
			core.MethodAcknowledged, core.MetaSubscriptionID, m.ID)
	default:
		return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "method not found: %s", m.Method)
	}
	return nil
}

func (s *server) initialize(to recipient, m *core.Message) {
	version := string(jsonrpc.Text(jsonrpc.Get(m.Params, "protocolVersion")))
	if !core.IsLegacyVersion(version) {
		version = core.Version20251125
	}
	s.initialized = true
	s.writeResult(to, `"protocolVersion":"`+version+`",`+capabilities+`,"serverInfo":`+serverInfo)
}

// recipient is how the messages for one request are addressed.
type recipient struct {
	id, token []byte
	modern    bool
}

// The methods below write parts of a message, and need s.mu.

func (s *server) write(p []byte)          { _, _ = s.out.Write(p) }
func (s *server) writeString(text string) { _, _ = s.out.WriteString(text) }

func (s *server) writeResult(to recipient, members string) {
	s.beginResult(to)
	s.writeString(members)
	s.endResult()
}

func (s *server) beginResult(to recipient) {
	s.writeString(`{"jsonrpc":"2.0","id":`)
	s.write(to.id)
	s.writeString(`,"result":{`)
	if to.modern {
		s.writeString(`"resultType":"complete",`)
	}
}

func (s *server) endResult() { s.writeString("}}\n") }
