package mcptest

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Sink is a [core.Sink] that records copies of messages and checkpoints.
type Sink struct {
	Messages    chan *core.Message
	Checkpoints chan *core.Message
	// Token cancels the call, if [Session.Start] made the sink.
	Token core.CancelToken
}

const sinkCapacity = 1000

// NewSink returns an empty sink with a new token.
func NewSink() *Sink {
	return &Sink{make(chan *core.Message, sinkCapacity), make(chan *core.Message, sinkCapacity), core.NewCancelToken()}
}

// Deliver implements [core.Sink].
func (s *Sink) Deliver(m *core.Message) { s.Messages <- m.Clone() }

// Checkpoint implements [core.Sink].
func (s *Sink) Checkpoint(resume *core.Message) { s.Checkpoints <- resume.Clone() }

// Expect waits for the next message, and checks it with [ExpectText].
func (s *Sink) Expect(t testing.TB, texts ...string) *core.Message {
	t.Helper()
	return ExpectText(t, Receive(t, s.Messages), texts...)
}

// ExpectText checks that m contains each of texts, and none of those that start with "!".
func ExpectText(t testing.TB, m *core.Message, texts ...string) *core.Message {
	t.Helper()
	for _, text := range texts {
		if text, negated := strings.CutPrefix(text, "!"); strings.Contains(string(m.Raw), text) == negated {
			t.Errorf("contains %s: got %t, want %t, in %.1000s", text, negated, !negated, m.Raw)
		}
	}
	return m
}

// Receive waits for the next value of a channel, and fails the test after [Timeout].
func Receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Timeout):
		t.Fatalf("received nothing within %v", Timeout)
	}
	return value
}

// Session is a connection to the server under test, and its [core.Client].
type Session struct {
	core.Conn
	// Unrelated records the messages that belong to no call.
	Unrelated *Sink
	Era       core.Era
	// ID is the Session of each call.
	ID string
	// Capabilities goes into the _meta of each modern request. The default is {}.
	Capabilities string
	// CloseCause receives the cause if the server ends the connection.
	CloseCause chan error

	mu         sync.Mutex
	checkpoint []byte
}

// Connect opens a session that is closed when the test ends.
func Connect(t testing.TB, server core.Server, caller core.Caller) *Session {
	t.Helper()
	s := &Session{Unrelated: NewSink(), CloseCause: make(chan error, 1), Era: caller.Era}
	conn, err := server.Connect(t.Context(), caller, s)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	s.Conn = conn
	return s
}

// Start starts a call, and returns its sink, which also gets an error from [core.Conn.Call].
func (s *Session) Start(method, params string) *Sink {
	request := core.NewRequest(method, []byte(params))
	if s.Era == core.Modern {
		meta := jsonrpc.AppendObject(nil, request.Meta,
			jsonrpc.NewMember(core.MetaVersion, jsonrpc.String(core.Version20260728)),
			jsonrpc.NewMember(core.MetaCapabilities, []byte(cmp.Or(s.Capabilities, "{}"))))
		request = new(core.Builder).With(request, jsonrpc.NewMember("_meta", meta))
	}
	sink := NewSink()
	if err := s.Call(core.Call{ID: core.NewCallID(), Session: s.ID, Request: request, Sink: sink, Token: sink.Token}); err != nil {
		sink.Deliver(core.NewError(err))
	}
	return sink
}

// Deliver implements [core.Client].
func (s *Session) Deliver(m *core.Message) { s.Unrelated.Deliver(m) }

// Checkpoint implements [core.Client].
func (s *Session) Checkpoint(state []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checkpoint = slices.Clone(state)
}

// LastCheckpoint returns the state that the server offered last.
func (s *Session) LastCheckpoint() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkpoint
}

// Waiting implements [core.Client].
func (*Session) Waiting() bool { return false }

// Closed implements [core.Client].
func (s *Session) Closed(cause error) { s.CloseCause <- cause }
