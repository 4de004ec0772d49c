package toolselect

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-json"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Schema is the JSON Schema of an object: a tool's arguments, or an elicitation's form.
type Schema struct {
	// Raw is the schema as JSON, or nil.
	Raw []byte

	properties      []byte
	names, required []string
	isClosed        bool // it allows no member other than names
	// scalarTypes has the properties whose only constraint is a scalar type, which
	// shows in a value's first byte. They are removed from the validator's schema.
	scalarTypes map[string]string
	// isPerProperty says that only a property's own schema constrains a member's value.
	isPerProperty bool
	// validator is nil if no constraint is left for it, or if the library cannot compile
	// the schema, as with a look-ahead in a pattern. Then the server validates the rest.
	validator *jsonschema.Resolved
}

// fractionalMultipleOf matches a multipleOf that is left to the server. The
// validator divides floats, and would reject 19.99 as a multiple of 0.01.
var fractionalMultipleOf = regexp.MustCompile(`"multipleOf"(\s*:\s*\d+(?:\.|[eE]-))`)

// ParseSchema parses a schema, which it retains. A nil schema accepts any object.
func ParseSchema(raw []byte) *Schema {
	s := &Schema{Raw: raw, properties: jsonrpc.Get(raw, "properties")}
	for key := range jsonrpc.Members(s.properties) {
		s.names = append(s.names, string(jsonrpc.Text(key)))
	}
	for name := range jsonrpc.Elements(jsonrpc.Get(raw, "required")) {
		s.required = append(s.required, string(jsonrpc.Text(name)))
	}
	var parsed jsonschema.Schema
	if parsed.UnmarshalJSON(fractionalMultipleOf.ReplaceAll(raw, []byte(`"x-multipleOf"$1`))) != nil {
		return s
	}
	// The validator supports two drafts, and rejects every instance under any other.
	if !strings.Contains(parsed.Schema, "2020-12") && parsed.Schema != "" {
		parsed.Schema = "http://json-schema.org/draft-07/schema#"
	} else {
		parsed.Schema = ""
	}
	if s.extractScalarTypes(&parsed) {
		s.validator, _ = parsed.Resolve(nil) // without a loader it fetches nothing
	}
	return s
}

// hasOnlyKeywords reports whether a schema is an object with only annotations and the given keywords.
func hasOnlyKeywords(schema []byte, keywords ...string) bool {
	keywords = append(keywords, "$schema", "title", "description", "default", "examples", "format")
	for key := range jsonrpc.Members(schema) {
		if !slices.Contains(keywords, string(jsonrpc.Text(key))) {
			return false
		}
	}
	return jsonrpc.IsObject(schema)
}

// extractScalarTypes fills s.scalarTypes from parsed, and reports whether that has other constraints.
func (s *Schema) extractScalarTypes(parsed *jsonschema.Schema) (needsValidator bool) {
	if bytes.Contains(s.Raw, []byte(`"#/properties`)) {
		return true // a $ref may point to a property
	}
	s.scalarTypes = map[string]string{}
	for name := range parsed.Properties {
		property := jsonrpc.Get(s.properties, name)
		if typ := getString(property, "type"); hasOnlyKeywords(property, "type") && slices.Contains([]string{"string", "number", "boolean"}, typ) {
			s.scalarTypes[name], parsed.Properties[name] = typ, new(jsonschema.Schema)
		}
	}
	additional := string(jsonrpc.Get(s.Raw, "additionalProperties"))
	s.isClosed = additional == "false" && jsonrpc.Get(s.Raw, "patternProperties") == nil
	s.isPerProperty = (additional == "" || s.isClosed) && hasOnlyKeywords(s.Raw, "type", "properties", "required", "additionalProperties")
	return len(s.scalarTypes) < len(parsed.Properties) || !s.isPerProperty
}

func getJSONType(value []byte) string {
	switch value[0] {
	case '"':
		return "string"
	case '{':
		return "object"
	case '[':
		return "array"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "null"
	}
	return "number"
}

