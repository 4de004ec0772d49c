package mcp2a2a_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func Example() {
	dir, _ := os.MkdirTemp("", "tasks")
	defer os.RemoveAll(dir)
	store, err := eventstore.OpenDisk(dir, eventstore.DiskOptions{})
	if err != nil {
		log.Print(err)
		return
	}
	defer store.Close()

	server := newFakeServer() // any bridge.Server; this one has a tool named echo
	frontend, err := mcp2a2a.NewFront(server, store, mcp2a2a.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	defer frontend.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = frontend.Serve(ctx, "127.0.0.1:0", func(url string) {
		go func() {
			defer stop()
			response, err := http.Post(url+"/message:send", "application/json",
				strings.NewReader(`{"message":{"messageId":"1","role":"ROLE_USER","parts":[{"text":"echo hello"}]}}`))
			if err != nil {
				log.Print(err)
				return
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			fmt.Printf("%s\n", jsonrpc.Get(body, "task", "artifacts"))
		}()
	})
	if err != nil {
		log.Print(err)
	}
	// Output: [{"artifactId":"result","name":"echo","parts":[{"text":"hello"}]}]
}
