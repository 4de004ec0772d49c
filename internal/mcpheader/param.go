package mcpheader

import (
	"bytes"
	"iter"
	"math"
	"strconv"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Param is an argument that a tool asks to have mirrored in a header.
type Param struct {
	Header string   // the whole name, in canonical form
	Path   []string // the keys that lead to the argument
}

// Params is all that one tool mirrors; see [ParseSchema].
type Params []Param

// Headers yields the name and the encoded value of each header that a call with
// these arguments carries.
func (ps Params) Headers(arguments []byte) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, p := range ps {
			value, _ := p.findArgument(arguments) // an ambiguous key is for the server to reject
			if !isMirrored(value) {
				continue
			}
			if jsonrpc.IsString(value) {
				value = jsonrpc.Text(value)
			} else if n, ok := parseSafeInteger(value); ok {
				value = strconv.AppendInt(nil, n, 10)
			}
			if !yield(p.Header, Encode(value)) {
				return
			}
		}
	}
}

// Check returns the error for a call whose Mcp-Param headers are missing,
// malformed or inconsistent with its arguments, or nil. It allocates only for a
// value with JSON escapes or in Base64.
func (ps Params) Check(arguments []byte, header Lookup) *jsonrpc.Error {
	for _, p := range ps {
		value, unique := p.findArgument(arguments)
		if !unique {
			return jsonrpc.Errorf(core.CodeHeaderMismatch, "the argument that %s mirrors is repeated", p.Header)
		}
		if got := header(p.Header); !headerMatches(got, value) {
			return newMismatchError(p.Header, got)
		}
	}
	return nil
}

// findArgument returns the argument, or nil. It reports false if a key on the way is
// repeated, for then a server might read another value than we do.
func (p Param) findArgument(arguments []byte) (value []byte, unique bool) {
	value, unique = arguments, true
	for _, name := range p.Path {
		object := value
		value = nil
		for key, member := range jsonrpc.Members(object) {
			if string(jsonrpc.Text(key)) == name {
				value, unique = member, unique && value == nil
			}
		}
	}
	return value, unique
}

// isMirrored reports whether an argument has a header. One that is not primitive
// has none, and is for the tool's own validation to reject.
func isMirrored(value []byte) bool {
	return value != nil && !jsonrpc.IsNull(value) && !jsonrpc.IsObject(value) && !jsonrpc.IsArray(value)
}

func headerMatches(header, value []byte) bool {
	if !isMirrored(value) || header == nil {
		return !isMirrored(value) && header == nil
	}
	text, valid := Decode(header)
	switch {
	case !valid:
		return false
	case jsonrpc.IsString(value):
		return bytes.Equal(text, jsonrpc.Text(value))
	case bytes.Equal(text, value):
		return true
	}
	got, gotInteger := parseSafeInteger(text)
	want, wantInteger := parseSafeInteger(value)
	return gotInteger && wantInteger && got == want
}

// parseSafeInteger reads a decimal number, such as 42.0, that is an integer which
// JavaScript holds exactly.
func parseSafeInteger(number []byte) (int64, bool) {
	if len(bytes.TrimLeft(number, "0123456789+-.eE")) > 0 {
		return 0, false
	}
	f, err := strconv.ParseFloat(string(number), 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
}
