package toolselect

import (
	"fmt"
	"slices"
	"strings"
)

// Field is a declared property of a [Schema].
type Field struct {
	Name     string
	Schema   []byte   // with a local $ref resolved
	Types    []string // other than null; empty if the schema names none
	Required bool
}

// Fields returns the declared properties, in the schema's order.
func (s *Schema) Fields() []Field {
	fields := make([]Field, len(s.names))
	for i, name := range s.names {
		property := s.findProperty(name)
		fields[i] = Field{name, property, s.listTypes(property), slices.Contains(s.required, name)}
	}
	return fields
}

// ParseValue returns text as a JSON value of the named property's type. It does
// not validate the value, but rejects a name that the schema does not describe.
func (s *Schema) ParseValue(name, text string) ([]byte, error) {
	if s.findProperty(name) == nil && s.listsAllProperties() {
		return nil, fmt.Errorf("%.40q is not one of %s", name, strings.Join(s.names, ", "))
	}
	return s.convertValue(name, text), nil
}
