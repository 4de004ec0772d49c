package a2a

import (
	"time"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Request is the parameters of any operation.
type Request struct {
	Op     Op
	Tenant []byte
	// TaskID is the task that the operation is about. A send has its task and
	// its context in Message instead, also in the draft.
	TaskID        []byte
	Message       Message
	Metadata      []byte
	Immediate     bool // a send returns without waiting for a terminal or interrupted state
	HistoryLength *int
	Push          PushConfig // of a send, if it has a URL, or of a push operation
	Filter        Filter
}

// Filter is the parameters of a list.
type Filter struct {
	ContextID, PageToken []byte
	State                State
	PageSize             *int
	Since                time.Time
	Artifacts            bool
}

// PushConfig says where a task's updates are posted.
// The tags are its stored form.
type PushConfig struct {
	ID          []byte `json:"ID"`
	URL         []byte `json:"URL"`
	Token       []byte `json:"Token"`
	Scheme      []byte `json:"Scheme"`
	Credentials []byte `json:"Credentials"`
}

// Read fills r from the params of a JSON-RPC request. The error is a
// [*jsonrpc.Error].
func (r *Request) Read(op Op, d Dialect, params []byte) error {
	return r.readParams(Route{Op: op}, d, params)
}

// ReadHTTP fills r from an HTTP+JSON request, whose params are its body or an
// object of its query's strings.
func (r *Request) ReadHTTP(route Route, params []byte) error { return r.readParams(route, V1, params) }

func (r *Request) readParams(route Route, d Dialect, params []byte) error {
	*r = Request{Op: route.Op, Message: r.Message.cleared()}
	rd := reader{params: params}
	if params != nil && !jsonrpc.IsObject(params) {
		rd.failField("params", "the parameters must be an object")
	}
	rd.readRequest(r, params)
	sends, pushes := r.Op == Send || r.Op == Stream, SetPush <= r.Op && r.Op <= DeletePush
	switch {
	case d == V1 && pushes: // "id" is the configuration's
		r.TaskID = nil
		rd.readPushConfig(r, params)
	case d == Draft && sends:
		r.Message.TaskID, r.Message.ContextID = r.TaskID, r.Filter.ContextID
	}
	if route.TaskID != nil {
		r.TaskID = route.TaskID
	}
	if route.ConfigID != nil {
		r.Push.ID = route.ConfigID
	}
	switch {
	case sends && len(r.Message.Parts) == 0:
		rd.failField("message.parts", `a "message" with at least one part is required`)
	case sends && r.Message.Role == 0:
		rd.failField("message.role", `the message needs the user's "role"`)
	case sends && d != Draft && r.Message.ID == nil:
		rd.failField("message.messageId", `the message needs a "messageId"`)
	case r.TaskID == nil && (sends && d == Draft || r.Op == Get || r.Op == Cancel || r.Op == Subscribe):
		rd.failField("id", "the task's id is required")
	case r.TaskID == nil && pushes:
		rd.failField("taskId", "the task's id is required")
	case r.Op == SetPush && r.Push.URL == nil:
		rd.failField("url", `the push configuration needs a "url"`)
	case r.Push.ID == nil && (r.Op == DeletePush || r.Op == GetPush && d == V1):
		rd.failField("id", "the push configuration's id is required")
	}
	return rd.err
}

func (r *reader) readRequest(q *Request, object []byte) {
	for key, value := range protoMembers(object) {
		switch string(key) {
		case "message":
			r.readMessage(&q.Message, r.readObject(key, value))
		case "configuration":
			for key, value := range protoMembers(r.readObject(key, value)) {
				r.readSetting(q, key, value)
			}
		case "metadata":
			q.Metadata = r.readObject(key, value)
		case "tenant":
			q.Tenant = r.readString(key, value)
		case "id", "taskId":
			q.TaskID = r.readString(key, value)
		case "pushNotificationConfigId":
			q.Push.ID = r.readString(key, value)
		default:
			r.readSetting(q, key, value)
			r.readFilter(&q.Filter, key, value)
		}
	}
}

// readSetting reads what some dialects keep in a send's configuration, and others
// beside it.
func (r *reader) readSetting(q *Request, key, value []byte) {
	switch string(key) {
	case "returnImmediately":
		q.Immediate = r.readBool(key, value)
	case "blocking":
		q.Immediate = !r.readBool(key, value)
	case "historyLength":
		q.HistoryLength = r.readCount(key, value)
	case "taskPushNotificationConfig", "pushNotificationConfig", "pushNotification":
		r.readPushConfig(q, r.readObject(key, value))
		if q.Push.URL == nil {
			r.failValue(value, `the push configuration needs a "url"`)
		}
	}
}

func (r *reader) readFilter(f *Filter, key, value []byte) {
	switch string(key) {
	case "contextId", "sessionId":
		f.ContextID = r.readString(key, value)
	case "status":
		state, ok := parseState(value)
		r.expectType(ok, key, value, "a task state, such as TASK_STATE_WORKING")
		f.State = state
	case "pageSize":
		f.PageSize = r.readCount(key, value)
	case "pageToken":
		f.PageToken = r.readString(key, value)
	case "statusTimestampAfter":
		r.expectType(f.Since.UnmarshalText(jsonrpc.Text(value)) == nil, key, value, "a time, such as 2026-01-02T15:04:05Z")
	case "includeArtifacts":
		f.Artifacts = r.readBool(key, value)
	}
}

func (r *reader) readPushConfig(q *Request, object []byte) {
	for key, value := range protoMembers(object) {
		switch string(key) {
		case "taskId":
			q.TaskID = r.readString(key, value)
		case "id":
			q.Push.ID = r.readString(key, value)
		case "url":
			q.Push.URL = r.readString(key, value)
		case "token":
			q.Push.Token = r.readString(key, value)
		case "authentication":
			for key, value := range protoMembers(r.readObject(key, value)) {
				switch string(key) {
				case "schemes":
					for first := range jsonrpc.Elements(r.readArray(key, value)) {
						q.Push.Scheme = r.readString(key, first)
						break
					}
				case "scheme":
					q.Push.Scheme = r.readString(key, value)
				case "credentials":
					q.Push.Credentials = r.readString(key, value)
				}
			}
			if q.Push.Credentials != nil && q.Push.Scheme == nil {
				r.failValue(value, `credentials need a "scheme", such as Bearer`)
			}
		}
	}
}

// AppendParams appends the parameters of a send, stream, get, cancel or
// subscribe in dialect d.
func (r *Request) AppendParams(dst []byte, d Dialect) []byte {
	dst = append(dst, '{')
	if d == V1 {
		dst = appendMember(dst, `"tenant":`, r.Tenant)
	}
	switch {
	case r.Op != Send && r.Op != Stream && d == V03Proto:
		dst = appendMember(dst, `"name":`, jsonrpc.String("tasks/"+string(jsonrpc.Text(r.TaskID))))
	case r.Op != Send && r.Op != Stream:
		dst = appendCount(appendMember(dst, `"id":`, r.TaskID), `"historyLength":`, r.HistoryLength)
	case d == Draft:
		dst = appendMember(appendMember(dst, `"id":`, r.Message.TaskID), `"sessionId":`, r.Message.ContextID)
		dst = append(r.Message.AppendJSON(append(dst, `"message":`...), d), ',')
		dst = appendCount(dst, `"historyLength":`, r.HistoryLength)
	default:
		dst = append(r.Message.AppendJSON(append(dst, `"message":`...), d), `,"configuration":{`...)
		dst = appendIf(dst, d == V1 && r.Immediate, `"returnImmediately":true,`)
		// 0.2 requires the list of modes, and takes an empty one for any.
		dst = appendIf(dst, d == V03, `"acceptedOutputModes":[],`)
		dst = appendIf(dst, d != V1 && r.Immediate, `"blocking":false,`)
		dst = appendIf(dst, d != V1 && !r.Immediate, `"blocking":true,`)
		dst = append(closeJSON(appendCount(dst, `"historyLength":`, r.HistoryLength), '}'), ',')
	}
	return closeJSON(appendMember(dst, `"metadata":`, r.Metadata), '}')
}

// AppendJSON appends the configuration, as that of a task, in dialect d.
func (c *PushConfig) AppendJSON(dst, taskID []byte, d Dialect) []byte {
	dst = appendMember(append(dst, '{'), [...]string{V1: `"taskId":`, V03: `"taskId":`, Draft: `"id":`}[d], taskID)
	dst = appendIf(dst, d != V1, `"pushNotificationConfig":{`)
	dst = appendMember(appendMember(appendMember(dst, `"id":`, c.ID), `"url":`, c.URL), `"token":`, c.Token)
	if c.Scheme != nil {
		dst = append(dst, `"authentication":{`...)
		if d == V1 {
			dst = appendMember(dst, `"scheme":`, c.Scheme)
		} else {
			dst = append(closeJSON(appendMember(dst, `"schemes":[`, c.Scheme), ']'), ',')
		}
		dst = closeJSON(appendMember(dst, `"credentials":`, c.Credentials), '}')
	}
	return appendIf(closeJSON(dst, '}'), d != V1, "}")
}
