package a2a

import (
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The writers put a comma after each member and element, and closeJSON replaces the
// last one.
func closeJSON(dst []byte, bracket byte) []byte {
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, bracket)
}

// appendMember appends a member, given its quoted key and colon, unless value is empty.
func appendMember(dst []byte, key string, value []byte) []byte {
	if len(value) == 0 {
		return dst
	}
	return append(append(append(dst, key...), value...), ',')
}

func appendIf(dst []byte, condition bool, member string) []byte {
	if !condition {
		return dst
	}
	return append(dst, member...)
}

func appendCount(dst []byte, key string, n *int) []byte {
	if n == nil {
		return dst
	}
	return append(strconv.AppendInt(append(dst, key...), int64(*n), 10), ',')
}

// AppendTimestamp appends t as A2A writes times: quoted, in UTC, to the
// millisecond. Such values sort as their times do.
func AppendTimestamp(dst []byte, t time.Time) []byte {
	// This layout has a fast path in package time, and one with a fraction has none.
	dst = t.UTC().AppendFormat(append(dst, '"'), time.RFC3339)
	ms := t.Nanosecond() / 1e6
	return append(dst[:len(dst)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z', '"')
}

var (
	partKeys       = [...]string{TextPart: `"text":`, RawPart: `"raw":`, URLPart: `"url":`, DataPart: `"data":`}
	legacyPartKeys = [...]string{
		TextPart: `"text","text":`, RawPart: `"file","file":{"bytes":`,
		URLPart: `"file","file":{"uri":`, DataPart: `"data","data":`,
	}
	partTags = [...]string{V03: `{"kind":`, Draft: `{"type":`}
)

func appendPart(dst []byte, p Part, d Dialect) []byte {
	if d != V1 && p.Kind == DataPart && !jsonrpc.IsObject(p.Value) {
		p.boxData()
	}
	switch d {
	case V1:
		dst = appendMember(append(dst, '{'), partKeys[p.Kind], p.Value)
		dst = appendMember(appendMember(dst, `"filename":`, p.Filename), `"mediaType":`, p.MediaType)
	case V03Proto:
		dst = appendV03ProtoContent(append(dst, '{'), &p)
	default:
		dst = appendMember(append(dst, partTags[d]...), legacyPartKeys[p.Kind], p.Value)
		if p.Kind == RawPart || p.Kind == URLPart {
			dst = appendMember(appendMember(dst, `"name":`, p.Filename), `"mimeType":`, p.MediaType)
			dst = append(closeJSON(dst, '}'), ',')
		}
	}
	return closeJSON(appendMember(dst, `"metadata":`, p.Metadata), '}')
}

func appendParts(dst []byte, parts []Part, d Dialect) []byte {
	dst = appendIf(appendIf(dst, d != V03Proto, `"parts":[`), d == V03Proto, `"content":[`)
	for _, p := range parts {
		dst = append(appendPart(dst, p, d), ',')
	}
	return append(closeJSON(dst, ']'), ',')
}

// AppendJSON appends the message in dialect d.
func (m *Message) AppendJSON(dst []byte, d Dialect) []byte {
	dst = appendIf(append(dst, '{'), d == V03, `"kind":"message",`)
	if d != Draft {
		dst = appendMember(appendMember(appendMember(dst, `"messageId":`, m.ID), `"contextId":`, m.ContextID), `"taskId":`, m.TaskID)
		dst = appendMember(dst, `"extensions":`, m.Extensions)
	}
	if d == V1 || d == V03 {
		dst = appendMember(dst, `"referenceTaskIds":`, m.References)
	}
	switch isProto := d == V1 || d == V03Proto; {
	case isProto && m.Role == User:
		dst = append(dst, `"role":"ROLE_USER",`...)
	case isProto:
		dst = append(dst, `"role":"ROLE_AGENT",`...)
	case m.Role == User:
		dst = append(dst, `"role":"user",`...)
	default:
		dst = append(dst, `"role":"agent",`...)
	}
	return closeJSON(appendMember(appendParts(dst, m.Parts, d), `"metadata":`, m.Metadata), '}')
}

// appendUnclosed appends an artifact up to its closing brace.
func (a *Artifact) appendUnclosed(dst []byte, d Dialect, index int) []byte {
	dst = append(dst, '{')
	if d == Draft {
		dst = appendCount(dst, `"index":`, &index)
	} else {
		dst = appendMember(appendMember(dst, `"artifactId":`, a.ID), `"extensions":`, a.Extensions)
	}
	dst = appendMember(appendMember(dst, `"name":`, a.Name), `"description":`, a.Description)
	return appendMember(appendParts(dst, a.Parts, d), `"metadata":`, a.Metadata)
}

func appendStatus(dst []byte, s *Status, d Dialect) []byte {
	dst = append(append(append(dst, `"status":{"state":"`...), s.State.wireName(d)...), `",`...)
	if len(s.Message.Parts) > 0 {
		dst = append(s.Message.AppendJSON(append(dst, `"message":`...), d), ',')
	}
	return append(closeJSON(appendMember(dst, `"timestamp":`, s.Timestamp), '}'), ',')
}

// AppendJSON appends the bare task in dialect d, as a get or a cancel returns it.
func (t *Task) AppendJSON(dst []byte, d Dialect) []byte {
	dst = appendMember(appendIf(append(dst, '{'), d == V03, `"kind":"task",`), `"id":`, t.ID)
	if d == Draft {
		dst = appendMember(dst, `"sessionId":`, t.ContextID)
	} else {
		dst = appendMember(dst, `"contextId":`, t.ContextID)
	}
	dst = appendStatus(dst, &t.Status, d)
	if len(t.Artifacts) > 0 {
		dst = append(dst, `"artifacts":[`...)
		for i := range t.Artifacts {
			dst = append(closeJSON(t.Artifacts[i].appendUnclosed(dst, d, i), '}'), ',')
		}
		dst = append(closeJSON(dst, ']'), ',')
	}
	if len(t.History) > 0 {
		dst = append(dst, `"history":[`...)
		for i := range t.History {
			dst = append(t.History[i].AppendJSON(dst, d), ',')
		}
		dst = append(closeJSON(dst, ']'), ',')
	}
	return closeJSON(appendMember(dst, `"metadata":`, t.Metadata), '}')
}

var wrappers = [...]string{
	TaskEvent: `{"task":`, MessageEvent: `{"message":`,
	StatusEvent: `{"statusUpdate":`, ArtifactEvent: `{"artifactUpdate":`,
}

// AppendJSON appends the event in dialect d, as a send returns it or a stream
// carries it.
func (e *Event) AppendJSON(dst []byte, d Dialect) []byte {
	dst = appendIf(dst, d == V1, wrappers[e.Kind])
	switch e.Kind {
	case TaskEvent:
		dst = e.Task.AppendJSON(dst, d)
	case MessageEvent:
		dst = e.Message.AppendJSON(dst, d)
	case StatusEvent:
		dst = appendStatus(e.appendUpdateStart(dst, d, `"kind":"status-update",`), &e.Status, d)
		if d != V1 {
			dst = strconv.AppendBool(append(dst, `"final":`...), e.Final)
		}
		dst = closeJSON(dst, '}')
	case ArtifactEvent:
		dst = append(e.appendUpdateStart(dst, d, `"kind":"artifact-update",`), `"artifact":`...)
		dst = e.Artifact.appendUnclosed(dst, d, 0)
		if d == Draft {
			dst = closeJSON(e.appendChunkFlags(dst), '}')
		} else {
			dst = e.appendChunkFlags(append(closeJSON(dst, '}'), ','))
		}
		dst = closeJSON(dst, '}')
	}
	return appendIf(dst, d == V1, "}")
}

func (e *Event) appendUpdateStart(dst []byte, d Dialect, kind string) []byte {
	dst = appendIf(append(dst, '{'), d == V03, kind)
	if d == Draft {
		dst = appendMember(dst, `"id":`, e.ID)
	} else {
		dst = appendMember(appendMember(dst, `"taskId":`, e.ID), `"contextId":`, e.ContextID)
	}
	return appendMember(dst, `"metadata":`, e.Metadata)
}

func (e *Event) appendChunkFlags(dst []byte) []byte {
	return appendIf(appendIf(dst, e.Append, `"append":true,`), e.LastChunk, `"lastChunk":true,`)
}
