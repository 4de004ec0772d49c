package a2a2mcp

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentbridge/agentbridge/bridge/internal/a2aclient"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxElicitationTimers bounds memory. An elicitation beyond it has no timeout.
const maxElicitationTimers = 100_000

// taskKey identifies an agent's task.
type taskKey struct {
	agent *agent
	id    string
}

func (t *toolCall) buildTaskKey() taskKey {
	return taskKey{t.agent, string(jsonrpc.Text(t.tracker.Task.ID))}
}

// openElicitation is an elicitation that no retry has come for. A host need not
// say that it will not respond, and an agent would wait for ever.
type openElicitation struct {
	taskKey
	fingerprint string
	timer       *time.Timer
}

// elicitationTimers holds the latest open elicitation of each task. The zero
// value is empty.
type elicitationTimers struct {
	mu     sync.Mutex
	byTask map[taskKey]*openElicitation
}

// add calls expire after timeout, unless the task's elicitation is removed first.
func (e *elicitationTimers) add(open *openElicitation, timeout time.Duration, expire func()) {
	e.remove(open.taskKey)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byTask == nil {
		e.byTask = map[taskKey]*openElicitation{}
	}
	if len(e.byTask) < maxElicitationTimers {
		open.timer = time.AfterFunc(timeout, expire)
		e.byTask[open.taskKey] = open
	}
}

func (e *elicitationTimers) remove(task taskKey) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if open := e.byTask[task]; open != nil {
		open.timer.Stop()
		delete(e.byTask, task)
	}
}

func (e *elicitationTimers) removeAll() (removed []*openElicitation) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, open := range e.byTask {
		open.timer.Stop()
		removed = append(removed, open)
	}
	clear(e.byTask)
	return removed
}

// startInputTimeout gives the host [Options.InputTimeout] to retry the call.
func (s *Server) startInputTimeout(task taskKey, fingerprint string) {
	open := &openElicitation{taskKey: task, fingerprint: fingerprint}
	s.elicitations.add(open, s.options.InputTimeout, func() {
		s.elicitations.remove(task)
		s.cancelElicitedTask(s.ctx, open)
	})
}

// cancelElicitedTasks is for elicitations whose state no other server can open.
func (s *Server) cancelElicitedTasks(ctx context.Context, elicitations []*openElicitation) {
	const concurrency = 32
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, open := range elicitations {
		group.Go(func() error { s.cancelElicitedTask(ctx, open); return nil })
	}
	_ = group.Wait() // failures are logged
}

// cancelElicitedTask cancels a task if it still has the elicited status: the
// response may have gone through another server.
func (s *Server) cancelElicitedTask(ctx context.Context, open *openElicitation) {
	tracker := &a2aclient.Tracker{Client: open.agent.Client, Task: a2a.Task{ID: jsonrpc.String(open.id)}}
	defer tracker.Memory.Release()
	found, err := tracker.Refresh(ctx)
	if err == nil && (!found || a2aclient.Fingerprint(&tracker.Task.Status) == open.fingerprint) {
		err = tracker.Cancel(ctx)
	}
	s.logCancelError(tracker, err)
}

func (s *Server) logCancelError(tracker *a2aclient.Tracker, err error) {
	if err != nil {
		s.options.Logger.Warn("the agent's task may not have been cancelled",
			"agent", tracker.Client.String(), "task", string(jsonrpc.Text(tracker.Task.ID)), "error", err)
	}
}
