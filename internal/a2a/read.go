package a2a

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Read fills e from a JSON-RPC result or an HTTP+JSON body that holds a task, a
// message or an update, wrapped or bare. So it reads the response to a send, a
// get and a cancel as well as an item of a stream. The error is a
// [*jsonrpc.Error].
func (e *Event) Read(value []byte) error { return e.ReadDialect(value, V1) }

// ReadDialect is [Event.Read] for a client that may speak [V03Proto], the one
// dialect whose data parts cannot be recognised by their shape.
func (e *Event) ReadDialect(value []byte, d Dialect) error {
	*e = Event{
		Artifacts: e.Artifacts[:0], History: e.History[:0], Status: Status{Message: e.Status.Message.cleared()},
		Message:  e.Message.cleared(),
		Artifact: Artifact{Parts: e.Artifact.Parts[:0]},
	}
	r := reader{isV03Proto: d == V03Proto}
	r.readEvent(e, value, true)
	return r.err
}

func (m *Message) cleared() Message { return Message{Parts: m.Parts[:0]} }

// reader records the first error and continues.
type reader struct {
	params     []byte // of the request, if it reads one
	isV03Proto bool
	err        error
}

// failField records an error for the field with the given path.
func (r *reader) failField(field, message string) {
	if r.err == nil {
		r.err = NewInvalidParamError(field, "%s", message)
	}
}

// failValue records an error for a value within params.
func (r *reader) failValue(value []byte, format string, args ...any) {
	const maxDepth = 4 // as in message.parts[0].file.name
	if r.err == nil {
		path, _ := findPath(value, r.params, maxDepth)
		r.failField(strings.TrimPrefix(path, "."), fmt.Sprintf(format, args...))
	}
}

// findPath returns the path of value, which must be a subslice of within.
func findPath(value, within []byte, depth int) (path string, found bool) {
	found = len(value) > 0 && len(within) > 0 && &value[0] == &within[0]
	if found || depth == 0 {
		return "", found
	}
	for key, inner := range jsonrpc.Members(within) {
		path, found = findPath(value, inner, depth-1)
		if found {
			return "." + string(jsonrpc.Text(key)) + path, true
		}
	}
	index := 0
	for inner := range jsonrpc.Elements(within) {
		path, found = findPath(value, inner, depth-1)
		if found {
			return fmt.Sprintf("[%d]%s", index, path), true
		}
		index++
	}
	return "", false
}

// expectType returns value if it is of the right type, and otherwise nil.
func (r *reader) expectType(ok bool, key, value []byte, want string) []byte {
	if !ok {
		r.failValue(value, "%q must be %s", string(key), want)
		return nil
	}
	return value
}

// readString reads a string. Protobuf cannot tell an empty one from none.
func (r *reader) readString(key, value []byte) []byte {
	if string(value) == `""` {
		return nil
	}
	return r.expectType(jsonrpc.IsString(value), key, value, "a string")
}

func (r *reader) readObject(key, value []byte) []byte {
	return r.expectType(jsonrpc.IsObject(value), key, value, "an object")
}

func (r *reader) readArray(key, value []byte) []byte {
	return r.expectType(jsonrpc.IsArray(value), key, value, "an array")
}

// readBool and readCount also accept strings, the only type in a URL query.
func (r *reader) readBool(key, value []byte) bool {
	word := bytes.Trim(value, `"`)
	r.expectType(string(word) == "true" || string(word) == "false", key, value, "true or false")
	return string(word) == "true"
}

func (r *reader) readCount(key, value []byte) *int {
	n, err := strconv.ParseUint(string(bytes.Trim(value, `"`)), 10, 31)
	r.expectType(err == nil, key, value, "a whole number, not negative")
	return new(int(n))
}

// protoMembers yields an object's unquoted keys and its values as ProtoJSON reads
// them: snake_case is camelCase, and null is absent.
func protoMembers(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for key, value := range jsonrpc.Members(object) {
			if !jsonrpc.IsNull(value) && !yield(toCamelCase(jsonrpc.Text(key)), value) {
				return
			}
		}
	}
}

