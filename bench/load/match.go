package load

import (
	"bytes"
	"encoding/json"
	"maps"
	"math/big"
	"slices"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// matchesJSON reports whether got is the JSON value want, or want is nil. A
// proxy may escape or order it differently, but not round its numbers.
func matchesJSON(got, want []byte) bool {
	if want == nil || bytes.Equal(got, want) {
		return true
	}
	if jsonrpc.IsString(got) && jsonrpc.IsString(want) {
		return bytes.Equal(jsonrpc.Text(got), jsonrpc.Text(want))
	}
	var a, b any
	return decodeJSON(got, &a) == nil && decodeJSON(want, &b) == nil && sameValue(a, b)
}

func decodeJSON(text []byte, value *any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(value)
}

func sameValue(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameValue)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameValue)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && (a == b || sameNumber(a, b))
	}
	return a == b
}

func sameNumber(a, b json.Number) bool {
	x, xOK := new(big.Rat).SetString(a.String())
	y, yOK := new(big.Rat).SetString(b.String())
	return xOK && yOK && x.Cmp(y) == 0
}
