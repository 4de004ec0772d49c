package stdio2http

import (
	"fmt"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

// Each new session evicts one, which should cost the same at any limit.
func BenchmarkOpenSessionAtTheLimit(b *testing.B) {
	for _, limit := range []int{2_000, 20_000, 200_000} {
		b.Run(fmt.Sprint(limit), func(b *testing.B) {
			store, err := eventstore.OpenDisk(b.TempDir(), eventstore.DiskOptions{})
			bridgetest.Must(b, err)
			defer store.Close()
			frontend := NewFront(new(mcptest.Server), store, FrontOptions{MaxSessions: limit})
			defer frontend.Close()
			result := core.NewResult([]byte(`{"protocolVersion":"2025-11-25"}`))
			open := func() {
				s, err := frontend.openSession(new(httpserve.Principal), false)
				bridgetest.Must(b, err)
				bridgetest.Must(b, s.recordInitialize(result))
				s.release()
			}
			for range limit {
				open()
			}
			for b.Loop() {
				open()
			}
		})
	}
}
