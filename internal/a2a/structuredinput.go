package a2a

import "github.com/agentbridge/agentbridge/jsonrpc"

// StructuredInputURI names A2A's Structured Input extension, with which an
// input-required status carries a JSON Schema and the response carries data that
// matches it. Its data parts are tagged under this key in their metadata.
const StructuredInputURI = "https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1"

// InputPartType is the role of a part in the Structured Input extension.
type InputPartType string

// The types of tagged part.
const (
	InputSchemaPart     InputPartType = "input_schema"     // the agent's JSON Schema
	ValidationErrorPart InputPartType = "validation_error" // the agent's errors, in JSON Schema's Basic output format
	StructuredInputPart InputPartType = "structured_input" // the client's data
)

var (
	// StructuredInputExtensions is the [Message.Extensions] of a message that has
	// a tagged part. It must not be modified.
	StructuredInputExtensions = []byte(`["` + StructuredInputURI + `"]`)

	schemaMediaType = []byte(`"application/schema+json"`)
)

// NewInputPart returns a tagged data part. requestID is a JSON string that is
// unique among the input requests of a task, or nil.
func NewInputPart(partType InputPartType, requestID, value []byte) Part {
	tag := jsonrpc.Object(jsonrpc.NewMember("type", jsonrpc.String(string(partType))), jsonrpc.NewMember("id", requestID))
	p := Part{Kind: DataPart, Value: value, Metadata: jsonrpc.Object(jsonrpc.NewMember(StructuredInputURI, tag))}
	if partType == InputSchemaPart {
		p.MediaType = schemaMediaType
	}
	return p
}

// InputType returns the type that p is tagged with, or "".
func (p *Part) InputType() InputPartType {
	if p.Kind != DataPart {
		return ""
	}
	return InputPartType(jsonrpc.Text(jsonrpc.Get(p.Metadata, StructuredInputURI, "type")))
}

// FindInputPart returns the value and the request id, which may be nil, of the
// first part of m with the given type, and how many parts have that type. The
// extension allows at most one.
func (m *Message) FindInputPart(partType InputPartType) (value, requestID []byte, count int) {
	for i := range m.Parts {
		p := &m.Parts[i]
		if p.InputType() != partType {
			continue
		}
		if count == 0 {
			value, requestID = p.Value, nonEmpty(jsonrpc.Get(p.Metadata, StructuredInputURI, "id"))
		}
		count++
	}
	return value, requestID, count
}
