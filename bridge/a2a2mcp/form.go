package a2a2mcp

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// This file maps A2A's Structured Input extension to form elicitation. The
// extension allows any JSON Schema, and a form only a flat object of strings,
// numbers, booleans and enums. Any other value is entered as JSON text. The agent
// validates the input, so a keyword that a form does not have is dropped.

const (
	// rootField is the one field of the form for a schema that is not an object's.
	rootField = "value"
	// maxSchemaIndirections limits the references and wrappers followed for one field.
	maxSchemaIndirections = 8
	// maxFormSchema limits the bytes of a schema that becomes a form, as each
	// reference in it is expanded.
	maxFormSchema = 64 << 10
	// maxSchemaHint limits the bytes of a schema that a field's description quotes.
	maxSchemaHint = 2000
)

var (
	formKeywords = map[string][]string{
		"string":  {"minLength", "maxLength"},
		"number":  {"minimum", "maximum"},
		"integer": {"minimum", "maximum"},
		"boolean": nil,
		"array":   {"minItems", "maxItems"},
	}
	formFormats = []string{"email", "uri", "date", "date-time"}
)

// formMapping converts a form's content to the input that the agent requested.
// It is part of [requestState].
type formMapping struct {
	RequestID  string   `json:"i,omitempty"`
	IsRoot     bool     `json:"r,omitempty"` // the input is the value of rootField
	JSONFields []string `json:"j,omitempty"` // the fields that hold JSON text
}

// buildForm returns the requestedSchema for an agent's schema.
func buildForm(schema, requestID []byte) (form []byte, mapping *formMapping) {
	mapping = &formMapping{RequestID: string(jsonrpc.Text(requestID))}
	resolver := newSchemaResolver(schema)
	root := resolver.resolve(schema)
	properties, required := jsonrpc.Get(root, "properties"), jsonrpc.Get(root, "required")
	if !jsonrpc.IsObject(properties) {
		mapping.IsRoot = true
		properties, required = jsonrpc.Object(jsonrpc.NewMember(rootField, root)), []byte(`["`+rootField+`"]`)
	}
	var fields []jsonrpc.Member
	for key, property := range jsonrpc.Members(properties) {
		name := string(jsonrpc.Text(key))
		property = resolver.resolve(property)
		field := resolver.buildField(property)
		if field == nil {
			field = buildJSONField(property)
			mapping.JSONFields = append(mapping.JSONFields, name)
		}
		fields = append(fields, jsonrpc.NewMember(name, field))
	}
	if !isStringArray(required) {
		required = nil
	}
	return jsonrpc.Object(jsonrpc.NewMember("type", []byte(`"object"`)),
		jsonrpc.NewMember("properties", jsonrpc.Object(fields...)), jsonrpc.NewMember("required", required)), mapping
}

// schemaResolver holds the definitions of a schema by their $ref.
type schemaResolver map[string][]byte

func newSchemaResolver(root []byte) schemaResolver {
	resolver := schemaResolver{}
	for _, section := range []string{"$defs", "definitions"} {
		for name, definition := range jsonrpc.Members(jsonrpc.Get(root, section)) {
			resolver["#/"+section+"/"+string(jsonrpc.Text(name))] = definition
		}
	}
	return resolver
}

// resolve returns schema with a reference, or an alternative to null, replaced by
// its target. Generators write an enum and an optional field so.
func (r schemaResolver) resolve(schema []byte) []byte {
	for range maxSchemaIndirections {
		target := r[string(jsonrpc.Text(jsonrpc.Get(schema, "$ref")))]
		for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
			alternatives := slices.DeleteFunc(slices.Collect(jsonrpc.Elements(jsonrpc.Get(schema, keyword))), func(alternative []byte) bool {
				return string(jsonrpc.Get(alternative, "type")) == `"null"`
			})
			if len(alternatives) == 1 && jsonrpc.Get(schema, "type") == nil {
				target = alternatives[0]
			}
		}
		if !jsonrpc.IsObject(target) {
			break
		}
		annotations := pickMembers(schema, "title", "description", "default")
		schema = jsonrpc.AppendObject(nil, target, annotations...)
	}
	return schema
}

// buildField returns the form field for a resolved schema, or nil if there is none.
func (r schemaResolver) buildField(schema []byte) []byte {
	fieldType := readType(schema)
	choices := findChoices(schema)
	if choices.Value != nil {
		fieldType = "string"
	}
	keywords, ok := formKeywords[fieldType]
	if !ok {
		return nil
	}
	members := append(pickMembers(schema, keywords...), jsonrpc.NewMember("type", jsonrpc.String(fieldType)))
	members = append(members, pickMembers(schema, "title", "description", "default")...)
	switch format := jsonrpc.Get(schema, "format"); {
	case choices.Value != nil:
		members = append(members, choices)
	case jsonrpc.Get(schema, "enum") != nil: // a form has enums of strings only
		return nil
	case fieldType == "array":
		choices = findChoices(r.resolve(jsonrpc.Get(schema, "items")))
		if choices.Value == nil {
			return nil
		}
		if choices.Key == "oneOf" {
			choices.Key = "anyOf" // as MCP spells a titled multi-select
		}
		members = append(members, jsonrpc.NewMember("items", jsonrpc.Object(jsonrpc.NewMember("type", []byte(`"string"`)), choices)))
	case fieldType == "string" && slices.Contains(formFormats, string(jsonrpc.Text(format))):
		members = append(members, jsonrpc.NewMember("format", format))
	}
	return jsonrpc.Object(members...)
}

