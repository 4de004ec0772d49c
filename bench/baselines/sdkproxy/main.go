// Command sdkproxy serves a stdio MCP server's tools over Streamable HTTP, as
// one would plainly write it on the official Go SDK, with that SDK's event
// store. It is a baseline for the benchmarks.
//
//	sdkproxy -listen 127.0.0.1:8080 -- CMD [ARG...]
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type proxy struct {
	mcp.Transport
	child     *mcp.ClientSession
	lastToken atomic.Int64
	listeners sync.Map // func(*mcp.ProgressNotificationParams) by our progress token
}

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "address to listen on")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("name the server's command")
	}
	ctx, p, self := context.Background(), new(proxy), &mcp.Implementation{Name: "sdkproxy", Version: "1"}
	p.Transport = &mcp.CommandTransport{Command: exec.Command(flag.Arg(0), flag.Args()[1:]...)}
	var err error
	p.child, err = mcp.NewClient(self, nil).Connect(ctx, p, nil)
	if err != nil {
		log.Fatal(err)
	}
	server := mcp.NewServer(self, nil)
	for tool, err := range p.child.Tools(ctx, nil) {
		if err != nil {
			log.Fatal(err)
		}
		server.AddTool(tool, p.call)
	}
	options := &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)}
	log.Fatal(http.ListenAndServe(*address, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)))
}

func (p *proxy) call(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	params := &mcp.CallToolParams{Name: request.Params.Name, Arguments: request.Params.Arguments}
	if clientToken := request.Params.GetProgressToken(); clientToken != nil {
		proxyToken := strconv.FormatInt(p.lastToken.Add(1), 10)
		params.SetProgressToken(proxyToken)
		p.listeners.Store(proxyToken, func(progress *mcp.ProgressNotificationParams) {
			progress.ProgressToken = clientToken
			_ = request.Session.NotifyProgress(ctx, progress) // fails only if the call is over
		})
		defer p.listeners.Delete(proxyToken)
	}
	return p.child.CallTool(ctx, params)
}

func (p *proxy) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := p.Transport.Connect(ctx)
	return progressReader{conn, p}, err
}

// progressReader passes progress on as it is read. The SDK would queue it for a
// handler, and a result that overtook it would make it lost.
type progressReader struct {
	mcp.Connection
	proxy *proxy
}

func (r progressReader) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		message, err := r.Connection.Read(ctx)
		request, ok := message.(*jsonrpc.Request)
		if !ok || request.Method != "notifications/progress" {
			return message, err
		}
		progress := new(mcp.ProgressNotificationParams)
		if err := json.Unmarshal(request.Params, progress); err != nil {
			return nil, err
		}
		if listener, ok := r.proxy.listeners.Load(progress.ProgressToken); ok {
			listener.(func(*mcp.ProgressNotificationParams))(progress)
		}
	}
}
