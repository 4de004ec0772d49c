package core

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"

	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Message is a JSON-RPC message and the positions of the members of its params
// that routing needs. Each is raw JSON within Raw, or nil.
type Message struct {
	jsonrpc.Message

	// Name is what a request is about: the name of a tool or prompt, the uri of
	// a resource, or a taskId.
	Name      []byte
	Arguments []byte
	// Task is set on a legacy request that is to run as a task.
	Task []byte
	// RequestState and InputResponses mark the retry of a modern request.
	RequestState, InputResponses []byte
	// RequestID is the request that notifications/cancelled names.
	RequestID []byte
	// ProgressToken comes from a request's _meta, or from a progress
	// notification's params.
	ProgressToken []byte

	Meta                                            []byte
	Version, Capabilities, LogLevel, SubscriptionID []byte // members of Meta

	Annotations
}

// Annotations is what the bridge itself knows about a message. It never comes
// from the wire, so no peer can forge it. Copies and edits of a message keep it.
type Annotations struct {
	// Cause is the error that a response was built from; see [NewError].
	Cause error
	// InputClosed, if set on an input_required result, ends when the server stops
	// waiting for that input. A retry without responses then gets the outcome.
	InputClosed context.Context
	// RunsAsTask marks a request that a layer or a frontend above runs as a task,
	// so that no client's request timeout applies to it.
	RunsAsTask bool
	// NamePrefix, on a list request, says that only the names with this prefix
	// are needed. On the response, it says that the list holds only those.
	NamePrefix string
	// HiddenNames, on a page of tools, are those that a policy has removed from it.
	HiddenNames []string
	// Scopes, on a tool call from a frontend, are those of its caller's credential.
	Scopes []string
}

// Parse validates data and fills m; see [jsonrpc.Message.Parse]. It rejects routing
// keys that a server could read differently than we do.
func (m *Message) Parse(data []byte) error {
	*m = Message{}
	if err := m.Message.Parse(data); err != nil {
		return err
	}
	return m.scanRoutingKeys()
}

// Scan is [Message.Parse] for data that was built from validated parts; see [jsonrpc.Message.Scan].
func (m *Message) Scan(data []byte) error {
	*m = Message{}
	if err := m.Message.Scan(data); err != nil {
		return err
	}
	return m.scanRoutingKeys()
}

func (m *Message) scanRoutingKeys() error {
	if m.Params == nil {
		return nil
	}
	if err := m.scanParams(); err != nil || m.Meta == nil {
		return err
	}
	var token []byte
	err := jsonrpc.Pick(m.Meta, jsonrpc.NewField("progressToken", &token),
		jsonrpc.NewField(MetaVersion, &m.Version), jsonrpc.NewField(MetaCapabilities, &m.Capabilities),
		jsonrpc.NewField(MetaLogLevel, &m.LogLevel), jsonrpc.NewField(MetaSubscriptionID, &m.SubscriptionID))
	if m.Kind == jsonrpc.Request && !jsonrpc.IsNull(token) {
		m.ProgressToken = token
	}
	return err
}

func (m *Message) scanParams() error {
	meta := jsonrpc.NewField("_meta", &m.Meta)
	state, responses := jsonrpc.NewField("requestState", &m.RequestState), jsonrpc.NewField("inputResponses", &m.InputResponses)
	switch string(m.Method) {
	case MethodCallTool, MethodGetPrompt:
		return m.Pick(m.Params, jsonrpc.NewField("name", &m.Name), jsonrpc.NewField("arguments", &m.Arguments),
			meta, jsonrpc.NewField("task", &m.Task), state, responses)
	case MethodRead, MethodSubscribe, MethodUnsubscribe, MethodResourceUpdated:
		return m.Pick(m.Params, jsonrpc.NewField("uri", &m.Name), meta, state, responses)
	case MethodGetTask, MethodUpdateTask, MethodCancelTask, MethodTaskResult, MethodTaskStatus:
		return m.Pick(m.Params, jsonrpc.NewField("taskId", &m.Name), meta, responses)
	case MethodProgress:
		return m.Pick(m.Params, jsonrpc.NewField("progressToken", &m.ProgressToken), meta)
	case MethodCancelled:
		return m.Pick(m.Params, jsonrpc.NewField("requestId", &m.RequestID), meta)
	}
	return m.Pick(m.Params, meta)
}

