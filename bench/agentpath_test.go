package bench_test

import (
	"net"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// agentPath is a call of a skill as a tool.
type agentPath struct {
	name, card, contentType, response string
	maxAllocations                    float64
}

func formatEvent(result string) string {
	return `data: {"jsonrpc":"2.0","id":"1","result":` + result + "}\n\n"
}

var agentPaths = []agentPath{
	{
		"Blocking", a2atest.PollingCard, "application/json",
		`{"jsonrpc":"2.0","id":"1","result":{"task":` + a2atest.FormatTask("COMPLETED", "", a2atest.FormatText("hello")) + `}}`, 45,
	},
	{
		"Streaming", a2atest.StreamingCard, "text/event-stream", formatEvent(`{"task":`+a2atest.FormatTask("SUBMITTED", "")+`}`) +
			formatEvent(a2atest.FormatChunk(a2atest.FormatText("hello"), false)) + formatEvent(a2atest.FormatStatusUpdate("COMPLETED", "")), 68,
	},
}

// newCaller runs "bridge a2a2mcp --listen" and an agent that allocates nothing.
func (p agentPath) newCaller(t testing.TB) func() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	bridgetest.Must(t, err)
	agentURL := "http://" + listener.Addr().String()
	card := strings.ReplaceAll(p.card, "$URL", agentURL)
	agent := &fasthttp.Server{Handler: func(ctx *fasthttp.RequestCtx) {
		if ctx.IsGet() {
			ctx.SetBodyString(card)
			return
		}
		ctx.SetContentType(p.contentType)
		ctx.SetBodyString(p.response)
	}}
	go func() { _ = agent.Serve(listener) }() // it returns at Shutdown
	t.Cleanup(func() { bridgetest.Must(t, agent.Shutdown()) })

	service := startBackend(t, app.DefaultAgentConfig(agentURL))
	return hotPath{client: core.Legacy, tool: "test_work", args: `{"message":"hi"}`, expectedText: "hello"}.newCallerOf(t, service)
}

// BenchmarkAgentPath covers the host's request, the log, and the request to the agent.
func BenchmarkAgentPath(b *testing.B) {
	for _, p := range agentPaths {
		b.Run(p.name, func(b *testing.B) {
			call := p.newCaller(b)
			b.ReportAllocs()
			for b.Loop() {
				call()
			}
		})
	}
}

func TestAgentPathAllocations(t *testing.T) {
	skipUnderRaceDetector(t)
	for _, p := range agentPaths {
		t.Run(p.name, func(t *testing.T) {
			if got := alloctest.Count(500, p.maxAllocations, p.newCaller(t)); got > p.maxAllocations {
				t.Errorf("got %v allocations a call, want at most %v", got, p.maxAllocations)
			}
		})
	}
}
