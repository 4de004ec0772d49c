package e2e

import (
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// BenchmarkSmallCallsBesideLarge times one session's small calls while another, with a
// child of its own, moves messages of 60 MiB without a pause.
func BenchmarkSmallCallsBesideLarge(b *testing.B) {
	for _, c := range []struct{ name, call string }{
		{"results", formatLargeCall("large", largeResultSize)},
		{"requests", `{"name":"echo","arguments":{"text":"","padding":"` + strings.Repeat("x", largeResultSize) + `"}}`},
	} {
		b.Run(c.name, func(b *testing.B) {
			p := bridgetest.Start(b, "stdio2http", "--", bridgetest.Binary(b), "testserver")
			client := &bridgetest.Client{T: b, URL: p.URL + "/mcp"}
			small, large, request := openSession(client), openSession(client), bridgetest.Request(core.MethodCallTool, c.call)
			small.CallTool("echo", `{"text":""}`).Result()
			var isDone atomic.Bool
			var largeCount int
			var background sync.WaitGroup
			background.Go(func() {
				for ; !isDone.Load(); largeCount++ {
					if _, err := io.Copy(io.Discard, large.Post(request).Body); err != nil {
						b.Error(err)
					}
				}
			})
			var latencies []time.Duration
			for b.Loop() {
				start := time.Now()
				small.CallTool("echo", `{"text":""}`).Result()
				latencies = append(latencies, time.Since(start))
				time.Sleep(time.Millisecond)
			}
			isDone.Store(true)
			background.Wait()
			slices.Sort(latencies)
			b.ReportMetric(float64(largeCount), "large-calls")
			b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1e3, "p99-ms")
			b.ReportMetric(latencies[len(latencies)-1].Seconds()*1e3, "max-ms")
		})
	}
}