// Clone returns a copy of m that owns its bytes.
func (m *Message) Clone() *Message { return new(Builder).scan(bytes.Clone(m.Raw), m.Annotations) }

// Cancelled reports whether m is the response [ErrCancelled].
func (m *Message) Cancelled() bool { return errors.Is(m.Cause, ErrCancelled) }

// DeclaresTasks reports whether a modern request declares the tasks extension.
func (m *Message) DeclaresTasks() bool {
	return jsonrpc.Get(m.Capabilities, "extensions", ExtensionTasks) != nil
}

// ResultType returns the resultType of a modern response. It is [ResultComplete]
// for an error, and for a type that we do not know.
func (m *Message) ResultType() string {
	// Returning the constants avoids an allocation.
	switch string(m.Get(m.Result, "resultType")) {
	case ResultInputRequired:
		return ResultInputRequired
	case ResultTask:
		return ResultTask
	}
	return ResultComplete
}

// ContinuesWork reports whether a request is about a call made earlier. A drain
// lets it pass, as it may be waiting for that call.
func (m *Message) ContinuesWork() bool {
	return m.NamesTask() || m.RequestState != nil
}

// NewInputRequestID returns, as JSON, an id for a request from a server to a
// client. It is unguessable, and unique across connections and restarts, so a
// late response never matches another request.
func NewInputRequestID() []byte { return jsonrpc.String(rand.Text()) }

// Address is how a client recognises the messages of one of its calls.
type Address struct {
	ID, ProgressToken []byte // raw JSON
	// Listen marks a subscriptions/listen call, whose result repeats its id.
	Listen bool
}

// Set copies the address of a request, reusing a's memory.
func (a *Address) Set(request *Message) {
	a.ID = append(a.ID[:0], request.ID...)
	a.ProgressToken = append(a.ProgressToken[:0], request.ProgressToken...)
	a.Listen = request.Is(MethodListen)
}

// Edits returns what turns m, as delivered to the call's sink, into the message
// for its client. It reports false for progress that the client did not ask for.
func (a *Address) Edits(m *Message) (edits [2]jsonrpc.Edit, shouldDeliver bool) {
	switch m.Kind {
	case jsonrpc.Response:
		edits[0] = jsonrpc.Edit{Old: m.ID, New: a.ID}
		if a.Listen {
			edits[1] = jsonrpc.Edit{Old: m.Get(m.Result, "_meta", MetaSubscriptionID), New: a.ID}
		}
	case jsonrpc.Notification:
		edits[0] = jsonrpc.Edit{Old: m.ProgressToken, New: a.ProgressToken}
		edits[1] = jsonrpc.Edit{Old: m.SubscriptionID, New: a.ID}
		return edits, m.ProgressToken == nil || len(a.ProgressToken) > 0
	case jsonrpc.Request: // an input request keeps its own id
	}
	return edits, true
}

// Append appends m as [Address.Edits] makes it, or nothing if the client did not ask for it.
// Nothing else may refer to dst's memory, which is released to a pool if it is too small.
func (a *Address) Append(dst []byte, m *Message) []byte {
	edits, shouldDeliver := a.Edits(m)
	if !shouldDeliver {
		return dst
	}
	dst = buffer.Grow(dst, len(m.Raw)+2*len(a.ID)+len(a.ProgressToken))
	return jsonrpc.AppendSpliced(dst, m.Raw, edits[:]...)
}

// IsSetupOrList reports whether a request only opens a session or lists what
// the server offers, so that any process with the same handshake can serve it.
func (m *Message) IsSetupOrList() bool {
	switch string(m.Method) {
	case MethodInitialize, MethodPing, MethodSetLevel, MethodListTools, MethodListPrompts, MethodListResources, MethodListTemplates, MethodListSkills:
		return true
	}
	return false
}
