package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// tomlBuilder builds nodes from go-toml's syntax tree, which unlike its decoder
// keeps the order and positions of keys. The document is already validated.
type tomlBuilder struct{ members map[memberKey]*node }

type memberKey struct {
	table *node
	key   string
}

// parseTOML fills the root node n from its source.
func (n *node) parseTOML() error {
	if err := toml.Unmarshal(n.source.text, new(map[string]any)); err != nil {
		return describeTOMLError(n.source.path, err)
	}
	n.nodeKind = objectNode
	builder, table := tomlBuilder{map[memberKey]*node{}}, n
	var parser unstable.Parser
	for parser.Reset(n.source.text); parser.NextExpression(); {
		switch expression := parser.Expression(); expression.Kind {
		case unstable.Table:
			table = builder.resolveKey(n, expression)
		case unstable.ArrayTable:
			array := builder.resolveKey(n, expression)
			array.nodeKind, table = arrayNode, array.addChild("", array.offset)
			table.nodeKind = objectNode
		case unstable.KeyValue:
			builder.setValue(builder.resolveKey(table, expression), expression.Value())
		}
	}
	return parser.Error()
}

// resolveKey returns the node at an expression's dotted key, and creates any that is missing.
func (b tomlBuilder) resolveKey(n *node, expression *unstable.Node) *node {
	for keys := expression.Key(); keys.Next(); {
		if n.nodeKind == arrayNode { // a key below [[array]] is in its last table
			n = n.children[len(n.children)-1]
		}
		id := memberKey{n, string(keys.Node().Data)}
		if b.members[id] == nil {
			b.members[id] = n.addChild(id.key, int(keys.Node().Raw.Offset))
			b.members[id].nodeKind = objectNode
		}
		n = b.members[id]
	}
	return n
}

func (b tomlBuilder) setValue(n *node, value *unstable.Node) {
	switch children := value.Children(); value.Kind {
	case unstable.InlineTable:
		n.nodeKind = objectNode
		for children.Next() {
			b.setValue(b.resolveKey(n, children.Node()), children.Node().Value())
		}
	case unstable.Array:
		n.nodeKind = arrayNode
		for children.Next() {
			b.setValue(n.addChild("", max(n.offset, int(children.Node().Raw.Offset))), children.Node())
		}
	default:
		n.nodeKind, n.text = scalarNode, string(value.Data)
	}
}

// describeTOMLError gives the position as LINE:COLUMN, and omits the source line.
func describeTOMLError(path string, err error) error {
	message := strings.TrimPrefix(err.Error(), "toml: ")
	if strings.Contains(message, "escape") {
		message += `; write each backslash as \\, or use 'single quotes'`
	}
	if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := decodeErr.Position()
		return fmt.Errorf("%s:%d:%d: invalid TOML: %s", path, line, column, message)
	}
	return fmt.Errorf("%s: invalid TOML: %s", path, message)
}
