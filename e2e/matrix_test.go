package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestMatrix(t *testing.T) {
	t.Parallel()
	for _, era := range []string{"legacy", "modern"} {
		t.Run(era+" child", func(t *testing.T) {
			t.Parallel()
			runMatrixRow(t, buildFixture(t), "-era", era)
		})
	}
}

// runMatrixRow runs the official Go client, in each era and transport, against
// a child with the fixture's tools.
func runMatrixRow(t *testing.T, command ...string) {
	for _, version := range []string{core.Version20241105, core.Version20251125, core.Version20260728} {
		t.Run(version+" client", func(t *testing.T) {
			t.Parallel()
			p := bridgetest.Start(t, append([]string{"stdio2http", "--"}, command...)...)
			var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: p.URL + "/mcp"}
			if version == core.Version20241105 {
				transport = &mcp.SSEClientTransport{Endpoint: p.URL + "/sse"}
			}
			exerciseWithSDK(connectSDK(t, transport, version))
		})
	}
}

// sdkClient is the official Go client, and counts of what it has been told.
type sdkClient struct {
	*mcp.ClientSession
	t                                      *testing.T
	ctx                                    context.Context
	progress, listChanges, resourceUpdates atomic.Int64
}

func connectSDK(t *testing.T, transport mcp.Transport, version string) *sdkClient {
	ctx, cancel := context.WithTimeout(context.Background(), 2*bridgetest.Timeout)
	t.Cleanup(cancel)
	c := &sdkClient{t: t, ctx: ctx}
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { c.progress.Add(1) },
		ToolListChangedHandler:      func(context.Context, *mcp.ToolListChangedRequest) { c.listChanges.Add(1) },
		ResourceUpdatedHandler:      func(context.Context, *mcp.ResourceUpdatedNotificationRequest) { c.resourceUpdates.Add(1) },
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			if strings.HasPrefix(r.Params.Message, "Ship") {
				return &mcp.ElicitResult{Action: "accept"}, nil
			}
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "re:" + r.Params.Message}}, nil
		},
		CreateMessageHandler: func(_ context.Context, r *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
			return &mcp.CreateMessageResult{Model: "echo", Role: "assistant", Content: r.Params.Messages[0].Content}, nil
		},
	})
	client.AddRoots(&mcp.Root{URI: "file:///project"})
	var err error
	c.ClientSession, err = client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	bridgetest.Must(t, err)
	t.Cleanup(func() { c.Close() })
	assertEqual(t, "version", c.InitializeResult().ProtocolVersion, version)
	return c
}

func (c *sdkClient) tryTool(ctx context.Context, tool string, arguments map[string]any) (string, error) {
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments, Meta: mcp.Meta{"progressToken": tool}})
	if err != nil {
		return "", err
	}
	return result.Content[0].(*mcp.TextContent).Text, nil
}

func (c *sdkClient) callTool(tool string, arguments map[string]any) string {
	c.t.Helper()
	text, err := c.tryTool(c.ctx, tool, arguments)
	bridgetest.Must(c.t, err)
	return text
}

func exerciseWithSDK(c *sdkClient) {
	t := c.t
	type args = map[string]any
	_, err := c.ListTools(c.ctx, nil)
	bridgetest.Must(t, err)
	assertEqual(t, "call", c.callTool("count", args{"n": 3, "text": "done"}), "done")
	bridgetest.WaitUntil(t, "progress", func() bool { return c.progress.Load() == 3 })
	assertEqual(t, "elicitation", c.callTool("ask", args{"n": 2, "text": "q"}), "re:q re:q")
	assertEqual(t, "sampling", c.callTool("sample", args{"text": "hello"}), "hello")
	assertEqual(t, "roots", c.callTool("roots", args{}), "file:///project")

	bridgetest.Must(t, c.Subscribe(c.ctx, &mcp.SubscribeParams{URI: "test://doc"}))
	bridgetest.WaitUntil(t, "change notifications", func() bool { // the client does not wait for its subscriptions to open
		c.callTool("change", args{})
		time.Sleep(50 * time.Millisecond)
		return c.listChanges.Load() > 0 && c.resourceUpdates.Load() > 0
	})

	ctx, cancel := context.WithCancel(c.ctx)
	go c.tryTool(ctx, "count", args{"n": 1, "ms": 600_000}) //nolint:errcheck // it is cancelled
	bridgetest.WaitUntil(t, "the call starts", func() bool { return c.progress.Load() == 4 })
	cancel()
	bridgetest.WaitUntil(t, "cancellation", func() bool { return c.callTool("seen", args{"text": "cancelled"}) == "1" })
}

// startCuttingRelay returns the URL of a relay that closes each connection after
// passing on a number of the server's bytes, and a count of those cuts.
func startCuttingRelay(t *testing.T, target string, limit int64) (string, *atomic.Int64) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	bridgetest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	cuts := new(atomic.Int64)
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", strings.TrimPrefix(target, "http://"))
		if err != nil {
			return
		}
		defer server.Close()
		go io.Copy(server, client) //nolint:errcheck // it ends with either connection
		if n, _ := io.CopyN(client, server, limit); n == limit {
			cuts.Add(1)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return fmt.Sprintf("http://%s/mcp", listener.Addr()), cuts
}

func TestOfficialGoClientResumes(t *testing.T) {
	t.Parallel()
	p, _ := serveFixture(t, "", "")
	url, cuts := startCuttingRelay(t, p.URL, 8000)
	c := connectSDK(t, &mcp.StreamableClientTransport{Endpoint: url}, core.Version20251125)
	assertEqual(t, "result", c.callTool("count", map[string]any{"n": 120, "text": "done"}), "done")
	bridgetest.WaitUntil(t, "every step", func() bool { return c.progress.Load() == 120 })
	assertEqual(t, "cut at least twice", cuts.Load() >= 2, true)
}

func TestOrdersExample(t *testing.T) {
	t.Parallel()
	p := bridgetest.Start(t, "stdio2http", "--", bridgetest.Build(t, "./examples/orders"), "-step", "1ms")
	for _, version := range []string{core.Version20251125, core.Version20260728} {
		c, order := connectSDK(t, &mcp.StreamableClientTransport{Endpoint: p.URL + "/mcp"}, version), map[string]any{"id": "A-1001"}
		assertContains(t, c.callTool("lookup_order", order), "Espresso", "paid")
		assertContains(t, c.callTool("ship_order", order), "shipped")
		bridgetest.WaitUntil(t, "progress", func() bool { return c.progress.Load() == 4 })
	}
}
