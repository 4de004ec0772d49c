// Command sdkagent is an in-memory echo agent on a2a-go's own server. It is the
// baseline for mcp2a2a, and responds to the message that calls the tool echo.
package main

import (
	"context"
	"flag"
	"iter"
	"log"
	"net"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9000", "address to listen on")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on http://%s", listener.Addr())
	http.Handle("/a2a", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(a2asrv.AgentExecutorFunc(echo))))
	log.Fatal(http.Serve(listener, nil))
}

// echo takes a data part such as {"tool":"echo","arguments":{"text":"hi"}}.
func echo(_ context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		data, _ := call.Message.Parts[0].Data().(map[string]any)
		arguments, _ := data["arguments"].(map[string]any)
		text, _ := arguments["text"].(string)
		_ = yield(a2a.NewSubmittedTask(call, call.Message), nil) &&
			yield(a2a.NewArtifactEvent(call, a2a.NewTextPart(text)), nil) &&
			yield(a2a.NewStatusUpdateEvent(call, a2a.TaskStateCompleted, nil), nil)
	}
}
