// Package mcpheader holds the rules by which MCP 2026-07-28 mirrors parts of a
// request in HTTP headers, for the side that writes them and the side that
// checks them. See "Request Metadata" in its Streamable HTTP transport.
package mcpheader

import (
	"bytes"
	"encoding/base64"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The names of MCP's headers, in the canonical form of net/http and fasthttp.
const (
	Version     = "Mcp-Protocol-Version"
	Session     = "Mcp-Session-Id"
	Method      = "Mcp-Method"
	Name        = "Mcp-Name"
	ParamPrefix = "Mcp-Param-"
)

// The markers around a value in Base64.
const (
	sentinelOpen  = "=?base64?"
	sentinelClose = "?="
)

// Lookup returns the value of a request's header, or nil if it has none. An
// empty value is not nil.
type Lookup func(name string) []byte

// NameOf returns the text that a request's Mcp-Name mirrors. It reports false
// if the method has no such header, or the request lacks the string.
func NameOf(request *core.Message) ([]byte, bool) {
	switch string(request.Method) {
	case core.MethodCallTool, core.MethodGetPrompt, core.MethodRead,
		core.MethodGetTask, core.MethodUpdateTask, core.MethodCancelTask:
		return jsonrpc.Text(request.Name), jsonrpc.IsString(request.Name)
	}
	return nil, false
}

// Check returns the error for a request whose Mcp-Protocol-Version, Mcp-Method
// or Mcp-Name is missing or disagrees with its body, or nil. What the body
// itself lacks is left to [core.CheckModern] and the server.
func Check(request *core.Message, header Lookup) *jsonrpc.Error {
	if got := header(Version); got == nil || jsonrpc.IsString(request.Version) && !bytes.Equal(got, jsonrpc.Text(request.Version)) {
		return newMismatchError(Version, got)
	}
	if got := header(Method); !bytes.Equal(got, request.Method) {
		return newMismatchError(Method, got)
	}
	if want, ok := NameOf(request); ok {
		got := header(Name)
		if text, valid := Decode(got); got == nil || !valid || !bytes.Equal(text, want) {
			return newMismatchError(Name, got)
		}
	}
	return nil
}

func newMismatchError(name string, got []byte) *jsonrpc.Error {
	if got == nil {
		return jsonrpc.Errorf(core.CodeHeaderMismatch, "the %s header is missing", name)
	}
	return jsonrpc.Errorf(core.CodeHeaderMismatch, "the %s header, %.80q, is malformed or does not match the request's body", name, string(got))
}

// Encode returns text as the value of Mcp-Name or of an Mcp-Param header.
func Encode(text []byte) string {
	_, hasSentinel := cutSentinel(text)
	if !hasSentinel && isPrintable(text) && len(bytes.Trim(text, " \t")) == len(text) && bytes.IndexByte(text, '\t') < 0 {
		return string(text)
	}
	return sentinelOpen + base64.StdEncoding.EncodeToString(text) + sentinelClose
}

var strictBase64 = base64.StdEncoding.Strict()

// Decode undoes [Encode], and reports whether value is well formed. A plain
// value is returned as it is.
func Decode(value []byte) ([]byte, bool) {
	if !isPrintable(value) {
		return nil, false
	}
	encoded, ok := cutSentinel(value)
	if !ok {
		return value, true
	}
	text, err := strictBase64.AppendDecode(nil, encoded)
	return text, err == nil
}

func cutSentinel(value []byte) ([]byte, bool) {
	if !bytes.HasPrefix(value, []byte(sentinelOpen)) || !bytes.HasSuffix(value, []byte(sentinelClose)) {
		return nil, false
	}
	// In "=?base64?=" the markers overlap, and what is left is not Base64.
	return bytes.TrimSuffix(value[len(sentinelOpen):], []byte(sentinelClose)), true
}

func isPrintable(value []byte) bool {
	for _, c := range value {
		if (c < ' ' && c != '\t') || c > '~' {
			return false
		}
	}
	return true
}
