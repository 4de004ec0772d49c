package jsonrpc

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/goccy/go-json"
)

// The error codes of JSON-RPC 2.0, section 5.1.
const (
	CodeParse          = -32700
	CodeInvalidRequest = -32600
	CodeMethodNotFound = -32601
	CodeInvalidParams  = -32602
	CodeInternal       = -32603
)

// Error is the error member of a response.
type Error struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

// Errorf returns an error with the given code and a formatted message.
func Errorf(code int, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError returns the [*Error] in err's chain, or else an internal error with
// err's text.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: CodeInternal, Message: err.Error()}
}

func (e *Error) Error() string { return e.Message }

// Err returns the error that a response carries, or nil. It does not refer to
// the message's bytes.
func (m *Message) Err() *Error {
	if m.Error == nil {
		return nil
	}
	e := new(Error)
	if json.Unmarshal(m.Error, e) != nil {
		return Errorf(CodeInternal, "malformed error: %.200s", m.Error)
	}
	return e
}

// AppendError appends a response that carries e. A nil id is written as null.
func AppendError(dst, id []byte, e *Error) []byte {
	if id == nil {
		id = []byte("null")
	}
	dst = append(append(dst, `{"jsonrpc":"2.0","id":`...), id...)
	dst = strconv.AppendInt(append(dst, `,"error":{"code":`...), int64(e.Code), 10)
	dst = AppendString(append(dst, `,"message":`...), e.Message)
	if len(e.Data) > 0 {
		dst = append(append(dst, `,"data":`...), e.Data...)
	}
	return append(dst, "}}"...)
}
