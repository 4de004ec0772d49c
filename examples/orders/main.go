// Command orders is a stdio MCP server on the official Go SDK. It looks up
// orders, and has one slow tool that elicits a confirmation and reports progress.
//
//	go run ./cmd/bridge stdio2http -- go run ./examples/orders
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type order struct {
	ID     string `json:"id"`
	Item   string `json:"item"`
	Status string `json:"status"`
}

type orderRef struct {
	ID string `json:"id" jsonschema:"the order's id, such as A-1001"`
}

type shop struct {
	stepTime time.Duration
	mu       sync.Mutex
	orders   map[string]order
}

func main() {
	s := &shop{orders: map[string]order{
		"A-1001": {"A-1001", "Espresso machine", "paid"},
		"A-1002": {"A-1002", "Burr grinder", "paid"},
		"A-1003": {"A-1003", "Milk jug", "shipped"},
	}}
	flag.DurationVar(&s.stepTime, "step", 2*time.Second, "how long each step of shipping takes")
	flag.Parse()

	server := mcp.NewServer(&mcp.Implementation{Name: "orders", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{
		Name: "lookup_order", Description: "Look up an order by its id.",
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
	}, s.lookup)
	mcp.AddTool(server, &mcp.Tool{Name: "ship_order", Description: "Ship a paid order, once the user confirms. It takes a while."}, s.ship)
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}

func (s *shop) lookup(_ context.Context, _ *mcp.CallToolRequest, ref orderRef) (*mcp.CallToolResult, *order, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, ok := s.orders[ref.ID]
	if !ok {
		return nil, nil, fmt.Errorf("there is no order %q; try A-1001", ref.ID)
	}
	return nil, &o, nil
}

// ship runs twice: first to request input, and then with the response. The SDK turns that
// into an elicitation request for a client of an older revision.
func (s *shop) ship(ctx context.Context, request *mcp.CallToolRequest, ref orderRef) (*mcp.CallToolResult, *order, error) {
	_, o, err := s.lookup(ctx, request, ref)
	if err != nil {
		return nil, nil, err
	}
	if o.Status != "paid" {
		return nil, nil, fmt.Errorf("order %s is %s", o.ID, o.Status)
	}
	response, hasResponse := request.Params.InputResponses["confirm"].(*mcp.ElicitResult)
	if !hasResponse {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"confirm": &mcp.ElicitParams{
			Message:         fmt.Sprintf("Ship order %s (%s) now?", o.ID, o.Item),
			RequestedSchema: &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}},
		}}}, nil, nil
	}
	if response.Action != "accept" {
		return nil, o, nil
	}

	steps := []string{"picking", "packing", "printing the label", "handing over"}
	for i, step := range steps {
		if token := request.Params.GetProgressToken(); token != nil {
			progress := &mcp.ProgressNotificationParams{ProgressToken: token, Progress: float64(i), Total: float64(len(steps)), Message: step}
			if err := request.Session.NotifyProgress(ctx, progress); err != nil {
				return nil, nil, err
			}
		}
		select {
		case <-time.After(s.stepTime):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	o.Status = "shipped"
	s.orders[o.ID] = *o
	return nil, o, nil
}
