package toolselect

import (
	"cmp"
	"slices"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Tool is a parsed MCP tool definition. It is immutable.
type Tool struct {
	// Definition is the raw JSON, and QuotedName its "name" member.
	Definition, QuotedName []byte
	Name                   string
	ReadOnly               bool
	Input                  *Schema
}

// ParseTool parses a definition, which it retains.
func ParseTool(definition []byte) *Tool {
	quotedName := jsonrpc.Get(definition, "name")
	return &Tool{
		Definition: definition, QuotedName: quotedName, Name: string(jsonrpc.Text(quotedName)),
		ReadOnly: jsonrpc.IsTrue(jsonrpc.Get(definition, "annotations", "readOnlyHint")),
		Input:    ParseSchema(jsonrpc.Get(definition, "inputSchema")),
	}
}

// Title returns the display name, which defaults to Name.
func (t *Tool) Title() string {
	return cmp.Or(getString(t.Definition, "title"), getString(t.Definition, "annotations", "title"), t.Name)
}

// Description returns the description, or "" if the definition has none.
func (t *Tool) Description() string { return getString(t.Definition, "description") }

// ExampleMessage returns JSON that calls the tool when sent as a text or data part.
func (t *Tool) ExampleMessage() []byte {
	return jsonrpc.Object(newMember("tool", t.QuotedName), newMember("arguments", t.Input.Example()))
}

// countArguments returns how many members of object are declared parameters, and how many there are in all.
func (t *Tool) countArguments(object []byte) (declared, total int) {
	for key := range jsonrpc.Members(object) {
		total++
		if slices.Contains(t.Input.names, string(jsonrpc.Text(key))) {
			declared++
		}
	}
	return declared, total
}

func getString(object []byte, path ...string) string {
	return string(jsonrpc.Text(jsonrpc.Get(object, path...)))
}

func newMember(key string, value []byte) jsonrpc.Member {
	return jsonrpc.Member{Key: key, Value: value}
}
