package core

import (
	"context"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Do makes a call on the bridge's own behalf and returns its result. An error
// response comes back as a [*jsonrpc.Error]. Notifications are dropped and input
// requests declined. When ctx ends, the call is cancelled.
func Do(ctx context.Context, conn Conn, request *Message) ([]byte, error) {
	return DoForClient(ctx, conn, nil, request)
}

// DoForClient is [Do] on a connection that serves client, which may be nil. A
// legacy server does not say which call its input requests and log messages
// belong to, so those that arrive on our own call go to client.
func DoForClient(ctx context.Context, conn Conn, client Client, request *Message) ([]byte, error) {
	response, err := RoundTrip(ctx, conn, client, request)
	if err != nil {
		return nil, err
	}
	return response.Result, nil
}

// RoundTrip is [DoForClient], but returns the whole of a successful response.
func RoundTrip(ctx context.Context, conn Conn, client Client, request *Message) (*Message, error) {
	token, sink := NewCancelToken(), responseWaiter{conn, client, make(chan *Message, 1)}
	if err := conn.Call(Call{ID: NewCallID(), Request: request, Sink: sink, Token: token}); err != nil {
		return nil, err
	}
	select {
	case response := <-sink.response:
		if response.Error == nil {
			return response, nil
		}
		if response.Cause != nil {
			return nil, jsonrpc.AsError(response.Cause) // keeps the identity of ErrCancelled
		}
		return nil, response.Err()
	case <-ctx.Done():
		token.Cancel("no longer needed")
		return nil, context.Cause(ctx)
	}
}

// DoAsync starts a call on the bridge's own behalf, and discards its outcome.
func DoAsync(conn Conn, request *Message) {
	_ = conn.Call(Call{ID: NewCallID(), Request: request, Sink: responseWaiter{conn, nil, make(chan *Message, 1)}})
}

type responseWaiter struct {
	conn     Conn
	client   Client // may be nil
	response chan *Message
}

func (w responseWaiter) Deliver(m *Message) {
	switch {
	case m.Kind == jsonrpc.Response:
		w.response <- m.Clone()
	case w.client != nil:
		w.client.Deliver(m)
	case m.Kind == jsonrpc.Request:
		Decline(w.conn, m, "the call in flight is the bridge's own, and has no client")
	}
}

func (responseWaiter) Checkpoint(*Message) {}
