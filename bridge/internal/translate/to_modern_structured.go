package translate

import (
	"bytes"
	"slices"

	"github.com/goccy/go-json/jsontext"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// A modern tool's structured result may be any JSON value. Legacy clients reject
// all but an object.

// removeNonObjectSchemas drops the output schemas for which a legacy client
// would reject the whole list.
func removeNonObjectSchemas(list *core.Message) *core.Message {
	var edits []jsonrpc.Edit
	for tool := range jsonrpc.Elements(list.Get(list.Result, "tools")) {
		if schema := jsonrpc.Get(tool, "outputSchema"); schema != nil && string(jsonrpc.Get(schema, "type")) != `"object"` {
			edits = append(edits, jsonrpc.Edit{Old: tool, New: jsonrpc.AppendObject(nil, tool, jsonrpc.NewMember("outputSchema", nil))})
		}
	}
	if edits == nil {
		return list
	}
	return new(core.Builder).Splice(list, edits...)
}

// moveStructuredContentToText moves a result's structuredContent into a text block,
// unless one has it already.
func moveStructuredContentToText(m *core.Message, structured []byte) *core.Message {
	blocks, expected := slices.Collect(jsonrpc.Elements(m.Get(m.Result, "content"))), compactJSON(structured)
	hasSameJSON := func(block []byte) bool {
		return bytes.Equal(compactJSON(jsonrpc.Text(jsonrpc.Get(block, "text"))), expected)
	}
	if !slices.ContainsFunc(blocks, hasSameJSON) {
		blocks = append(blocks, jsonrpc.Object(jsonrpc.NewMember("type", []byte(`"text"`)), jsonrpc.NewMember("text", jsonrpc.String(structured))))
	}
	return new(core.Builder).With(m, jsonrpc.NewMember("content", jsonrpc.Array(blocks)), jsonrpc.NewMember("structuredContent", nil))
}

func compactJSON(text []byte) []byte {
	value := jsontext.Value(bytes.Clone(text))
	_ = value.Compact() // what is not JSON stays as it is
	return value
}
