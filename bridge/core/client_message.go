package core

import (
	"bytes"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// ParseFromClient is [Message.Parse] for a frontend. Servers on the official SDKs
// drop a message whose envelope breaks MCP's schema, and never respond to it. So this
// rejects params or a _meta that is not an object, and leaves out the nulls that
// some libraries write for absent members.
func (m *Message) ParseFromClient(data []byte) error {
	if err := m.Parse(data); err != nil {
		return err
	}
	switch null := m.findNullMember(); {
	case null != nil:
		return m.ParseFromClient(removeMember(m.Raw, null))
	case m.Params != nil && !jsonrpc.IsObject(m.Params):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `"params" must be an object`)
	case m.Meta != nil && !jsonrpc.IsObject(m.Meta):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `"_meta" must be an object`)
	}
	return nil
}

// findNullMember returns the path of a member of the envelope that is null, or nil.
func (m *Message) findNullMember() []string {
	switch {
	case jsonrpc.IsNull(m.Params):
		return []string{"params"}
	case jsonrpc.IsNull(m.Meta):
		return []string{"params", "_meta"}
	case m.ProgressToken == nil && jsonrpc.IsNull(jsonrpc.Get(m.Meta, "progressToken")):
		return []string{"params", "_meta", "progressToken"}
	}
	return m.findNullOutcome()
}

// WithoutNullOutcome returns a response without the null "error" beside its
// result, or the null "result" beside its error. Strict clients drop a response
// that has both members. A well-formed one is returned as it is.
func (m *Message) WithoutNullOutcome() *Message {
	if null := m.findNullOutcome(); null != nil {
		return new(Builder).scan(removeMember(m.Raw, null), m.Annotations)
	}
	return m
}

func (m *Message) findNullOutcome() []string {
	outcome, unused := m.Result, "error"
	if outcome == nil {
		outcome, unused = m.Error, "result"
	}
	if outcome == nil {
		return nil
	}
	// Searching only the envelope saves a second scan of the payload.
	before, after := jsonrpc.Around(m.Raw, outcome)
	if null := []byte("null"); (bytes.Contains(before, null) || bytes.Contains(after, null)) && jsonrpc.Get(m.Raw, unused) != nil {
		return []string{unused}
	}
	return nil
}

// removeMember returns a copy of object that lacks the member at a path.
func removeMember(object []byte, path []string) []byte {
	var rest []byte
	if len(path) > 1 {
		rest = removeMember(jsonrpc.Get(object, path[0]), path[1:])
	}
	return jsonrpc.AppendObject(nil, object, jsonrpc.NewMember(path[0], rest))
}
