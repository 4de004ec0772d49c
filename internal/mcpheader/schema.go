package mcpheader

import (
	"bytes"
	"fmt"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

const annotation = "x-mcp-header"

// Limits far above any real tool, which keep the walk of a schema cheap.
const (
	maxSchemaDepth = 64
	maxParams      = 256
)

// ParseSchema returns the arguments that a tool's inputSchema, which must be
// valid JSON or nil, annotates with x-mcp-header. An error means that the tool's
// definition is invalid, and that a client must leave the tool out.
func ParseSchema(inputSchema []byte) (Params, error) {
	var params Params
	if err := params.walkSchema(inputSchema, nil, true, 0); err != nil {
		return nil, err
	}
	return params, nil
}

// walkSchema visits a schema, which is reachable if only "properties" led to it.
func (ps *Params) walkSchema(schema []byte, path []string, reachable bool, depth int) error {
	if !bytes.Contains(schema, []byte(annotation)) {
		return nil
	}
	if depth > maxSchemaDepth {
		return fmt.Errorf("%s is nested more than %d schemas deep", annotation, maxSchemaDepth)
	}
	for element := range jsonrpc.Elements(schema) {
		if err := ps.walkSchema(element, path, false, depth+1); err != nil {
			return err
		}
	}
	for key, value := range jsonrpc.Members(schema) {
		var err error
		switch keyword := string(jsonrpc.Text(key)); keyword {
		case annotation:
			err = ps.addParam(value, schema, path, reachable)
		case "properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions":
			err = ps.walkNamedSchemas(value, path, reachable && keyword == "properties", depth+1)
		case "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains",
			"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema",
			"oneOf", "anyOf", "allOf", "not", "if", "then", "else":
			err = ps.walkSchema(value, path, false, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// walkNamedSchemas visits an object whose keys are names, not keywords.
func (ps *Params) walkNamedSchemas(schemas []byte, path []string, reachable bool, depth int) error {
	for name, schema := range jsonrpc.Members(schemas) {
		if err := ps.walkSchema(schema, append(path, string(jsonrpc.Text(name))), reachable, depth); err != nil {
			return err
		}
	}
	return nil
}

func (ps *Params) addParam(value, schema []byte, path []string, reachable bool) error {
	name := string(jsonrpc.Text(value))
	header := textproto.CanonicalMIMEHeaderKey(ParamPrefix + name)
	var reason string
	switch {
	case !reachable || len(path) == 0:
		reason = `is not on a property that "properties" alone leads to`
	case !httpguts.ValidHeaderFieldName(name):
		reason = "is not a header name"
	case !isPrimitiveType(jsonrpc.Get(schema, "type")):
		reason = "is on a property that is not a string, an integer or a boolean"
	case slices.ContainsFunc(*ps, func(p Param) bool { return p.Header == header }):
		reason = "is used twice"
	case len(*ps) == maxParams:
		reason = fmt.Sprintf("is past the limit of %d for one tool", maxParams)
	default:
		*ps = append(*ps, Param{Header: header, Path: slices.Clone(path)})
		return nil
	}
	return fmt.Errorf("%s %.80s at %.200q %s", annotation, value, strings.Join(path, "."), reason)
}

// isPrimitiveType reports whether a schema's type is one that a header can mirror. A
// list of such types may also allow null, for which the header is left out.
func isPrimitiveType(schemaType []byte) bool {
	if !jsonrpc.IsArray(schemaType) {
		name := string(jsonrpc.Text(schemaType))
		return name == "string" || name == "integer" || name == "boolean"
	}
	found := false
	for element := range jsonrpc.Elements(schemaType) {
		if string(element) == `"null"` {
			continue
		}
		found = jsonrpc.IsString(element) && isPrimitiveType(element)
		if !found {
			return false
		}
	}
	return found
}