func toCamelCase(key []byte) []byte {
	if bytes.IndexByte(key, '_') < 0 {
		return key
	}
	out := make([]byte, 0, len(key))
	for i, c := range key {
		if i > 0 && key[i-1] == '_' && 'a' <= c && c <= 'z' {
			out[len(out)-1] = c - 'a' + 'A'
		} else {
			out = append(out, c)
		}
	}
	return out
}

func (r *reader) readEvent(e *Event, object []byte, outermost bool) {
	var wrapped []byte
	var status, artifact, parts, update bool
	for key, value := range protoMembers(object) {
		switch string(key) {
		case "task", "message", "statusUpdate", "artifactUpdate":
			wrapped = value
		case "id":
			e.ID = r.readString(key, value)
		case "taskId":
			e.ID, update = r.readString(key, value), true
		case "contextId", "sessionId":
			e.ContextID = r.readString(key, value)
		case "status":
			r.readStatus(&e.Status, r.readObject(key, value))
			status = true
		case "final":
			e.Final, update = r.readBool(key, value), true
		case "artifacts":
			for element := range jsonrpc.Elements(r.readArray(key, value)) {
				r.readArtifact(growSlice(&e.Artifacts), e, r.readObject(key, element))
			}
		case "history", "messages": // the second is what tutorials on the draft wrote
			for element := range jsonrpc.Elements(r.readArray(key, value)) {
				r.readMessage(growSlice(&e.History), r.readObject(key, element))
			}
		case "artifact":
			r.readArtifact(&e.Artifact, e, r.readObject(key, value))
			artifact = true
		case "append":
			e.Append = r.readBool(key, value)
		case "lastChunk":
			e.LastChunk = r.readBool(key, value)
		case "parts":
			parts = true
		case "content":
			parts = parts || r.isV03Proto
		case "metadata":
			e.Metadata = r.readObject(key, value)
		}
	}
	switch {
	case artifact:
		e.Kind = ArtifactEvent
	case status && update:
		e.Kind = StatusEvent
	case status:
		e.Kind, e.Append, e.LastChunk = TaskEvent, false, false
	case parts:
		e.Kind = MessageEvent
		r.readMessage(&e.Message, object)
		return
	case jsonrpc.IsObject(wrapped) && outermost:
		r.readEvent(e, wrapped, false)
		return
	default:
		r.failValue(object, "neither a task, a message nor an update: %.100s", object)
	}
	if e.ID == nil {
		r.failField("id", "a task or an update needs the task's id")
	}
}

// growSlice extends a slice by an element that may hold an earlier one's values,
// so that its memory is used again.
func growSlice[T any](s *[]T) *T {
	if len(*s) < cap(*s) {
		*s = (*s)[:len(*s)+1]
	} else {
		*s = append(*s, *new(T))
	}
	return &(*s)[len(*s)-1]
}

func (r *reader) readStatus(s *Status, object []byte) {
	for key, value := range protoMembers(object) {
		switch string(key) {
		case "state":
			s.State, _ = parseState(value) // a later revision's state is Unknown
		case "message":
			r.readMessage(&s.Message, r.readObject(key, value))
		case "timestamp":
			s.Timestamp = r.readString(key, value)
		}
	}
}

func (r *reader) readMessage(m *Message, object []byte) {
	*m = m.cleared()
	for key, value := range protoMembers(object) {
		switch string(key) {
		case "messageId":
			m.ID = r.readString(key, value)
		case "contextId":
			m.ContextID = r.readString(key, value)
		case "taskId":
			m.TaskID = r.readString(key, value)
		case "role":
			switch string(value) {
			case `"ROLE_USER"`, `"user"`, "1":
				m.Role = User
			case `"ROLE_AGENT"`, `"agent"`, "2":
				m.Role = Agent
			}
		case "parts":
			m.Parts = r.readParts(m.Parts[:0], key, value)
		case "content":
			if r.isV03Proto {
				m.Parts = r.readParts(m.Parts[:0], key, value)
			}
		case "metadata":
			m.Metadata = r.readObject(key, value)
		case "extensions":
			m.Extensions = r.readArray(key, value)
		case "referenceTaskIds":
			m.References = r.readArray(key, value)
		}
	}
}

