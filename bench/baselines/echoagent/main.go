// Command echoagent is an A2A 1.0 agent that returns each message's parts, as a
// finished task or as a message. It does as little as it can, so that a
// benchmark measures the bridge in front of it.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"strconv"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

const card = `{"name":"echo","description":"Repeats what it is told.","version":"1",
"supportedInterfaces":[{"url":"http://%s/","protocolBinding":"JSONRPC","protocolVersion":"1.0"}],
"capabilities":{},"defaultInputModes":["text/plain"],"defaultOutputModes":["text/plain"],
"skills":[{"id":"echo","name":"Echo","description":"Repeats the message.","tags":["echo"]}]}`

func main() {
	address := flag.String("listen", "127.0.0.1:9000", "address to listen on")
	asMessage := flag.Bool("message", false, "answer with a message, not a task")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on http://%s", listener.Addr())
	log.Fatal(fasthttp.Serve(listener, func(ctx *fasthttp.RequestCtx) {
		ctx.SetContentType("application/json")
		if ctx.IsGet() {
			fmt.Fprintf(ctx, card, listener.Addr())
			return
		}
		echo(ctx, *asMessage)
	}))
}

func echo(ctx *fasthttp.RequestCtx, asMessage bool) {
	var request jsonrpc.Message
	if err := request.Parse(ctx.PostBody()); err != nil {
		ctx.Error(err.Error(), fasthttp.StatusBadRequest)
		return
	}
	reply := append(append(make([]byte, 0, 1024), `{"jsonrpc":"2.0","id":`...), request.ID...)
	parts := jsonrpc.Get(request.Params, "message", "parts")
	if asMessage {
		ctx.SetBody(fmt.Appendf(reply, `,"result":{"message":{"messageId":"message-%d","role":"ROLE_AGENT","parts":%s}}}`, ctx.ID(), parts))
		return
	}
	reply = strconv.AppendUint(append(reply, `,"result":{"task":{"id":"task-`...), ctx.ID(), 10)
	reply = strconv.AppendUint(append(reply, `","contextId":"context-`...), ctx.ID(), 10)
	reply = append(reply, `","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"echo","parts":`...)
	ctx.SetBody(append(append(reply, parts...), `}]}}}`...))
}
