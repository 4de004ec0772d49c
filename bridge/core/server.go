// Package core defines the one interface between the parts of agentbridge,
// [Server], and the messages that cross it. It imports no layer.
//
// A backend implements Server, a frontend calls it, and a layer does both. What
// passes between them is MCP messages as raw bytes. Three rules hold
// throughout:
//
//   - A [*Message] is valid until the method that was given it returns, and is
//     never modified. Keep it with [Message.Clone].
//   - The JSON-RPC id and progress token of a call mean nothing in between. A
//     backend routes on the [CallID], and a frontend restores its client's
//     values with an [Address].
//   - No lock is held across a call to a [Conn], a [Sink] or a [Client] that the
//     callee could need: a sink may cancel a call or send a response.
package core

import (
	"context"
	"errors"
	"sync/atomic"
)

// Server is something that acts as an MCP server.
type Server interface {
	// Connect opens a connection. The context bounds only the opening. After
	// an error, client is not used.
	Connect(ctx context.Context, caller Caller, client Client) (Conn, error)
}

// Era is one of the two families of MCP revisions.
type Era uint8

const (
	// Legacy is 2024-11-05 to 2025-11-25: a connection is one session, which
	// its first call, initialize, opens.
	Legacy Era = iota
	// Modern is 2026-07-28: each request stands alone, and one connection
	// serves all of an identity's requests.
	Modern
)

// Caller says whom a connection serves.
type Caller struct {
	// Identity is the authenticated principal. Nothing crosses identities.
	Identity string
	// Env holds the identity's own credentials as NAME=value, for a child's
	// environment. It is never stored or logged.
	Env []string
	// Era is the era of every message on the connection.
	Era Era
	// Shared lets the connection use the same server as others of this identity
	// that set it. Otherwise the server is this connection's own.
	Shared bool
	// Checkpoint is the last one that the [Client] of an earlier connection
	// was given, when this connection continues that one's session.
	Checkpoint []byte
	// Session is the one client session that the connection serves, or nil. A
	// layer that puts several sessions on a connection must clear it.
	Session Session
}

// Session is what a backend may know of a client's session. It is safe for
// concurrent use, and its methods must not wait or make a call.
type Session interface {
	// ID is the same for all the connections of a session. It is never logged.
	ID() string
	// IsDisposable reports whether the session has made at most one call, lists
	// aside, and holds no stream. Such a session is the first to lose its server.
	IsDisposable() bool
}

// Conn is a connection to a [Server]. It is safe for concurrent use.
type Conn interface {
	// Call starts a call. It may wait for a server to start, but not for the
	// response. After an error the server has not seen the request, and the sink
	// is not used. Otherwise the sink gets exactly one response, perhaps before
	// Call returns.
	Call(call Call) error
	// Send passes on a notification, or the response to an input request. A
	// response that nothing waits for is ignored.
	Send(m *Message) error
	// Close ends the connection and, soon after, its calls. It does not wait.
	Close()
}

// Call is one request on its way to a server.
type Call struct {
	ID CallID
	// Session names the client's session, and is empty if it has none. A
	// message that names no call may go to any call of the right session.
	Session string
	Request *Message
	Sink    Sink
	// Token cancels the call, which then soon ends with [ErrCancelled] unless it
	// has ended otherwise. With the zero token the call cannot be cancelled.
	Token CancelToken
}

// CallID names a call within this process.
type CallID uint64

var lastCallID atomic.Uint64

// NewCallID returns an id that no other call in this process has.
func NewCallID() CallID { return CallID(lastCallID.Add(1)) }

// Sink receives what a server sends for one call. Its methods are called one
// at a time, and must not wait for a network or make a call.
type Sink interface {
	// Deliver passes on a notification, an input request (elicitation, sampling
	// or roots, under an id from [NewInputRequestID]) or, last of all, the
	// response. The sink is not used after that, so it may be released to a pool.
	// It may take a response's large values ([Scratch.MoveWith]), so the caller
	// must not read a response that it has delivered.
	Deliver(m *Message)
	// Checkpoint offers a request that resumes this call without running it
	// again. A durable frontend sends it instead of failing a call that a restart
	// interrupted.
	Checkpoint(resume *Message)
}

// Client is the calling side of a [Conn]. It is safe for concurrent use, and
// its methods must not wait for a network or make a call.
type Client interface {
	// Deliver passes on a notification or an input request that belongs to no call.
	Deliver(m *Message)
	// Checkpoint offers opaque state to give back in [Caller].
	Checkpoint(state []byte)
	// Waiting reports whether anyone waits for what Deliver may bring. While so,
	// the server is not idle.
	Waiting() bool
	// Closed reports, at most once, that the server ended the connection. Its
	// calls end with errors, and later ones fail with [ErrClosed].
	Closed(cause error)
}

// NopClient is a [Client] that ignores everything. Embed it to implement only
// some methods.
type NopClient struct{}

// Deliver drops the message.
func (NopClient) Deliver(*Message) {}

// Checkpoint drops the state.
func (NopClient) Checkpoint([]byte) {}

// Waiting reports false.
func (NopClient) Waiting() bool { return false }

// Closed does nothing.
func (NopClient) Closed(error) {}

// Errors that [Server.Connect] and [Conn.Call] wrap.
var (
	// ErrClosed means that the connection is over; a new one may work.
	ErrClosed = errors.New("the connection to the server is closed")
	// ErrBusy means that a limit is reached, or something needed is down, and
	// that the same request may work later.
	ErrBusy = errors.New("the server is busy")
)

// Errors with which the bridge ends a call. Test for them with [Message.Cause].
var (
	// ErrClosedByClient ends the calls of a connection after [Conn.Close].
	ErrClosedByClient = errors.New("the session has ended")
	// ErrNotRun ends a call that the server is known not to have run, because its
	// session had ended. The call is safe to send again.
	ErrNotRun = errors.New("the server's session had ended, and the call was not run")
)

// Stats counts what happens inside the parts that are given it.
type Stats struct {
	Children        atomic.Int64 // child processes now running
	ChildMemory     atomic.Int64 // their resident bytes, descendants included
	ChildEvictions  atomic.Int64 // idle children evicted at the process or memory limit
	ChildRejections atomic.Int64 // connections for which there was no room
	Resumes         atomic.Int64 // streams resumed with Last-Event-ID
	Drops           atomic.Int64 // server messages that no client could be named for
}
