package tasks

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The tasks of 2025-11-25, for [Options.Legacy].

func (c *conn) callLegacy(call core.Call) error {
	if c.lacksTasks.Load() {
		return c.next.Call(call)
	}
	m := call.Request
	switch string(m.Method) {
	case core.MethodInitialize:
		return c.forwardCall(call, c.addTasksCapability)
	case core.MethodListTools:
		return c.forwardCall(call, addTaskSupport)
	case core.MethodCallTool:
		if jsonrpc.IsObject(m.Task) {
			return c.startLegacyTask(call)
		}
	case core.MethodListTasks:
		return c.listTasks(call)
	case core.MethodGetTask, core.MethodTaskResult, core.MethodCancelTask:
		ref, ok := c.parseTaskID(m.Name)
		if !ok {
			return core.Reject(call, core.ErrUnknownTask)
		}
		return c.serveTaskRequest(call, ref, c.serveLegacy)
	}
	return c.next.Call(call)
}

func (c *conn) addTasksCapability(response *core.Message) *core.Message {
	if string(jsonrpc.Text(response.Get(response.Result, "protocolVersion"))) != core.Version20251125 {
		c.lacksTasks.Store(response.Result != nil)
		return response
	}
	return setCapability(response, jsonrpc.NewMember("tasks", []byte(`{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}`)))
}

// addTaskSupport marks each tool in a response to tools/list as callable as a task.
func addTaskSupport(response *core.Message) *core.Message {
	tools := response.Get(response.Result, "tools")
	if !jsonrpc.IsArray(tools) {
		return response
	}
	var edited [][]byte
	for tool := range jsonrpc.Elements(tools) {
		execution := jsonrpc.AppendObject(nil, jsonrpc.Get(tool, "execution"), jsonrpc.NewMember("taskSupport", []byte(`"optional"`)))
		edited = append(edited, jsonrpc.AppendObject(nil, tool, jsonrpc.NewMember("execution", execution)))
	}
	return new(core.Builder).Splice(response, jsonrpc.Edit{Old: tools, New: jsonrpc.Array(edited)})
}

func (c *conn) startLegacyTask(call core.Call) error {
	t, err := c.startTask(call.Session, taskRecord{tool: bytes.Clone(call.Request.Name)})
	if err != nil {
		return err
	}
	t.address.Set(call.Request)
	record := t.snapshot()
	if err := t.callServer(new(core.Builder).With(call.Request, jsonrpc.NewMember("task", nil))); err != nil {
		t.discard()
		return err
	}
	return core.Respond(call, jsonrpc.Object(jsonrpc.NewMember("task", record.formatTask(core.Legacy, c.server.opts.Retention))))
}

var errTaskEnded = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the task has ended already")

// serveLegacy responds to a request about a task.
func (c *conn) serveLegacy(call core.Call, ref taskRef, record taskRecord) error {
	switch m := call.Request; {
	case m.Is(core.MethodGetTask):
		return core.Respond(call, record.formatTask(core.Legacy, c.server.opts.Retention))
	case m.Is(core.MethodCancelTask) && record.status.isTerminal():
		return core.Reject(call, errTaskEnded)
	case m.Is(core.MethodCancelTask):
		c.respondAsync(call, func(ctx context.Context, buffer *budget.Buffer) {
			call.Sink.Deliver(c.cancelLegacyTask(ctx, ref, call.Session, buffer))
		})
	case record.status.isTerminal():
		deliverTaskResult(call.Sink, record)
	default:
		call.Sink.Checkpoint(m) // tasks/result is idempotent
		waiter := c.addResultWaiter(ref, call.Sink)
		c.respondAsync(call, func(ctx context.Context, buffer *budget.Buffer) {
			record, err := c.waitForEnd(ctx, ref, call.Session, buffer, func(r taskRecord) { c.deliverInputRequests(ref, waiter, r.legacyRequests) })
			c.removeResultWaiter(ref, waiter)
			if err != nil {
				call.Sink.Deliver(core.NewError(err))
				return
			}
			deliverTaskResult(call.Sink, record)
		})
	}
	return nil
}