// readType returns the one type of a schema other than null, or "".
func readType(schema []byte) string {
	value := jsonrpc.Get(schema, "type")
	types := slices.DeleteFunc(slices.Collect(jsonrpc.Elements(value)), func(t []byte) bool { return string(t) == `"null"` })
	if len(types) == 1 {
		value = types[0]
	}
	return string(jsonrpc.Text(value))
}

// findChoices returns the "enum" or "oneOf" member of a field that selects one of
// several strings. Its value is nil for any other schema.
func findChoices(schema []byte) jsonrpc.Member {
	if enum := jsonrpc.Get(schema, "enum"); isStringArray(enum) {
		return jsonrpc.NewMember("enum", enum)
	}
	var options [][]byte
	for _, keyword := range []string{"oneOf", "anyOf"} {
		for option := range jsonrpc.Elements(jsonrpc.Get(schema, keyword)) {
			value, title := jsonrpc.Get(option, "const"), jsonrpc.Get(option, "title")
			if !jsonrpc.IsString(value) {
				return jsonrpc.Member{}
			}
			if !jsonrpc.IsString(title) {
				title = value
			}
			options = append(options, jsonrpc.Object(jsonrpc.NewMember("const", value), jsonrpc.NewMember("title", title)))
		}
	}
	if options == nil {
		return jsonrpc.Member{}
	}
	return jsonrpc.NewMember("oneOf", jsonrpc.Array(options))
}

// buildJSONField returns the text field for a value that no form field can hold.
func buildJSONField(schema []byte) []byte {
	description := string(jsonrpc.Text(jsonrpc.Get(schema, "description"))) + "\nEnter it as JSON."
	if len(schema) <= maxSchemaHint {
		description += " Its schema: " + string(schema)
	}
	return jsonrpc.Object(append(pickMembers(schema, "title"), jsonrpc.NewMember("type", []byte(`"string"`)),
		jsonrpc.NewMember("description", jsonrpc.String(strings.TrimSpace(description))))...)
}

// pickMembers returns the members of object that have the given keys and are not null.
func pickMembers(object []byte, keys ...string) (members []jsonrpc.Member) {
	for _, key := range keys {
		if value := jsonrpc.Get(object, key); value != nil && !jsonrpc.IsNull(value) {
			members = append(members, jsonrpc.NewMember(key, value))
		}
	}
	return members
}

func isStringArray(value []byte) bool {
	for element := range jsonrpc.Elements(value) {
		if !jsonrpc.IsString(element) {
			return false
		}
	}
	return jsonrpc.IsArray(value)
}

// buildMessage returns the message for a form's content, which has no parts if
// the content lacks the input.
func (m *formMapping) buildMessage(content []byte) a2a.Message {
	isJSONField := map[string]bool{}
	for _, name := range m.JSONFields {
		isJSONField[name] = true
	}
	var members []jsonrpc.Member
	for key, value := range jsonrpc.Members(content) {
		name := string(jsonrpc.Text(key))
		if isJSONField[name] && jsonrpc.IsString(value) {
			// Text that is not JSON goes as a string, which the agent accepts or reports.
			text := bytes.Clone(jsonrpc.Text(value))
			if parsed, err := jsonrpc.Validate(text); err == nil {
				value = parsed
			} else if len(bytes.TrimSpace(text)) == 0 { // an optional field that was left empty
				continue
			}
		}
		members = append(members, jsonrpc.NewMember(name, value))
	}
	input := jsonrpc.Object(members...)
	if m.IsRoot {
		input = jsonrpc.Get(input, rootField)
	}
	if input == nil {
		return a2a.Message{}
	}
	part := a2a.NewInputPart(a2a.StructuredInputPart, encodeOptionalString(m.RequestID), input)
	return a2a.Message{Parts: []a2a.Part{part}, Extensions: a2a.StructuredInputExtensions}
}

// tagStructuredInput marks the data part of message as the input for request, a
// status message, if that has a schema.
func tagStructuredInput(message, request *a2a.Message) {
	_, requestID, count := request.FindInputPart(a2a.InputSchemaPart)
	for i, part := range message.Parts {
		if count == 1 && part.Kind == a2a.DataPart {
			message.Parts[i] = a2a.NewInputPart(a2a.StructuredInputPart, requestID, part.Value)
			message.Extensions = a2a.StructuredInputExtensions
		}
	}
}

// renderValidationErrors returns a line for each error in JSON Schema's Basic output format.
func renderValidationErrors(output []byte) (lines []string) {
	for item := range jsonrpc.Elements(jsonrpc.Get(output, "errors")) {
		location := strings.TrimPrefix(string(jsonrpc.Text(jsonrpc.Get(item, "instanceLocation"))), "/")
		lines = append(lines, "Invalid "+cmp.Or(location, "input")+": "+string(jsonrpc.Text(jsonrpc.Get(item, "error"))))
	}
	return lines
}
