package config

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

type nodeKind uint8

const (
	nullNode nodeKind = iota
	scalarNode
	arrayNode
	objectNode
)

// source is a parsed file.
type source struct {
	path   string
	text   []byte
	isTOML bool
}

// node is a JSON or TOML value with its position. A nil node is an absent value,
// and every method but position and errorf accepts one.
type node struct {
	source   *source
	parent   *node
	offset   int // in source.text
	nodeKind nodeKind
	key      string  // of an object's member
	index    int     // of an array's element
	text     string  // of a scalar: a string's contents, or a number or boolean as written
	children []*node // in the file's order
}

// addChild appends an empty member or element.
func (n *node) addChild(key string, offset int) *node {
	child := &node{source: n.source, parent: n, offset: offset, key: key, index: len(n.children)}
	n.children = append(n.children, child)
	return child
}

// keyPath returns the path from the root, as in mcpServers.a.args[0].
func (n *node) keyPath() string {
	switch {
	case n.parent == nil:
		return ""
	case n.parent.nodeKind == arrayNode:
		return fmt.Sprintf("%s[%d]", n.parent.keyPath(), n.index)
	}
	return strings.TrimPrefix(n.parent.keyPath()+"."+strings.Trim(strconv.Quote(n.key), `"`), ".")
}

// position returns FILE:LINE:COLUMN: KEY.PATH.
func (n *node) position() string {
	before := n.source.text[:n.offset]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	position := fmt.Sprintf("%s:%d:%d", n.source.path, 1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(line))
	if n.parent == nil {
		return position
	}
	return position + ": " + n.keyPath()
}

func (n *node) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", n.position(), fmt.Errorf(format, args...))
}

func (n *node) kind() nodeKind {
	if n == nil {
		return nullNode
	}
	return n.nodeKind
}

// isEmpty reports whether n is null, false, "" or an empty array or object.
func (n *node) isEmpty() bool {
	return n == nil || len(n.children) == 0 && (n.text == "" || n.text == "false")
}

// members returns those of an object. Null counts as an empty object.
func (n *node) members() ([]*node, error) {
	switch n.kind() {
	case nullNode:
		return nil, nil
	case objectNode:
		return slices.Clone(n.children), nil
	}
	return nil, n.errorf("an object is needed here")
}

// elements returns those of an array, or any other value as the only one.
func (n *node) elements() []*node {
	switch n.kind() {
	case nullNode:
		return nil
	case arrayNode:
		return n.children
	}
	return []*node{n}
}

// findAll returns the non-null values at a path of keys, which match as [Fold] allows.
// There is more than one only where a key is repeated.
func (n *node) findAll(path ...string) (found []*node) {
	switch {
	case n.kind() == nullNode:
		return nil
	case len(path) == 0:
		return []*node{n}
	case n.nodeKind != objectNode:
		return nil
	}
	key := Fold(path[0])
	for _, member := range n.children {
		if Fold(member.key) == key {
			found = append(found, member.findAll(path[1:]...)...)
		}
	}
	return found
}

// find returns the last result of findAll, which is the one that a host uses, or nil.
func (n *node) find(path ...string) *node {
	if found := n.findAll(path...); len(found) > 0 {
		return found[len(found)-1]
	}
	return nil
}

// findUnique is find for one key, and fails if that is repeated.
func (n *node) findUnique(key string) (*node, error) {
	if found := n.findAll(key); len(found) > 1 {
		return nil, found[1].errorf("the key is repeated")
	}
	return n.find(key), nil
}

// scalar returns the text of a scalar, or "" for an absent value.
func (n *node) scalar() (string, error) {
	switch {
	case n == nil:
		return "", nil
	case n.nodeKind != scalarNode:
		return "", n.errorf("a string is needed here")
	}
	return n.text, nil
}

// scalars returns the text of each of the elements.
func (n *node) scalars() (texts []string, err error) {
	for _, element := range n.elements() {
		text, err := element.scalar()
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func (n *node) boolean(ifAbsent bool) (bool, error) {
	if n == nil {
		return ifAbsent, nil
	}
	value, err := strconv.ParseBool(n.text)
	if err != nil {
		return false, n.errorf("true or false is needed here")
	}
	return value, nil
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// Fold returns the form in which keys are compared, so that allow-tool,
// allow_tool and allowTool are equal.
func Fold(key string) string { return separators.Replace(strings.ToLower(key)) }
