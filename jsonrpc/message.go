// Package jsonrpc scans, splices and frames JSON-RPC 2.0 messages without
// decoding them, so payloads pass byte for byte and nothing is allocated.
//
// Values are raw JSON held as sub-slices of the message they came from, and
// live as long as its bytes do. An absent value is nil. Only [Validate] and
// [Message.Parse] take untrusted input; the rest expect valid JSON.
package jsonrpc

import (
	"iter"
	"math"
)

// Kind distinguishes requests, notifications and responses.
type Kind uint8

// The kinds of message.
const (
	Request Kind = iota + 1
	Notification
	Response
)

// Message is the bytes of one message and its members, as sub-slices of them.
type Message struct {
	Raw    []byte // one line: no CR or LF
	Kind   Kind
	Method []byte // unquoted
	ID     []byte
	Params []byte
	Result []byte
	Error  []byte

	long longValues
}

// Is reports whether m names the given method.
func (m *Message) Is(method string) bool { return string(m.Method) == method }

// Members is [Members], and passes over the long values of m's params or result at once.
func (m *Message) Members(object []byte) iter.Seq2[[]byte, []byte] { return m.long.members(object) }

// Get is [Get] on [Message.Members].
func (m *Message) Get(value []byte, path ...string) []byte { return m.long.get(value, path) }

// Pick is [Pick] on [Message.Members].
func (m *Message) Pick(object []byte, fields ...Field) error { return m.long.pick(object, fields) }

// Parse validates data, as [Validate] does, and fills m in the same pass. The error is an
// [*Error]. Unless its code is [CodeParse], m.Raw is then set, and m.ID is the id
// for the error response, if one could be read.
func (m *Message) Parse(data []byte) error { return m.scan(trim(data), maxDepth) }

// Scan is [Message.Parse] for data that was built from validated parts, and so may be nested deeper.
func (m *Message) Scan(data []byte) error { return m.scan(data, math.MaxInt) }

func (m *Message) scan(data []byte, maxDepth int) error {
	*m = Message{}
	var version, method []byte
	envelope := picker{fields: []Field{
		{"jsonrpc", &version}, {"id", &m.ID}, {"method", &method},
		{"params", &m.Params}, {"result", &m.Result}, {"error", &m.Error},
	}}
	v := validator{maxDepth: maxDepth}
	if !v.isValid(data, &envelope) {
		*m = Message{}
		return newSyntaxError(data)
	}
	m.Raw, m.long = data, v.long
	if !IsObject(data) {
		return Errorf(CodeInvalidRequest, "a JSON-RPC message must be an object")
	}
	return m.checkEnvelope(version, method, envelope.err())
}

// checkEnvelope sets m.Kind and m.Method. It first leaves m.ID fit for an error response.
func (m *Message) checkEnvelope(version, method []byte, keyErr error) error {
	if IsNull(m.Error) {
		m.Error = nil // some libraries write the unused member as null
	} else if m.Error != nil && IsNull(m.Result) {
		m.Result = nil
	}
	badID := m.ID != nil && !IsString(m.ID) && !isNumber(m.ID) && (method != nil || !IsNull(m.ID))
	if badID {
		m.ID = nil
	}
	switch {
	case keyErr != nil:
		return keyErr
	case string(Text(version)) != "2.0":
		return Errorf(CodeInvalidRequest, `"jsonrpc" must be "2.0"`)
	case badID:
		return Errorf(CodeInvalidRequest, `"id" must be a string or a number`)
	case method == nil:
		if (m.Result == nil) == (m.Error == nil) {
			return Errorf(CodeInvalidRequest, `a message needs one of "method", "result" and "error"`)
		}
		m.Kind = Response
	case !IsString(method):
		return Errorf(CodeInvalidRequest, `"method" must be a string`)
	case m.Result != nil || m.Error != nil:
		return Errorf(CodeInvalidRequest, `a message with a "method" cannot have a "result" or an "error"`)
	case m.ID == nil:
		m.Kind, m.Method = Notification, Text(method)
	default:
		m.Kind, m.Method = Request, Text(method)
	}
	return nil
}
