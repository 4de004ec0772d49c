package session

import (
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxTasks bounds a [TaskSet]. An older task still works, but is no longer listed.
const maxTasks = 10_000

// TaskSet holds the ids of the newest legacy tasks that one session has created
// on a server that cannot tell it from other sessions. It is safe for concurrent
// use, and the zero value is empty.
type TaskSet struct {
	once sync.Once
	ids  *lru.Cache[string, struct{}]
}

func (s *TaskSet) loadCache() *lru.Cache[string, struct{}] {
	s.once.Do(func() { s.ids, _ = lru.New[string, struct{}](maxTasks) }) // fails only on a size below 1
	return s.ids
}

// Contains reports whether the session has created the task with this JSON id.
func (s *TaskSet) Contains(id []byte) bool { return s.loadCache().Contains(string(jsonrpc.Text(id))) }

// WrapSink returns the sink for a call: one that records the task that the call
// creates, or removes the tasks of other sessions from the list that it returns.
func (s *TaskSet) WrapSink(call core.Call) core.Sink {
	switch {
	case call.Request.Task != nil:
		return core.ObserveResponse(call.Sink, func(response *core.Message) {
			if id := response.Get(response.Result, "task", "taskId"); id != nil {
				s.loadCache().Add(string(jsonrpc.Text(id)), struct{}{})
			}
		})
	case call.Request.Is(core.MethodListTasks):
		return core.EditResponse(call.Sink, func(list *core.Message) *core.Message { return core.FilterTaskList(list, s.Contains) })
	}
	return call.Sink
}