// findProperty returns the schema of a declared property, or nil.
func (s *Schema) findProperty(name string) []byte {
	return s.resolveRef(jsonrpc.Get(s.properties, name))
}

// resolveRef returns the target of a local $ref, and any other schema unchanged.
func (s *Schema) resolveRef(property []byte) []byte {
	if path, ok := strings.CutPrefix(getString(property, "$ref"), "#/"); ok {
		if target := jsonrpc.Get(s.Raw, strings.Split(path, "/")...); target != nil {
			return target
		}
	}
	return property
}

// listMissing returns the required properties that object lacks.
func (s *Schema) listMissing(object []byte) (names []string) {
	for _, name := range s.required {
		if jsonrpc.Get(object, name) == nil {
			names = append(names, name)
		}
	}
	return names
}

// listsAllProperties reports whether "properties" names every member that the schema describes.
func (s *Schema) listsAllProperties() bool {
	for _, key := range []string{"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"} {
		if jsonrpc.Get(s.Raw, key) != nil {
			return false
		}
	}
	return s.names != nil
}

var validatorNoise = strings.NewReplacer("validating root: ", "", "validating /properties/", "", "validating ", "")

// Validate returns why object violates the schema, worded for its sender.
func (s *Schema) Validate(object []byte) error {
	if missing := s.listMissing(object); missing != nil {
		return errors.New("missing " + strings.Join(missing, ", "))
	}
	var decoded map[string]any // for the validator only: the server gets the original bytes
	if s.validator != nil {
		decoded = map[string]any{}
	}
	for key, value := range jsonrpc.Members(object) {
		name := jsonrpc.Text(key)
		if s.isClosed && !slices.Contains(s.names, string(name)) {
			return fmt.Errorf("%.100q is not one of the properties: %s", name, strings.Join(s.names, ", "))
		}
		typ, isScalar := s.scalarTypes[string(name)]
		if isScalar && typ != getJSONType(value) {
			return fmt.Errorf("%s: type: %.100s has type %q, want %q", name, value, getJSONType(value), typ)
		}
		if decoded != nil && s.isPerProperty && (isScalar || !slices.Contains(s.names, string(name))) {
			decoded[string(name)] = nil // the validator needs only its name, and it may be large
		} else if decoded != nil {
			var member any
			if err := json.Unmarshal(value, &member); err != nil {
				return err
			}
			decoded[string(name)] = member
		}
	}
	if s.validator == nil {
		return nil
	}
	if err := s.validator.Validate(decoded); err != nil {
		return fmt.Errorf("%.500s", validatorNoise.Replace(err.Error()))
	}
	return nil
}

// listTypes returns the types other than null that a property allows.
func (s *Schema) listTypes(property []byte) (types []string) {
	addTypes := func(schema []byte) {
		typ := jsonrpc.Get(schema, "type")
		for _, name := range append(slices.Collect(jsonrpc.Elements(typ)), typ) {
			if name := string(jsonrpc.Text(name)); name != "" && name != "null" {
				types = append(types, name)
			}
		}
	}
	addTypes(property)
	for _, key := range []string{"anyOf", "oneOf"} {
		for choice := range jsonrpc.Elements(jsonrpc.Get(property, key)) {
			addTypes(s.resolveRef(choice))
		}
	}
	return types
}

func (s *Schema) allowsType(name, typ string) bool {
	return slices.Contains(s.listTypes(s.findProperty(name)), typ)
}

// convertValue returns text as a JSON value of the named property's type. Text
// that is not of that type stays a string, which Validate then rejects.
func (s *Schema) convertValue(name, text string) []byte {
	if s.allowsType(name, "string") {
		return jsonrpc.String(text)
	}
	if reply := parseConfirmation(text); reply != Unrecognized && s.allowsType(name, "boolean") {
		return strconv.AppendBool(nil, reply == Yes)
	}
	if value, err := jsonrpc.Validate([]byte(text)); err == nil {
		return value
	}
	return jsonrpc.String(text)
}

func firstElement(array []byte) []byte {
	for element := range jsonrpc.Elements(array) {
		return element
	}
	return nil
}
