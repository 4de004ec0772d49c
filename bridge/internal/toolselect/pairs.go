package toolselect

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// pairKey matches the start of key=value, after whitespace or a comma.
var pairKey = regexp.MustCompile(`^[\s,]*([^\s,="']+)\s*=\s*`)

// parsePairs parses text that consists of key=value pairs into an object. It
// returns nil for other text, and an error for text that only starts with pairs.
func (s *Schema) parsePairs(text string) ([]byte, error) {
	if !strings.Contains(text, "=") {
		return nil, nil
	}
	var members []jsonrpc.Member
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimLeft(text, ", \t\r\n") {
		match := pairKey.FindStringSubmatch(text)
		switch {
		case members == nil && (match == nil || s.findProperty(match[1]) == nil):
			return nil, nil
		case match == nil:
			return nil, fmt.Errorf("%.40q is not key=value; put a value with spaces in quotes", text)
		case s.findProperty(match[1]) == nil:
			return nil, fmt.Errorf("%.40q is not one of %s", match[1], strings.Join(s.names, ", "))
		case hasKey(members, match[1]):
			return nil, fmt.Errorf("%q is given twice", match[1])
		}
		value, rest, err := s.cutValue(text[len(match[0]):])
		if err != nil {
			return nil, err
		}
		members, text = append(members, newMember(match[1], s.convertValue(match[1], value))), rest
	}
	return jsonrpc.Object(members...), nil
}

func hasKey(members []jsonrpc.Member, key string) bool {
	return slices.ContainsFunc(members, func(m jsonrpc.Member) bool { return m.Key == key })
}

// cutValue splits off a quoted value, which has no escapes, or else one word.
func (s *Schema) cutValue(text string) (value, rest string, err error) {
	for _, quotes := range [][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}} {
		if quoted, ok := strings.CutPrefix(text, quotes[0]); ok {
			value, rest, ok = strings.Cut(quoted, quotes[1])
			if !ok {
				err = fmt.Errorf("%.40q has no closing quote", text)
			}
			return value, rest, err
		}
	}
	value, rest = cutFirstWord(text)
	if rest != "" {
		value = strings.TrimSuffix(value, ",")
	}
	for field := range strings.SplitSeq(value, ",") {
		if key, _, ok := strings.Cut(field, "="); ok && slices.Contains(s.names, key) {
			return "", "", fmt.Errorf("%.40q may be a value or another key; put each value in quotes", value)
		}
	}
	return value, rest, nil
}
