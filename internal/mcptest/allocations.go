package mcptest

import (
	"context"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/alloctest"
)

// echoServer is a modern server and a sink that allocate nothing.
type echoServer struct {
	list, result *core.Message
	succeeded    chan bool
}

func (e *echoServer) Connect(context.Context, core.Caller, core.Client) (core.Conn, error) {
	return e, nil
}

func (e *echoServer) Call(call core.Call) error {
	if call.Request.Is(core.MethodListTools) {
		call.Sink.Deliver(e.list)
	} else {
		call.Sink.Deliver(e.result)
	}
	return nil
}

func (*echoServer) Send(*core.Message) error  { return nil }
func (*echoServer) Close()                    {}
func (*echoServer) Checkpoint(*core.Message)  {}
func (e *echoServer) Deliver(m *core.Message) { e.succeeded <- m.Error == nil }

// CountAllocations returns the allocations of one modern call of toolName through
// a layer. The server below it has one read-only tool, "echo".
func CountAllocations(t *testing.T, toolName string, wrap func(core.Server) core.Server) float64 {
	t.Helper()
	echo := &echoServer{
		list:      core.NewResult([]byte(`{"tools":[{"name":"echo","annotations":{"readOnlyHint":true}}]}`)),
		result:    core.NewResult([]byte(`{"content":[{"type":"text","text":"hi"}]}`)),
		succeeded: make(chan bool, 1),
	}
	session, token := Connect(t, wrap(echo), core.Caller{Era: core.Modern}), core.NewCancelToken()
	request := core.NewRequest(core.MethodCallTool, []byte(`{"name":"`+toolName+`","arguments":{"text":"hi"}}`))
	return alloctest.Count(200, 0, func() {
		token = token.Renew()
		if err := session.Call(core.Call{ID: core.NewCallID(), Request: request, Sink: echo, Token: token}); err != nil || !<-echo.succeeded {
			t.Fatalf("the call failed: %v", err)
		}
	})
}
