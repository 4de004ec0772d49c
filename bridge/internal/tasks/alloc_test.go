//go:build !race

package tasks

import (
	"context"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/alloctest"
)

// singleCallServer holds one call without allocating, and is the sink of its response.
type singleCallServer struct {
	core.Conn
	call          core.Call
	responseCount int
}

func (s *singleCallServer) Connect(context.Context, core.Caller, core.Client) (core.Conn, error) {
	return s, nil
}
func (s *singleCallServer) Call(call core.Call) error { s.call = call; return nil }
func (s *singleCallServer) Deliver(*core.Message)     { s.responseCount++ }
func (s *singleCallServer) Checkpoint(*core.Message)  {}

func TestShortCallsDoNotAllocate(t *testing.T) {
	server, response := new(singleCallServer), newResult(exactResult)
	conn, err := New(server, &observedStore{isShared: true}, Options{}).Connect(t.Context(), core.Caller{Era: core.Modern}, core.NopClient{})
	if err != nil {
		t.Fatal(err)
	}
	for _, capabilities := range []string{declaresTasks, "{}"} {
		request := core.NewRequest(core.MethodCallTool, []byte(`{"name":"quick","_meta":{"`+core.MetaCapabilities+`":`+capabilities+`}}`))
		server.responseCount = 0
		callCount := 0
		allocations := alloctest.Count(1000, 0, func() {
			callCount++
			_ = conn.Call(core.Call{ID: core.NewCallID(), Request: request, Sink: server})
			server.call.Sink.Deliver(response)
		})
		if allocations != 0 || server.responseCount != callCount {
			t.Errorf("%s: %v allocations, %d responses", capabilities, allocations, server.responseCount)
		}
	}
}
