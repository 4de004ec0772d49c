// Command plaina2a2mcp is the baseline for bridge a2a2mcp: one tool per skill,
// written plainly on the official SDKs. It stores nothing, and keeps as many
// connections to the agent as the bridge does.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type arguments struct {
	Message string `json:"message"`
}

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "address to listen on")
	flag.Parse()
	ctx := context.Background()
	card, err := agentcard.DefaultResolver.Resolve(ctx, flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	pooled := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	agent, err := a2aclient.NewFromCard(ctx, card, a2aclient.WithJSONRPCTransport(pooled))
	if err != nil {
		log.Fatal(err)
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "plain", Version: "1"}, nil)
	for _, skill := range card.Skills {
		mcp.AddTool(server, &mcp.Tool{Name: card.Name + "_" + skill.ID, Description: skill.Description}, relay(agent, skill.ID))
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on http://%s/mcp", listener.Addr())
	http.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	log.Fatal(http.Serve(listener, nil))
}

func relay(agent *a2aclient.Client, skill string) mcp.ToolHandlerFor[arguments, any] {
	return func(ctx context.Context, _ *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, any, error) {
		message := a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(in.Message))
		message.Metadata = map[string]any{"skillId": skill}
		response, err := agent.SendMessage(ctx, &a2a.SendMessageRequest{Message: message})
		if err != nil {
			return nil, nil, err
		}
		var parts a2a.ContentParts
		result := new(mcp.CallToolResult)
		switch response := response.(type) {
		case *a2a.Message:
			parts = response.Parts
		case *a2a.Task:
			result.IsError = response.Status.State != a2a.TaskStateCompleted
			for _, artifact := range response.Artifacts {
				parts = append(parts, artifact.Parts...)
			}
		}
		for _, part := range parts {
			result.Content = append(result.Content, &mcp.TextContent{Text: part.Text()})
		}
		return result, nil, nil
	}
}
