package telemetry

import (
	"bytes"
	"cmp"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxTrackedTasks bounds the tasks whose end is awaited. Beyond it, the oldest one's end
// is still recorded if the bridge runs the task, but not if the server does.
const maxTrackedTasks = 1 << 16

type taskKey struct{ server, identity, id string }

// taskTable makes sure that each task's end is recorded once. The tasks layer reports
// the end of its own tasks; that of a server's task is seen only as it passes to a client.
type taskTable struct {
	mu sync.Mutex
	// pending has the call that created each task. A nil value marks a task that
	// ended before its creation was seen.
	pending *simplelru.LRU[taskKey, *callRecord]
}

func newTaskTable() *taskTable {
	pending, _ := simplelru.NewLRU[taskKey, *callRecord](maxTrackedTasks, nil) // only a size below 1 fails
	return &taskTable{pending: pending}
}

// startTask sets the taskID of a call from its response, and awaits the task's end.
func (t *Telemetry) startTask(call *callRecord, response *core.Message) {
	id := response.Get(response.Result, "task", "taskId")
	if id == nil {
		id = response.Get(response.Result, "taskId")
	}
	call.taskID = append(call.taskID, truncateName(jsonrpc.Text(id))...)
	record := *call
	record.tool, record.taskID = bytes.Clone(call.tool), bytes.Clone(call.taskID)
	key := taskKey{call.server.name, call.identity, string(call.taskID)}

	t.tasks.mu.Lock()
	defer t.tasks.mu.Unlock()
	if previous, found := t.tasks.pending.Peek(key); found && previous == nil {
		t.tasks.pending.Remove(key)
	} else {
		t.tasks.pending.Add(key, &record)
	}
}

// takeTask removes and returns the call that created a task. If there is none, it
// returns nil and, with markEnded, keeps a later startTask from awaiting the task.
func (t *taskTable) takeTask(key taskKey, markEnded bool) *callRecord {
	t.mu.Lock()
	defer t.mu.Unlock()
	record, _ := t.pending.Peek(key)
	if record != nil {
		t.pending.Remove(key)
	} else if markEnded {
		t.pending.Add(key, nil)
	}
	return record
}

// RecordTaskEnd records the final outcome of a task of the named server's tasks layer.
func (t *Telemetry) RecordTaskEnd(serverName string, end bridge.TaskEnd) {
	server, identity := t.metrics.findSeries(serverName), auth.Subject(end.Identity)
	id := truncateName([]byte(end.ID))
	record := cmp.Or(t.tasks.takeTask(taskKey{serverName, identity, string(id)}, true), &callRecord{
		server: server, method: server.findMethod([]byte(core.MethodCallTool)),
		tool: truncateName([]byte(end.Tool)), identity: identity, taskID: id, started: end.Created,
	})
	t.recordTaskEnd(record, classifyResponse(end.Response, true), jsonrpc.Get(end.Response.Error, "code"))
}

func (t *Telemetry) recordTaskEnd(call *callRecord, result outcome, code []byte) {
	t.metrics.tasks.WithLabelValues(call.server.name, outcomeNames[result]).Inc()
	t.logEnd("task ended", call, result, code, time.Now())
}

// observeTaskResponse looks for a task's end in the response to a request about it.
func (c *conn) observeTaskResponse(request *callRecord, response *core.Message) {
	switch {
	case request.method.name != core.MethodTaskResult:
		c.observeTaskState(request.taskID, response.Result)
	case response.Cause == nil: // else this request failed, and not the task
		c.endServerTask(request.taskID, classifyResponse(response, true), jsonrpc.Get(response.Error, "code"))
	}
}

func (c *conn) observeTaskNotification(m *core.Message) {
	if m.Is(core.MethodTaskStatus) || m.Is(core.MethodTaskChanged) {
		c.observeTaskState(truncateName(jsonrpc.Text(m.Get(m.Params, "taskId"))), m.Params)
	}
}

// observeTaskState records the end of a task whose JSON has a terminal status.
func (c *conn) observeTaskState(id, task []byte) {
	switch string(jsonrpc.Text(jsonrpc.Get(task, "status"))) {
	case "completed":
		if jsonrpc.IsTrue(jsonrpc.Get(task, "result", "isError")) {
			c.endServerTask(id, outcomeToolError, nil)
		} else {
			c.endServerTask(id, outcomeOK, nil)
		}
	case "failed":
		c.endServerTask(id, outcomeError, jsonrpc.Get(task, "error", "code"))
	case "cancelled":
		c.endServerTask(id, outcomeCancelled, nil)
	}
}

func (c *conn) endServerTask(id []byte, result outcome, code []byte) {
	if call := c.layer.tasks.takeTask(taskKey{c.layer.series.name, c.identity, string(id)}, false); call != nil {
		c.layer.recordTaskEnd(call, result, code)
	}
}
