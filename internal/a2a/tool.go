package a2a

import (
	"github.com/goccy/go-json"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// This file maps a tool call's messages to a task's. Most constructors have an
// inverse method. They leave the ids of a message unset.

// SkillKey is the member of a message's metadata that selects a skill.
const SkillKey = "skillId"

// NewToolCallMessage returns the message that calls a tool of our extension.
func NewToolCallMessage(tool string, arguments []byte) Message {
	if !jsonrpc.IsObject(arguments) {
		arguments = []byte("{}")
	}
	return Message{
		Role: User, Parts: []Part{{Kind: DataPart, Value: arguments}},
		Metadata: jsonrpc.Object(jsonrpc.NewMember(SkillKey, jsonrpc.String(tool))),
	}
}

// SplitResult appends the parts of a tool's result, and returns the task
// metadata, perhaps nil, that carries the rest of it.
func SplitResult(parts []Part, result []byte) (_ []Part, metadata []byte, isError bool) {
	var structured, rest []byte
	for key, value := range jsonrpc.Members(result) {
		switch string(jsonrpc.Text(key)) {
		case "content":
			for content := range jsonrpc.Elements(value) {
				parts = append(parts, NewBlockPart(content))
			}
			continue
		case "structuredContent":
			if !jsonrpc.IsNull(value) { // which SDKs take for a part with no content
				structured = value
				continue
			}
		case "resultType":
			continue
		case "isError":
			isError = jsonrpc.IsTrue(value)
		case "_meta":
			// This names the server of one hop, and says nothing of the result.
			value = omitKeys(value, "io.modelcontextprotocol/serverInfo")
			if value == nil {
				continue
			}
		}
		rest = append(append(append(append(rest, ','), key...), ':'), value...)
	}
	if structured != nil {
		parts = append(parts, Part{Kind: DataPart, Value: structured, MediaType: jsonMediaType, Metadata: structuredMetadata})
	}
	if rest != nil {
		rest[0] = '{'
		metadata = embedMetadata(keyResult, append(rest, '}'))
	}
	return parts, metadata, isError
}

// AppendToolResult is the inverse of [SplitResult] for a task of a tool of our extension,
// without the resultType. It reports false if the task did not end with a result.
func (t *Task) AppendToolResult(dst []byte) ([]byte, bool) {
	rest := extractMetadata(t.Metadata, keyResult)
	if t.Status.State != Completed && (t.Status.State != Failed || !jsonrpc.IsTrue(jsonrpc.Get(rest, "isError"))) {
		return dst, false
	}
	var structured []byte
	dst = append(dst, `{"content":[`...)
	for _, a := range t.Artifacts {
		for i := range a.Parts {
			if p := &a.Parts[i]; p.IsStructuredContent() {
				structured = p.Value
			} else {
				dst = append(p.AppendBlock(dst), ',')
			}
		}
	}
	if structured == nil {
		structured = jsonrpc.Get(rest, "structuredContent")
	}
	dst = appendMember(append(closeJSON(dst, ']'), ','), `"structuredContent":`, structured)
	rest = omitKeys(rest, "content", "structuredContent", "resultType")
	if rest != nil {
		return append(dst, rest[1:]...), true
	}
	return closeJSON(dst, '}'), true
}

// IsStructuredContent reports whether [SplitResult] made p of a result's structuredContent.
func (p *Part) IsStructuredContent() bool {
	return p.Kind == DataPart && extractMetadata(p.Metadata, keyStructured) != nil
}

// NewErrorMetadata returns the task metadata that carries a JSON-RPC error object.
func NewErrorMetadata(rpcError []byte) []byte { return embedMetadata(keyError, rpcError) }

// ToolError is the inverse of [NewErrorMetadata], or returns nil.
func (t *Task) ToolError() *jsonrpc.Error {
	e, raw := new(jsonrpc.Error), extractMetadata(t.Metadata, keyError)
	if !jsonrpc.IsObject(raw) || json.Unmarshal(raw, e) != nil {
		return nil
	}
	return e
}

// NewProgressMessage returns the working status's message for the params of a progress
// notification.
func NewProgressMessage(params []byte) Message {
	text := nonEmpty(jsonrpc.Get(params, "message"))
	if text == nil {
		summary := string(jsonrpc.Get(params, "progress"))
		if total := jsonrpc.Get(params, "total"); total != nil {
			summary += " of " + string(total)
		}
		text = jsonrpc.String(summary)
	}
	return Message{Role: Agent, Parts: []Part{{Value: text}}, Metadata: embedMetadata(keyProgress, omitKeys(params, "progressToken"))}
}

// ProgressParams is the inverse of [NewProgressMessage], without the progressToken, or returns nil.
func (m *Message) ProgressParams() []byte { return m.extractObject(keyProgress) }

// NewElicitationStatus returns the status for the params of an elicitation: for a form,
// input-required with the message as text and the schema as data, and for a
// URL, auth-required.
func NewElicitationStatus(params []byte) Status {
	text := string(jsonrpc.Text(jsonrpc.Get(params, "message")))
	m := Message{Role: Agent, Metadata: embedMetadata(keyElicitation, params)}
	if string(jsonrpc.Text(jsonrpc.Get(params, "mode"))) == "url" {
		m.Parts = []Part{NewTextPart(text + "\n" + string(jsonrpc.Text(jsonrpc.Get(params, "url"))))}
		return Status{State: AuthRequired, Message: m}
	}
	m.Parts = []Part{NewTextPart(text)}
	if schema := jsonrpc.Get(params, "requestedSchema"); schema != nil {
		m.Parts = append(m.Parts, NewSchemaPart(schema))
	}
	return Status{State: InputRequired, Message: m}
}

// NewSchemaPart returns the part that holds the schema of the requested input.
func NewSchemaPart(schema []byte) Part {
	return Part{Kind: DataPart, Value: schema, MediaType: jsonMediaType}
}

// Elicitation is the inverse of [NewElicitationStatus], or returns nil.
func (m *Message) Elicitation() []byte { return m.extractObject(keyElicitation) }

// NewElicitationResponse returns the message for the result of an elicitation that
// [Message.Elicitation] gave, whether accepted, declined or cancelled.
func NewElicitationResponse(result []byte) Message {
	part := NewTextPart(string(jsonrpc.Text(jsonrpc.Get(result, "action"))))
	if content := jsonrpc.Get(result, "content"); jsonrpc.IsObject(content) {
		part = Part{Kind: DataPart, Value: content}
	}
	return Message{Role: User, Parts: []Part{part}, Metadata: embedMetadata(keyElicitationResult, result)}
}

// ElicitationResult is the inverse of [NewElicitationResponse], or returns nil.
func (m *Message) ElicitationResult() []byte { return m.extractObject(keyElicitationResult) }

func (m *Message) extractObject(key string) []byte {
	if value := extractMetadata(m.Metadata, key); jsonrpc.IsObject(value) {
		return value
	}
	return nil
}
