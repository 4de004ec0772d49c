package tasks

import (
	"bytes"
	"errors"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The tasks extension of 2026-07-28.

var errExtensionUndeclared = &jsonrpc.Error{
	Code:    core.CodeMissingCapability,
	Message: "the request's capabilities must declare the extension " + core.ExtensionTasks,
	Data:    []byte(`{"requiredCapabilities":{"extensions":{"` + core.ExtensionTasks + `":{}}}}`),
}

func (c *conn) callModern(call core.Call) error {
	m := call.Request
	switch string(m.Method) {
	case core.MethodCallTool:
		if m.DeclaresTasks() {
			return c.startCandidate(call)
		}
	case core.MethodDiscover:
		return c.forwardCall(call, addTasksExtension)
	case core.MethodListen:
		if m.Get(m.Params, "notifications", "taskIds") != nil && !m.DeclaresTasks() {
			return core.Reject(call, errExtensionUndeclared)
		}
	case core.MethodTaskResult, core.MethodListTasks:
		return core.Rejectf(call, jsonrpc.CodeMethodNotFound, "%s is not part of %s; use %s", m.Method, core.Version20260728, core.MethodGetTask)
	case core.MethodGetTask, core.MethodUpdateTask, core.MethodCancelTask:
		if !m.DeclaresTasks() {
			return core.Reject(call, errExtensionUndeclared)
		}
		ref, ok := c.parseTaskID(m.Name)
		if !ok {
			return c.forwardCall(call, mapMethodNotFound)
		}
		return c.serveTaskRequest(call, ref, c.serveModern)
	}
	return c.next.Call(call)
}

func addTasksExtension(response *core.Message) *core.Message {
	extensions := response.Get(response.Result, "capabilities", "extensions")
	if response.Result == nil || jsonrpc.Get(extensions, core.ExtensionTasks) != nil {
		return response
	}
	return setCapability(response, jsonrpc.NewMember("extensions", jsonrpc.AppendObject(nil, extensions, jsonrpc.NewMember(core.ExtensionTasks, core.EmptyObject))))
}

// mapMethodNotFound turns the error of a server that has no tasks into [core.ErrUnknownTask].
func mapMethodNotFound(response *core.Message) *core.Message {
	if err := response.Err(); err != nil && err.Code == jsonrpc.CodeMethodNotFound {
		return core.NewError(core.ErrUnknownTask)
	}
	return response
}

// serveModern responds to a request about one of our tasks.
func (c *conn) serveModern(call core.Call, ref taskRef, record taskRecord) error {
	m, t := call.Request, c.server.findRunning(ref)
	switch {
	case record.serverTaskID != nil && t != nil:
		call.Request = new(core.Builder).Splice(m, jsonrpc.Edit{Old: m.Name, New: record.serverTaskID})
		if m.Is(core.MethodGetTask) {
			return c.forwardCall(call, t.applyServerState)
		}
		return c.forwardCall(call, mapMethodNotFound)
	case m.Is(core.MethodGetTask):
		scratch := core.AcquireScratch()
		defer core.ReleaseScratch(scratch)
		response := c.buildGetResponse(record)
		call.Sink.Deliver(scratch.MoveSpliced(response, jsonrpc.Edit{Old: response.Get(response.Result, "result"), New: record.result}))
		return nil
	case m.Is(core.MethodUpdateTask) && !jsonrpc.IsObject(m.InputResponses):
		return core.Rejectf(call, jsonrpc.CodeInvalidParams, `params needs the object "inputResponses"`)
	case t == nil: // it has ended, which is no error
	case m.Is(core.MethodUpdateTask):
		t.addInputResponses(m.InputResponses)
	default:
		t.cancel()
	}
	return core.Respond(call, jsonrpc.Object(jsonrpc.NewMember("resultType", []byte(core.ResultComplete))))
}

// buildGetResponse returns the response to tasks/get, with an empty object for the record's result.
func (c *conn) buildGetResponse(record taskRecord) *core.Message {
	var result []byte
	if record.result != nil {
		result = core.EmptyObject
	}
	return core.NewResult(record.formatTask(core.Modern, c.server.opts.Retention, jsonrpc.NewMember("resultType", []byte(core.ResultComplete)),
		jsonrpc.NewMember("inputRequests", record.inputRequests), jsonrpc.NewMember("error", record.err), jsonrpc.NewMember("result", result)))
}

func (t *task) deliverModern(m *core.Message) {
	switch {
	case m.Kind == jsonrpc.Request:
		core.Decline(t.conn.next, m, "the call has become a task")
	case m.Kind == jsonrpc.Notification: // a task has no stream
	case m.ResultType() == core.ResultInputRequired:
		t.startInputRound(m)
	case m.ResultType() == core.ResultTask && m.Get(m.Result, "taskId") != nil:
		t.saveRecord(func(r *taskRecord) { r.serverTaskID = bytes.Clone(m.Get(m.Result, "taskId")) })
	default:
		t.complete(m)
	}
}

var errServerTaskLost = errors.New("the server no longer has the task, as after a restart; the tool may have had effects, and was not run again")

// applyServerState records the server's response to tasks/get for the task of
// which t is an alias, and returns the response for t's client.
func (t *task) applyServerState(response *core.Message) *core.Message {
	status := taskStatus(jsonrpc.Text(response.Get(response.Result, "status")))
	switch err := mapMethodNotFound(response).Err(); {
	case err != nil && err.Code == jsonrpc.CodeInvalidParams:
		record := t.snapshot()
		record.setFinalStatus(statusFailed, nil, core.NewError(errServerTaskLost).Error)
		if t.finish(statusFailed, nil, record.err) {
			return t.conn.buildGetResponse(record)
		}
	case status.isTerminal():
		t.finish(status, response.Get(response.Result, "result"), response.Get(response.Result, "error"))
	case err == nil:
		t.updateRecord(func(*taskRecord) {}) // restarts the expiry timer
	}
	return t.replaceTaskID(response)
}

func (t *task) replaceTaskID(response *core.Message) *core.Message {
	return new(core.Builder).Splice(response, jsonrpc.Edit{Old: response.Get(response.Result, "taskId"), New: jsonrpc.String(t.id)})
}