// readArtifact sets in e the chunk flags that the draft keeps in the artifact.
func (r *reader) readArtifact(a *Artifact, e *Event, object []byte) {
	*a = Artifact{Parts: a.Parts[:0]}
	for key, value := range protoMembers(object) {
		switch string(key) {
		case "artifactId":
			a.ID = r.readString(key, value)
		case "index":
			if a.ID == nil {
				a.ID = jsonrpc.String(value)
			}
		case "name":
			a.Name = r.readString(key, value)
		case "description":
			a.Description = r.readString(key, value)
		case "parts":
			a.Parts = r.readParts(a.Parts[:0], key, value)
		case "metadata":
			a.Metadata = r.readObject(key, value)
		case "extensions":
			a.Extensions = r.readArray(key, value)
		case "append":
			e.Append = r.readBool(key, value)
		case "lastChunk":
			e.LastChunk = r.readBool(key, value)
		}
	}
}

func (r *reader) readParts(parts []Part, key, array []byte) []Part {
	for element := range jsonrpc.Elements(r.readArray(key, array)) {
		var p Part
		r.readPart(&p, element)
		if p.Value == nil && jsonrpc.IsNull(jsonrpc.Get(element, "data")) {
			p.Kind, p.Value = DataPart, []byte("null")
		}
		if p.Value == nil {
			r.failValue(element, "a part needs one of text, data, a file's bytes and its URL")
			break
		}
		if p.Kind == DataPart && jsonrpc.IsTrue(jsonrpc.Get(p.Metadata, boxedKey)) {
			p.unboxData()
		}
		parts = append(parts, p)
	}
	return parts
}

func (r *reader) readPart(p *Part, object []byte) {
	for key, value := range protoMembers(object) {
		switch string(key) {
		case "text":
			r.readContent(p, TextPart, key, value)
		case "raw", "bytes":
			r.readContent(p, RawPart, key, value)
		case "fileWithBytes":
			r.readContent(p, RawPart, key, value)
			p.Value = decodeV03ProtoFile(p.Value)
		case "url", "uri", "fileWithUri":
			r.readContent(p, URLPart, key, value)
		case "data":
			if r.isV03Proto {
				value = unwrapV03ProtoData(value)
			}
			r.readContent(p, DataPart, key, value)
		case "file":
			if jsonrpc.Get(value, "file") == nil {
				r.readPart(p, value)
			}
		case "filename", "name":
			p.Filename = r.readString(key, value)
		case "mediaType", "mimeType":
			p.MediaType = r.readString(key, value)
		case "metadata":
			p.Metadata = r.readObject(key, value)
		}
	}
}

func (r *reader) readContent(p *Part, kind PartKind, key, value []byte) {
	if p.Value != nil {
		r.failValue(value, "a part holds only one of text, data, a file's bytes and its URL")
	}
	p.Kind, p.Value = kind, r.expectType(kind == DataPart || jsonrpc.IsString(value), key, value, "a string")
}

// Before 1.0, data had to be an object. The official SDKs send other data as
// {"value": data}, and say so under this key in the part's metadata.
const boxedKey = "data_part_compat"

func (p *Part) boxData() {
	p.Value = jsonrpc.Object(jsonrpc.NewMember("value", p.Value))
	p.Metadata = jsonrpc.AppendObject(nil, p.Metadata, jsonrpc.NewMember(boxedKey, []byte("true")))
}

func (p *Part) unboxData() {
	if value := jsonrpc.Get(p.Value, "value"); value != nil {
		p.Value, p.Metadata = value, omitKeys(p.Metadata, boxedKey)
	}
}

// omitKeys returns object without the given keys, or nil if nothing is left.
func omitKeys(object []byte, keys ...string) []byte {
	var rest []byte
	for key, value := range jsonrpc.Members(object) {
		if !slices.Contains(keys, string(jsonrpc.Text(key))) {
			rest = append(append(append(append(rest, ','), key...), ':'), value...)
		}
	}
	if rest == nil {
		return nil
	}
	rest[0] = '{'
	return append(rest, '}')
}