// respondAsync runs respond, which ends the call, on a goroutine, with a buffer for
// records. Its context ends with the call's cancellation or with the connection.
func (c *conn) respondAsync(call core.Call, respond func(context.Context, *budget.Buffer)) {
	ctx, cancel := call.Token.Context(c.ctx)
	c.retain() // for the tasks that it may recover
	go func() {
		defer c.release()
		defer cancel()
		buffer := c.server.newBuffer()
		defer buffer.Reset()
		respond(ctx, buffer)
	}()
}

func (c *conn) cancelLegacyTask(ctx context.Context, ref taskRef, session string, buffer *budget.Buffer) *core.Message {
	record, err := c.waitForEnd(ctx, ref, session, buffer, func(taskRecord) {
		_ = c.server.sendCommand(ctx, ref, nil) // it is repeated at each poll
	})
	switch {
	case err != nil:
		return core.NewError(err)
	case record.status != statusCancelled:
		return core.NewError(errTaskEnded)
	}
	return core.NewResult(record.formatTask(core.Legacy, c.server.opts.Retention))
}

// waitForEnd returns the stored end of a task, whichever nodes run it, and calls
// onRunning at each poll that finds it running. It outlasts an outage of the store.
func (c *conn) waitForEnd(ctx context.Context, ref taskRef, session string, buffer *budget.Buffer, onRunning func(taskRecord)) (taskRecord, error) {
	for {
		record, err := c.loadTask(ctx, ref, session, buffer)
		switch {
		case ctx.Err() != nil:
			return record, context.Cause(ctx)
		case errors.Is(err, eventstore.ErrUnavailable), errors.Is(err, eventstore.ErrClosed), errors.Is(err, core.ErrBusy):
		case err != nil, record.status.isTerminal():
			return record, err
		default:
			onRunning(record)
		}
		select {
		case <-record.changed:
		case <-time.After(replicaPollInterval):
		case <-ctx.Done():
			return record, context.Cause(ctx)
		}
	}
}

// deliverTaskResult responds to tasks/result for a terminal task, and takes the record's result.
func deliverTaskResult(sink core.Sink, record taskRecord) {
	switch {
	case record.result != nil:
		bare, related := core.AcquireScratch(), core.AcquireScratch()
		defer core.ReleaseScratch(bare)
		defer core.ReleaseScratch(related)
		response := core.NewResult(core.EmptyObject)
		response = bare.MoveSpliced(response, jsonrpc.Edit{Old: response.Result, New: record.result})
		sink.Deliver(related.MoveWith(response, addRelatedTask(response.Get(response.Result, "_meta"), record.id)))
	case record.err == nil: // the task was cancelled, and not this request
		sink.Deliver(core.NewError(errors.New(cancelReason)))
	default:
		sink.Deliver(record.buildResponse())
	}
}

// addRelatedTask returns the member _meta, with a task's id added to meta.
func addRelatedTask(meta []byte, taskID string) jsonrpc.Member {
	related := jsonrpc.Object(jsonrpc.NewMember("taskId", jsonrpc.String(taskID)))
	return jsonrpc.NewMember("_meta", jsonrpc.AppendObject(nil, meta, jsonrpc.NewMember(core.MetaRelatedTask, related)))
}

func (t *task) deliverLegacy(m *core.Message) {
	switch m.Kind {
	case jsonrpc.Response:
		t.complete(m)
	case jsonrpc.Request:
		t.addInputRequest(m)
	case jsonrpc.Notification:
		if m.Is(core.MethodCancelled) { // of an input request
			m = new(core.Builder).Splice(m, jsonrpc.Edit{Old: m.RequestID, New: t.formatInputRequestID(m.RequestID)})
			t.removeInputRequest(m.RequestID)
		}
		if edits, shouldDeliver := t.address.Edits(m); shouldDeliver && t.conn.ctx.Err() == nil {
			m = new(core.Builder).Splice(m, edits[:]...)
			t.conn.client.Deliver(new(core.Builder).With(m, addRelatedTask(m.Meta, t.id)))
		}
	}
}
