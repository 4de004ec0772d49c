package bridge_test

import (
	"context"
	"fmt"
	"log"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Two servers become one, and a policy hides a tool of the first.
func ExampleMerge() {
	server := func() bridge.Server { // any backend under Adapt and Revive
		return &mcptest.Server{Results: map[string]string{"tools/list": `{"tools":[{"name":"read"},{"name":"delete"}]}`}}
	}
	files, err := bridge.Policy(server(), bridge.PolicyOptions{Deny: []string{"del*"}})
	if err != nil {
		log.Fatal(err)
	}
	merge := bridge.NewMerge(bridge.MergeOptions{})
	if err := merge.Set([]bridge.MergeEntry{{Name: "files", Server: files}, {Name: "notes", Server: server()}}); err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	conn, err := merge.Connect(ctx, bridge.Caller{Era: bridge.Modern}, bridge.NopClient{})
	if err != nil {
		log.Fatal(err)
	}
	tools, err := bridge.NewCatalog(conn, bridge.Modern, bridge.CatalogOptions{}).All(ctx, nil)
	conn.Close()
	if err != nil {
		log.Fatal(err)
	}
	for _, tool := range tools {
		fmt.Println(string(jsonrpc.Text(jsonrpc.Get(tool, "name"))))
	}
	// Output:
	// files__read
	// notes__read
	// notes__delete
}
