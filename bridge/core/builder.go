package core

import (
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Builder composes messages in memory that it reuses. A message is valid until
// the builder's next use, and must not be built from the previous one. JSON
// arguments must be valid and on one line. The zero value is ready.
type Builder struct {
	message Message
	buf     []byte
}

// PlaceholderID is the JSON value that a frontend or a backend replaces with the real id.
const PlaceholderID = "0"

// envelopeSize covers what a builder adds to its arguments, most of the time.
const envelopeSize = 512

// NewRequest returns a request for a [Call]. Params may be nil.
func NewRequest(method string, params []byte) *Message { return new(Builder).Request(method, params) }

// NewNotification returns a notification. Params may be nil.
func NewNotification(method string, params []byte) *Message {
	return new(Builder).Notification(method, params)
}

// NewResult returns the successful response to a [Call].
func NewResult(result []byte) *Message { return new(Builder).Result(result) }

// NewError returns the response to a [Call] that failed; see [jsonrpc.AsError].
func NewError(err error) *Message {
	return new(Builder).scan(jsonrpc.AppendError(nil, []byte(PlaceholderID), jsonrpc.AsError(err)), Annotations{Cause: err})
}

// NewMessage returns the message in raw, which must have been validated before.
// It does not copy raw.
func NewMessage(raw []byte) *Message { return new(Builder).scan(raw, Annotations{}) }

// NewListenResult returns the response that ends a subscription gracefully.
func NewListenResult() *Message {
	return NewResult([]byte(`{"resultType":"complete","_meta":` + SubscriptionMeta + `}`))
}

// NewAcknowledgement returns the first message of a subscription, with the filter that is in effect.
func NewAcknowledgement(filter []byte) *Message {
	return NewNotification(MethodAcknowledged, jsonrpc.Object(jsonrpc.NewMember("_meta", []byte(SubscriptionMeta)), jsonrpc.NewMember("notifications", filter)))
}

// WithID returns a copy of a request or a response under another id.
func (m *Message) WithID(id []byte) *Message {
	return new(Builder).Splice(m, jsonrpc.Edit{Old: m.ID, New: id})
}

// Request is [NewRequest] in b's memory.
func (b *Builder) Request(method string, params []byte) *Message {
	return b.buildInvocation(`{"jsonrpc":"2.0","id":`+PlaceholderID+`,"method":`, method, params)
}

// Notification is [NewNotification] in b's memory.
func (b *Builder) Notification(method string, params []byte) *Message {
	return b.buildInvocation(`{"jsonrpc":"2.0","method":`, method, params)
}

func (b *Builder) buildInvocation(prefix, method string, params []byte) *Message {
	buf := jsonrpc.AppendString(append(b.reserve(len(params)), prefix...), method)
	if params != nil {
		buf = append(append(buf, `,"params":`...), params...)
	}
	return b.scan(append(buf, '}'), Annotations{})
}

// Result is [NewResult] in b's memory.
func (b *Builder) Result(result []byte) *Message {
	buf := append(b.reserve(len(result)), `{"jsonrpc":"2.0","id":`+PlaceholderID+`,"result":`...)
	return b.scan(append(append(buf, result...), '}'), Annotations{})
}

// Splice returns m with the edits applied.
func (b *Builder) Splice(m *Message, edits ...jsonrpc.Edit) *Message {
	return b.scan(jsonrpc.AppendSpliced(b.reserve(measureSpliced(m, edits)), m.Raw, edits...), m.Annotations)
}

// With returns m with members set in, or removed from, its result if it has
// one, and otherwise its params; see [jsonrpc.AppendObject].
func (b *Builder) With(m *Message, set ...jsonrpc.Member) *Message {
	buf := b.reserve(len(m.Raw))
	object := m.Params
	if m.Result != nil {
		object = m.Result
	}
	if object == nil {
		buf = append(append(buf, m.Raw[:len(m.Raw)-1]...), `,"params":`...)
		return b.scan(append(jsonrpc.AppendObject(buf, nil, set...), '}'), m.Annotations)
	}
	before, after := jsonrpc.Around(m.Raw, object)
	return b.scan(append(jsonrpc.AppendObject(append(buf, before...), object, set...), after...), m.Annotations)
}

// Reset invalidates the last message, and frees its memory if large.
func (b *Builder) Reset() {
	b.message, b.buf = Message{}, buffer.Reset(b.buf)
}

func (b *Builder) reserve(size int) []byte { return buffer.Grow(b.buf[:0], size+envelopeSize) }

func (b *Builder) scan(raw []byte, annotations Annotations) *Message {
	b.buf = raw
	// The envelope is ours or was scanned before. What remains is an ambiguous
	// key in params, which the receiver sees as its author wrote it.
	_ = b.message.Scan(raw)
	b.message.Annotations = annotations
	return &b.message
}
