// Package mcptest has the test doubles of package core: one fake server, one
// recording sink, and the goroutine leak check for TestMain.
package mcptest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
)

// Timeout is how long a test waits for what should happen at once.
const Timeout = time.Minute

// Server is a fake [core.Server]. It responds at once from a table by method,
// and holds every other call until the test, a cancellation or Close ends it.
// The zero value holds all calls.
type Server struct {
	// Results has the result of each method, as JSON. Once connected, use SetResult.
	Results map[string]string
	// Handle, if set, sees each call first, with its own copy of the request. It
	// reports whether it has taken over the call.
	Handle func(call core.Call) bool
	// ConnectError, if set, is what Connect fails with.
	ConnectError error

	mu        sync.Mutex
	conns     []*Conn
	received  []*core.Message
	held      []heldCall
	cancelled int
	changed   chan struct{} // closed when held changes; nil if nothing waits
}

type heldCall struct {
	core.Call
	conn  *Conn
	taken bool // by the test, which ends it
}

// Conn is one connection to a [Server].
type Conn struct {
	Caller core.Caller
	Client core.Client

	server *Server
	closed bool // server.mu guards it
}

// Connect implements [core.Server].
func (s *Server) Connect(_ context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ConnectError != nil {
		return nil, s.ConnectError
	}
	conn := &Conn{Caller: caller, Client: client, server: s}
	s.conns = append(s.conns, conn)
	return conn, nil
}

// Call implements [core.Conn].
func (c *Conn) Call(call core.Call) error {
	s := c.server
	if c.IsClosed() {
		return core.ErrClosed
	}
	call.Request = call.Request.Clone()
	s.mu.Lock()
	s.received = append(s.received, call.Request)
	result, known := s.Results[string(call.Request.Method)]
	s.mu.Unlock()
	switch {
	case s.Handle != nil && s.Handle(call):
		return nil
	case known:
		return core.Respond(call, []byte(result))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, heldCall{Call: call, conn: c})
	if !call.Token.OnCancel(s, call.ID) {
		go s.CancelCall(call.ID, "")
	}
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
	return nil
}

// Send implements [core.Conn].
func (c *Conn) Send(m *core.Message) error {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.server.received = append(c.server.received, m.Clone())
	return nil
}

// Close implements [core.Conn].
func (c *Conn) Close() {
	c.server.mu.Lock()
	c.closed = true
	c.server.mu.Unlock()
	c.server.endCalls(core.ErrClosed, func(call heldCall) bool { return call.conn == c })
}

// Fail closes the connection from the server's side, as a crash does.
func (c *Conn) Fail(cause error) {
	c.Client.Closed(cause)
	c.Close()
}

// IsClosed reports whether the connection has been closed.
func (c *Conn) IsClosed() bool {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	return c.closed
}

// CancelCall implements [core.CancelHandler].
func (s *Server) CancelCall(id core.CallID, _ string) {
	s.endCalls(core.ErrCancelled, func(call heldCall) bool {
		if call.ID == id {
			s.cancelled++
		}
		return call.ID == id
	})
}

// endCalls calls match with s.mu held.
func (s *Server) endCalls(err error, match func(heldCall) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = slices.DeleteFunc(s.held, func(call heldCall) bool {
		matches := match(call)
		if matches {
			go call.Sink.Deliver(core.NewError(err))
		}
		return matches
	})
}

// TakeCall waits for the oldest held call of a method that the test has not yet
// taken. Its sink ignores what follows a cancellation or Close, which still end it.
func (s *Server) TakeCall(t testing.TB, method string) core.Call {
	t.Helper()
	for timeout := time.After(Timeout); ; {
		s.mu.Lock()
		i := slices.IndexFunc(s.held, func(call heldCall) bool { return !call.taken && call.Request.Is(method) })
		if i >= 0 {
			defer s.mu.Unlock()
			s.held[i].taken = true
			call := s.held[i].Call
			call.Sink = heldSink{call.Sink, s, call.ID}
			return call
		}
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-timeout:
			t.Fatalf("no %s is in flight", method)
		}
	}
}

type heldSink struct {
	core.Sink
	server *Server
	id     core.CallID
}

func (h heldSink) Deliver(m *core.Message) {
	s := h.server
	s.mu.Lock()
	i := slices.IndexFunc(s.held, func(call heldCall) bool { return call.ID == h.id })
	if i >= 0 && (m.Result != nil || m.Error != nil) {
		s.held = slices.Delete(s.held, i, i+1)
	}
	s.mu.Unlock()
	if i >= 0 {
		h.Sink.Deliver(m)
	}
}

// SetResult changes an entry of Results.
func (s *Server) SetResult(method, result string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Results[method] = result
}

// Conns returns the connections so far, oldest first.
func (s *Server) Conns() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.conns)
}

// LastConn returns the newest connection, and panics if there is none.
func (s *Server) LastConn() *Conn {
	conns := s.Conns()
	return conns[len(conns)-1]
}

// Received returns the messages received so far that contain text, oldest first.
func (s *Server) Received(text string) []*core.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.received), func(m *core.Message) bool { return !strings.Contains(string(m.Raw), text) })
}

// FormatReceived returns the messages received so far, a line each, for a failure message.
func (s *Server) FormatReceived() string {
	var text strings.Builder
	for _, m := range s.Received("") {
		fmt.Fprintf(&text, "\n%s", m.Raw)
	}
	return text.String()
}

// CountReceived returns how many of the messages received so far contain text.
func (s *Server) CountReceived(text string) int { return len(s.Received(text)) }

// CountCancelled returns how many held calls have been cancelled.
func (s *Server) CountCancelled() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cancelled
}
