package mux

import (
	"bytes"
	"maps"
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// liveTasks tracks a server's own tasks, of either era, by the messages that
// pass. A server with a task whose result has not been fetched is not idle.
type liveTasks struct {
	byID map[string]liveTask
	// untrackedUntil is the latest expiry of the tasks that did not fit in byID.
	untrackedUntil time.Time
	sweptAt        time.Time
}

type liveTask struct {
	expiresAt     time.Time
	call          core.CallID // the call that created it
	progressToken []byte      // the client's, for that call
}

const (
	// defaultTaskTTL is how long a task that states no lifetime counts as live
	// after the last message about it.
	defaultTaskTTL = time.Hour
	maxLiveTasks   = 10_000
)

// taskWatch marks a call whose response may describe a task.
type taskWatch struct {
	taskID        string // the task that the request names, if any
	fetchesResult bool
	progressToken []byte
}

// mayBecomeTask is shared, as it marks every call of some modern clients.
var mayBecomeTask = new(taskWatch)

func newTaskWatch(request *core.Message) *taskWatch {
	switch {
	case request.Task != nil:
		return &taskWatch{progressToken: bytes.Clone(request.ProgressToken)}
	case request.Is(core.MethodGetTask), request.Is(core.MethodCancelTask), request.Is(core.MethodTaskResult):
		return &taskWatch{taskID: string(request.Name), fetchesResult: request.Is(core.MethodTaskResult)}
	case request.DeclaresTasks():
		return mayBecomeTask
	}
	return nil
}

func (t *liveTasks) observeResponse(call core.CallID, watch *taskWatch, response *core.Message) {
	switch {
	case watch.taskID != "" && (watch.fetchesResult || response.Error != nil):
		delete(t.byID, watch.taskID)
	case watch.taskID != "":
		t.updateTask(response.Result)
	case watch != mayBecomeTask:
		t.storeTask(response.Get(response.Result, "task"), liveTask{call: call, progressToken: watch.progressToken})
	case response.ResultType() == core.ResultTask:
		t.storeTask(response.Result, liveTask{})
	}
}

func (t *liveTasks) storeTask(description []byte, task liveTask) {
	id := string(jsonrpc.Get(description, "taskId"))
	if id == "" {
		return
	}
	ttl := defaultTaskTTL
	for _, key := range []string{"ttl", "ttlMs"} {
		if ms, err := strconv.ParseUint(string(jsonrpc.Get(description, key)), 10, 32); err == nil {
			ttl = time.Duration(ms) * time.Millisecond
		}
	}
	task.expiresAt = time.Now().Add(ttl)
	if len(t.byID) >= maxLiveTasks && time.Since(t.sweptAt) > time.Second {
		t.removeExpired()
	}
	if _, tracked := t.byID[id]; tracked || len(t.byID) < maxLiveTasks {
		t.byID[id] = task
	} else if task.expiresAt.After(t.untrackedUntil) {
		t.untrackedUntil = task.expiresAt
	}
}

func (t *liveTasks) updateTask(description []byte) {
	id := string(jsonrpc.Get(description, "taskId"))
	task, ok := t.byID[id]
	if !ok {
		return
	}
	// A legacy task's result is yet to be fetched when it completes.
	status := string(jsonrpc.Text(jsonrpc.Get(description, "status")))
	if status == "cancelled" || status == "failed" || jsonrpc.Get(description, "result") != nil {
		delete(t.byID, id)
		return
	}
	t.storeTask(description, task)
}

func (t *liveTasks) removeExpired() {
	t.sweptAt = time.Now()
	maps.DeleteFunc(t.byID, func(_ string, task liveTask) bool { return task.expiresAt.Before(t.sweptAt) })
}

func (t *liveTasks) isEmpty() bool {
	t.removeExpired()
	return len(t.byID) == 0 && t.untrackedUntil.Before(t.sweptAt)
}

func (t *liveTasks) findProgressToken(call core.CallID) []byte {
	for _, task := range t.byID {
		if task.call == call {
			return task.progressToken
		}
	}
	return nil
}
