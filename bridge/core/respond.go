package core

import "github.com/agentbridge/agentbridge/jsonrpc"

// Respond ends a call with a result. It returns nil, for [Conn.Call] to return.
func Respond(call Call, result []byte) error {
	call.Sink.Deliver(NewResult(result))
	return nil
}

// Reject ends a call with an error response. It returns nil, for [Conn.Call] to return.
func Reject(call Call, err error) error {
	call.Sink.Deliver(NewError(err))
	return nil
}

// Rejectf is [Reject] with a JSON-RPC error code and a formatted message.
func Rejectf(call Call, code int, format string, args ...any) error {
	return Reject(call, jsonrpc.Errorf(code, format, args...))
}

// Decline responds to an input request with an error, so that the server does not wait.
func Decline(conn Conn, request *Message, reason string) {
	err := jsonrpc.Errorf(jsonrpc.CodeInternal, "cannot route %s: %s", request.Method, reason)
	_ = conn.Send(NewError(err).WithID(request.ID)) // if conn is closed, nothing waits
}

// EditResponse returns a sink that passes its call's response through edit, and
// all other messages unchanged.
func EditResponse(sink Sink, edit func(response *Message) *Message) Sink {
	return editingSink{sink, edit}
}

// ObserveResponse returns a sink that shows its call's response to observe before passing it on.
func ObserveResponse(sink Sink, observe func(response *Message)) Sink {
	return EditResponse(sink, func(response *Message) *Message {
		observe(response)
		return response
	})
}

type editingSink struct {
	Sink
	edit func(response *Message) *Message
}

func (s editingSink) Deliver(m *Message) {
	if m.Kind == jsonrpc.Response {
		m = s.edit(m)
	}
	s.Sink.Deliver(m)
}
