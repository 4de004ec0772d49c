package a2a2mcp_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/a2a2mcp"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func Example() {
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			fmt.Fprint(w, `{"name":"Clock","url":"/","protocolVersion":"0.3.0","skills":[{"id":"time"}]}`)
			return
		}
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":"1","result":{"role":"agent","parts":[{"kind":"text","text":"It is noon."}]}}`)
	}))
	defer agent.Close()

	server, err := a2a2mcp.New(a2a2mcp.Options{Agents: []a2a2mcp.Agent{{URL: agent.URL}}})
	if err != nil {
		log.Print(err)
		return
	}
	defer server.Close()

	ctx := context.Background()
	conn, err := server.Connect(ctx, bridge.Caller{Era: bridge.Modern}, bridge.NopClient{})
	if err != nil {
		log.Print(err)
		return
	}
	result, err := bridge.Do(ctx, conn, bridge.NewRequest(bridge.MethodCallTool,
		[]byte(`{"name":"clock_time","arguments":{"message":"What time is it?"}}`)))
	fmt.Println(string(jsonrpc.Get(result, "content")), err)
	// Output: [{"type":"text","text":"It is noon."}] <nil>
}
