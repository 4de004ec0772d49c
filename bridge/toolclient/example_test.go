package toolclient_test

import (
	"context"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/http2stdio"
	"github.com/agentbridge/agentbridge/bridge/toolclient"
)

func Example() {
	type operands struct{ A, B int }
	upstream := mcp.NewServer(&mcp.Implementation{Name: "calculator", Version: "1"}, nil)
	mcp.AddTool(upstream, &mcp.Tool{Name: "add"}, func(_ context.Context, _ *mcp.CallToolRequest, in operands) (*mcp.CallToolResult, map[string]int, error) {
		return nil, map[string]int{"sum": in.A + in.B}, nil
	})
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return upstream }, nil))
	defer server.Close()
	address, _ := url.Parse(server.URL)
	remote := http2stdio.NewRemote(address, http2stdio.RemoteOptions{})
	defer remote.Close()

	ctx, client := context.Background(), toolclient.New(toolclient.Options{In: os.Stdin, Out: os.Stdout, Status: os.Stderr})
	conn, _ := remote.Connect(ctx, core.Caller{}, client) // it makes no request, and so cannot fail
	params := `{"protocolVersion":"2025-11-25","capabilities":` + toolclient.Capabilities + `,"clientInfo":{"name":"example","version":"1"}}`
	if _, err := core.Initialize(ctx, conn, []byte(params)); err != nil {
		log.Print(err)
		return
	}
	catalog := core.NewCatalog(conn, core.Legacy, core.CatalogOptions{})
	client.Attach(conn, func(ctx context.Context) ([][]byte, error) { return catalog.All(ctx, nil) })
	if err := client.CallTool(ctx, toolclient.Call{Tool: "add", Pairs: []string{"A=1", "B=2"}}); err != nil {
		log.Print(err)
	}
	// Output: {"sum":3}
}
