// Package a2a holds the Agent2Agent protocol in one form, and translates the
// wire's dialects to and from it, for clients and servers alike.
//
// Every []byte field is raw JSON, so a string keeps its quotes, and nil is
// absent. What a Read method fills in refers to the bytes that it was given,
// which must have passed [jsonrpc.Validate]. Readers tell dialects apart by
// shape, and reuse their receiver's slices; writers are told the dialect.
package a2a

import "github.com/agentbridge/agentbridge/jsonrpc"

// Dialect is a family of revisions that share a wire form.
type Dialect uint8

// The dialects. Their numbers are stored.
const (
	V1    Dialect = iota // 1.0
	V03                  // 0.2 and 0.3 over JSON-RPC
	Draft                // 0.1
	// V03Proto is 0.3 over HTTP+JSON and gRPC: the ProtoJSON of its protobuf
	// schema. Only a client's half is implemented: writing requests, and
	// [Event.ReadDialect].
	V03Proto
)

// String returns the version that names d in cards and in [VersionHeader].
func (d Dialect) String() string { return [...]string{"1.0", "0.3", "0.1", "0.3"}[d] }

// Names that A2A gives to HTTP headers, paths and media types.
const (
	VersionHeader    = "A2A-Version"
	ExtensionsHeader = "A2A-Extensions"
	// LegacyExtensionsHeader is ExtensionsHeader before 1.0.
	LegacyExtensionsHeader = "X-A2A-Extensions"
	CardPath               = "/.well-known/agent-card.json"
	LegacyCardPath         = "/.well-known/agent.json" // before 0.3
	ContentType            = "application/a2a+json"
)

// State is the lifecycle state of a task.
type State uint8

// The states, numbered as in the 1.0 schema.
const (
	Unknown State = iota
	Submitted
	Working
	Completed
	Failed
	Canceled
	InputRequired
	Rejected
	AuthRequired
)

var stateNames = [...]struct{ v1, legacy string }{
	Unknown:       {"TASK_STATE_UNSPECIFIED", "unknown"},
	Submitted:     {"TASK_STATE_SUBMITTED", "submitted"},
	Working:       {"TASK_STATE_WORKING", "working"},
	Completed:     {"TASK_STATE_COMPLETED", "completed"},
	Failed:        {"TASK_STATE_FAILED", "failed"},
	Canceled:      {"TASK_STATE_CANCELED", "canceled"},
	InputRequired: {"TASK_STATE_INPUT_REQUIRED", "input-required"},
	Rejected:      {"TASK_STATE_REJECTED", "rejected"},
	AuthRequired:  {"TASK_STATE_AUTH_REQUIRED", "auth-required"},
}

// String returns the state's name in 0.3, which is the one used in messages.
func (s State) String() string { return stateNames[s].legacy }

// Terminal reports whether a task in this state can no longer change.
func (s State) Terminal() bool {
	return s == Completed || s == Failed || s == Canceled || s == Rejected
}

// Interrupted reports whether a task in this state waits for its client.
func (s State) Interrupted() bool { return s == InputRequired || s == AuthRequired }

// EndsStream reports whether the state is terminal or interrupted, which ends a
// blocking send and its stream.
func (s State) EndsStream() bool { return s.Terminal() || s.Interrupted() }

func (s State) wireName(d Dialect) string {
	switch {
	case d == V1:
		return stateNames[s].v1
	case d == Draft && s == Rejected:
		return Failed.String()
	case d == Draft && s == AuthRequired:
		return InputRequired.String()
	}
	return s.String()
}

// parseState reads a state of any dialect, by name or, as ProtoJSON allows, by
// number.
func parseState(value []byte) (State, bool) {
	if len(value) == 1 && State(value[0]-'0') <= AuthRequired {
		return State(value[0] - '0'), true
	}
	name := jsonrpc.Text(value)
	for s, names := range stateNames {
		if string(name) == names.v1 || string(name) == names.legacy {
			return State(s), true
		}
	}
	if string(name) == "TASK_STATE_CANCELLED" || string(name) == "cancelled" {
		return Canceled, true // 0.3's protobuf schema spells it so
	}
	return Unknown, false
}

// PartKind says what a part's value is.
type PartKind uint8

// The kinds of part.
const (
	TextPart PartKind = iota // a string
	RawPart                  // a file's bytes, as a base64 string
	URLPart                  // a file's address, as a string
	DataPart                 // any JSON
)

// Part is one piece of a message or an artifact.
type Part struct {
	Kind                          PartKind
	Value                         []byte
	Filename, MediaType, Metadata []byte
}

// NewTextPart returns a text part.
func NewTextPart(text string) Part { return Part{Value: jsonrpc.String(text)} }

// Role says who wrote a message.
type Role uint8

// The roles. The zero Role is neither.
const (
	User Role = iota + 1
	Agent
)

// Message is one message of a conversation.
type Message struct {
	ID, ContextID, TaskID            []byte
	Role                             Role
	Parts                            []Part
	Metadata, Extensions, References []byte
}

// Artifact is an output of a task. The draft's index is read as its ID.
type Artifact struct {
	ID, Name, Description []byte
	Parts                 []Part
	Metadata, Extensions  []byte
}

// Status is a task's state and the agent's message about it.
type Status struct {
	State     State
	Message   Message // absent if it has no parts
	Timestamp []byte
}

// Task is a unit of work. The draft's sessionId is its ContextID.
type Task struct {
	ID, ContextID []byte
	Status        Status
	Artifacts     []Artifact
	History       []Message
	Metadata      []byte

	artifactIndex *artifactIndex // nil until there are many artifacts
}

// EventKind says which fields of an [Event] are valid.
type EventKind uint8

// The kinds of event.
const (
	TaskEvent     EventKind = iota // all of Task
	MessageEvent                   // Message
	StatusEvent                    // ID, ContextID, Metadata, Status, Final
	ArtifactEvent                  // ID, ContextID, Metadata, Artifact, Append, LastChunk
)

// Event is an item of a stream, the result of a send, or a push notification.
type Event struct {
	Kind EventKind
	Task
	Message           Message
	Artifact          Artifact
	Append, LastChunk bool
	Final             bool // the stream ends here; 1.0 does not say
}
