package toolselect

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// ParseForm returns the validated content of a reply to a form with this schema.
// Plain text fills the only required field, or else the only field. A form
// without fields takes a yes.
func (s *Schema) ParseForm(in Input) ([]byte, error) {
	content, err := s.extractContent(in)
	if err != nil {
		return nil, err
	}
	return content, s.Validate(content)
}

// HasFields reports whether the schema declares any property.
func (s *Schema) HasFields() bool { return s.names != nil }

func (s *Schema) extractContent(in Input) ([]byte, error) {
	switch {
	case in.err != nil || in.object != nil:
		return in.object, in.err
	case in.textParts != nil:
		return nil, errors.New("the message has more than one text part")
	case !s.HasFields() && in.Confirmation() == Yes:
		return emptyObject, nil
	case !s.HasFields():
		return nil, errors.New("it must be yes or no")
	}
	if pairs, err := s.parsePairs(in.text); pairs != nil || err != nil {
		return pairs, err
	}
	fields := s.required
	if fields == nil {
		fields = s.names
	}
	if len(fields) != 1 {
		return nil, newMissingError(fields)
	}
	return jsonrpc.Object(newMember(fields[0], s.convertValue(fields[0], in.text))), nil
}

func newMissingError(names []string) error {
	return fmt.Errorf("it needs %s, as JSON or as key=value", strings.Join(names, ", "))
}
