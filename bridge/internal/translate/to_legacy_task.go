package translate

import (
	"context"
	"errors"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// requiresTask reports whether a request calls a tool that runs only as a legacy task.
func (s *legacySession) requiresTask(request *core.Message) bool {
	if !request.Is(core.MethodCallTool) || jsonrpc.Get(s.serverCapabilities, "tasks", "requests", "tools", "call") == nil {
		return false
	}
	tool, _ := s.catalog.Lookup(s.ctx, jsonrpc.Text(request.Name), nil) // without a list, the server decides
	return tool != nil && string(jsonrpc.Get(tool.Raw, "execution", "taskSupport")) == `"required"`
}

// taskResultSink is the sink for such a tool. It waits for the task's result, so
// that the client sees one plain call.
type taskResultSink struct{ *toLegacyCall }

var errTaskResultLost = errors.New("the server's session ended before the task's result came; the call may have run, and was not repeated")

func (s taskResultSink) Deliver(m *core.Message) {
	taskID := m.Get(m.Result, "task", "taskId")
	if taskID == nil {
		s.toLegacyCall.Deliver(m)
		return
	}
	conn, params := s.session.conn, jsonrpc.Object(jsonrpc.NewMember("taskId", taskID))
	ctx, cancel := s.token.Context(context.Background()) // a session that ends also ends its calls, with the cause
	resultToken := core.NewCancelToken()
	stopWatching := context.AfterFunc(ctx, func() {
		resultToken.Cancel("cancelled")
		core.DoAsync(conn, core.NewRequest(core.MethodCancelTask, params)) // it may have just finished
	})
	sink := core.EditResponse(s.toLegacyCall, func(response *core.Message) *core.Message {
		stopWatching()
		cancel()
		// It is tasks/result that was not run. The tool has, and must not be sent again.
		if errors.Is(response.Cause, core.ErrNotRun) {
			return core.NewError(errTaskResultLost)
		}
		return response
	})
	go func() {
		call := core.Call{ID: core.NewCallID(), Request: core.NewRequest(core.MethodTaskResult, params), Sink: sink, Token: resultToken}
		if err := conn.Call(call); err != nil {
			sink.Deliver(core.NewError(err))
		}
	}()
}
