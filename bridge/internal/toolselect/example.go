package toolselect

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Example returns an object with a plausible value for each required member.
func (s *Schema) Example() []byte {
	return (&exampleGenerator{s, maxExampleValues}).generateObject(s.Raw, 0)
}

// exampleGenerator generates values. A schema may be recursive or require many items, so
// past these bounds a value is null.
type exampleGenerator struct {
	*Schema
	remainingValues int
}

const maxExampleValues, maxExampleDepth, maxExampleLength = 200, 6, 256

func (s *exampleGenerator) generateObject(object []byte, depth int) []byte {
	var members []jsonrpc.Member
	for quoted := range jsonrpc.Elements(jsonrpc.Get(object, "required")) {
		name := string(jsonrpc.Text(quoted))
		members = append(members, newMember(name, s.generateValue(jsonrpc.Get(object, "properties", name), depth+1)))
	}
	return jsonrpc.Object(members...)
}

var exampleFormats = map[string]string{
	"date": "2026-01-02", "date-time": "2026-01-02T15:04:05Z", "time": "15:04:05Z", "email": "name@example.com",
	"uri": "https://example.com/", "uuid": "00000000-0000-4000-8000-000000000000",
}

func (s *exampleGenerator) generateValue(property []byte, depth int) []byte {
	s.remainingValues--
	if s.remainingValues < 0 || depth > maxExampleDepth {
		return []byte("null")
	}
	property = s.resolveRef(property)
	get := func(key string) []byte { return jsonrpc.Get(property, key) }
	count := func(key string) int {
		n, _ := strconv.ParseUint(string(get(key)), 10, 16)
		return int(n)
	}
	for _, given := range [][]byte{get("const"), firstElement(get("examples")), get("default"), firstElement(get("enum"))} {
		if given != nil {
			return given
		}
	}
	for _, key := range []string{"anyOf", "oneOf", "allOf"} {
		if choice := firstElement(get(key)); choice != nil && (get("type") == nil || jsonrpc.Get(choice, "const") != nil) {
			return s.generateValue(choice, depth+1)
		}
	}
	switch append(s.listTypes(property), "string")[0] {
	case "object":
		return s.generateObject(property, depth)
	case "array":
		items := [][]byte{s.generateValue(get("items"), depth+1)}
		for len(items) < count("minItems") && s.remainingValues > 0 {
			items = append(items, s.generateValue(get("items"), depth+1))
		}
		return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
	case "boolean":
		return []byte("true")
	case "integer", "number":
		return generateNumber(property)
	}
	if text, ok := exampleFormats[string(jsonrpc.Text(get("format")))]; ok {
		return jsonrpc.String(text)
	}
	text := "text" + strings.Repeat("x", min(max(count("minLength")-len("text"), 0), maxExampleLength))
	if n := count("maxLength"); n > 0 {
		text = text[:min(n, len(text))]
	}
	return jsonrpc.String(text)
}

func generateNumber(property []byte) []byte {
	n := 1.0
	for _, bound := range []struct {
		key         string
		sign, inset float64
	}{{"exclusiveMinimum", 1, 1}, {"exclusiveMaximum", -1, 1}, {"minimum", 1, 0}, {"maximum", -1, 0}} {
		limit, err := strconv.ParseFloat(string(jsonrpc.Get(property, bound.key)), 64)
		limit += bound.sign * bound.inset
		if err == nil && bound.sign*n < bound.sign*limit {
			n = limit
		}
	}
	return strconv.AppendFloat(nil, n, 'f', -1, 64)
}
