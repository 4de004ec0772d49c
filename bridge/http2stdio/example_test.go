package http2stdio_test

import (
	"context"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/http2stdio"
)

func Example() {
	upstream := mcp.NewServer(&mcp.Implementation{Name: "example", Version: "1"}, nil)
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return upstream }, nil))
	defer server.Close()
	address, _ := url.Parse(server.URL)

	remote := http2stdio.NewRemote(address, http2stdio.RemoteOptions{})
	defer remote.Close()
	host := strings.NewReader(`{"jsonrpc":"2.0","id":"hello","method":"ping"}`)
	if err := http2stdio.ServeStdio(context.Background(), remote, host, os.Stdout, http2stdio.StdioOptions{}); err != nil {
		log.Print(err)
	}
	// Output: {"jsonrpc":"2.0","id":"hello","result":{}}
}
