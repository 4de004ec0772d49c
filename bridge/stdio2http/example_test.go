package stdio2http_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/eventstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "events")
	exitOnError(err)
	defer os.RemoveAll(dir)
	store, err := eventstore.OpenDisk(dir, eventstore.DiskOptions{})
	exitOnError(err)
	defer store.Close()

	children, err := stdio2http.NewChildren(stdio2http.ChildOptions{Command: []string{os.Args[0], "serve"}})
	exitOnError(err)
	defer children.Close()
	server := bridge.Revive(bridge.Adapt(children, bridge.AdaptOptions{}), bridge.ReviveOptions{})
	frontend := stdio2http.NewFront(server, store, stdio2http.FrontOptions{})
	defer frontend.Close()

	ctx, stop := context.WithCancel(context.Background())
	exitOnError(frontend.Serve(ctx, "127.0.0.1:0", func(url string) {
		go func() {
			defer stop()
			callEcho(ctx, url)
		}()
	}))
	// Output: hello
}

func callEcho(ctx context.Context, url string) {
	client := mcp.NewClient(&mcp.Implementation{Name: "example"}, nil)
	session, err := client.Connect(ctx, &mcp.StreamableClientTransport{Endpoint: url}, nil)
	exitOnError(err)
	defer session.Close()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: map[string]string{"text": "hello"}})
	exitOnError(err)
	fmt.Println(result.Content[0].(*mcp.TextContent).Text)
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
