// Command refunds is an A2A agent, built on the official Go SDK, that refunds an
// order after one request for input. Give it to an MCP host with:
//
//	go run ./examples/refunds &
//	bridge a2a2mcp http://127.0.0.1:9001
package main

import (
	"context"
	"flag"
	"fmt"
	"iter"
	"log"
	"net"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9001", "address to listen on")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	url := "http://" + listener.Addr().String()
	http.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(newCard(url+"/a2a")))
	http.Handle("/a2a", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(a2asrv.AgentExecutorFunc(refund))))
	fmt.Println("listening on", url)
	log.Fatal(http.Serve(listener, nil))
}

func newCard(endpoint string) *a2a.AgentCard {
	return &a2a.AgentCard{
		Name:                "Refunds",
		Description:         "Handles refunds for the shop.",
		Version:             "1.0.0",
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(endpoint, a2a.TransportProtocolJSONRPC)},
		Capabilities:        a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes:   []string{"text/plain"},
		DefaultOutputModes:  []string{"text/plain", "application/json"},
		Skills: []a2a.AgentSkill{{
			ID:          "refund",
			Name:        "Refund an order",
			Description: "Refunds an order, once the customer has given a reason.",
			Tags:        []string{"orders", "refunds"},
			Examples:    []string{"Refund order 1042"},
		}},
	}
}

// refund runs once for each message: it requests input at the first, and pays at the second.
func refund(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	status := func(state a2a.TaskState, joinText string) a2a.Event {
		return a2a.NewStatusUpdateEvent(task, state, a2a.NewMessageForTask(a2a.MessageRoleAgent, task, a2a.NewTextPart(joinText)))
	}
	events := []a2a.Event{
		a2a.NewSubmittedTask(task, task.Message),
		status(a2a.TaskStateInputRequired, "What is the reason for the refund?"),
	}
	if task.StoredTask != nil {
		request, reason := joinText(task.StoredTask.History[0]), joinText(task.Message)
		events = []a2a.Event{
			status(a2a.TaskStateWorking, "Issuing the refund"),
			a2a.NewArtifactEvent(task,
				a2a.NewTextPart("The refund is approved."),
				a2a.NewDataPart(map[string]any{"request": request, "reason": reason})),
			a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil),
		}
	}
	return func(yield func(a2a.Event, error) bool) {
		for _, event := range events {
			if !yield(event, nil) {
				return
			}
		}
	}
}

func joinText(message *a2a.Message) (all string) {
	for _, part := range message.Parts {
		all += part.Text()
	}
	return all
}
