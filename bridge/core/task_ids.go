package core

import (
	"bytes"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The positions of a server's own task ids in messages, for the layers that rename them.

// NamesTask reports whether a request's Name is a task id.
func (m *Message) NamesTask() bool {
	return m.Is(MethodGetTask) || m.Is(MethodUpdateTask) || m.Is(MethodCancelTask) || m.Is(MethodTaskResult)
}

// ReturnsTask reports whether a request's result, if any, describes a task.
func (m *Message) ReturnsTask() bool {
	return m.Task != nil || m.Is(MethodGetTask) || m.Is(MethodCancelTask)
}

// RelatedTaskID returns the task id in a _meta object, or nil.
func RelatedTaskID(meta []byte) []byte { return jsonrpc.Get(meta, MetaRelatedTask, "taskId") }

// FindTaskIDs returns the task ids in a server's message as slices of m.Raw, of
// which some may be nil. ReturnsTask is [Message.ReturnsTask] of its request.
func FindTaskIDs(m *Message, returnsTask bool) [][]byte {
	if !bytes.Contains(m.Raw, []byte(`"taskId"`)) {
		return nil
	}
	body := m.Params
	if m.Kind == jsonrpc.Response {
		body = m.Result
	}
	ids := [][]byte{RelatedTaskID(jsonrpc.Get(body, "_meta"))}
	if m.Kind == jsonrpc.Response && (returnsTask || m.ResultType() == ResultTask) || m.Is(MethodTaskStatus) || m.Is(MethodTaskChanged) {
		ids = append(ids, jsonrpc.Get(body, "taskId"), jsonrpc.Get(body, "task", "taskId"))
	}
	return ids
}

// EditValues returns m with edit applied to each of values, which are slices of m.Raw.
func EditValues(m *Message, values [][]byte, edit func(value []byte) jsonrpc.Edit) *Message {
	if len(values) == 0 {
		return m
	}
	return new(Builder).Splice(m, listEdits(values, edit)...)
}

// DeliverEdited passes [EditValues] of m to sink, and holds a large response once.
func DeliverEdited(sink Sink, m *Message, values [][]byte, edit func(value []byte) jsonrpc.Edit) {
	if len(values) == 0 || m.Kind != jsonrpc.Response {
		sink.Deliver(EditValues(m, values, edit))
		return
	}
	scratch := AcquireScratch()
	defer ReleaseScratch(scratch)
	sink.Deliver(scratch.MoveSpliced(m, listEdits(values, edit)...))
}

func listEdits(values [][]byte, edit func(value []byte) jsonrpc.Edit) []jsonrpc.Edit {
	edits := make([]jsonrpc.Edit, len(values))
	for i, value := range values {
		edits[i] = edit(value)
	}
	return edits
}

// FilterTaskList returns a response to tasks/list with only the tasks whose id keep accepts.
func FilterTaskList(response *Message, keep func(id []byte) bool) *Message {
	if response.Result == nil {
		return response
	}
	var kept [][]byte
	for task := range jsonrpc.Elements(response.Get(response.Result, "tasks")) {
		if keep(jsonrpc.Get(task, "taskId")) {
			kept = append(kept, task)
		}
	}
	return new(Builder).With(response, jsonrpc.NewMember("tasks", jsonrpc.Array(kept)))
}
