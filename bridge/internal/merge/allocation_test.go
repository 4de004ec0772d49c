//go:build !race

package merge

import (
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

// The race detector makes sync.Pool drop objects at random.
func TestCallAllocatesNothing(t *testing.T) {
	wrap := func(next core.Server) core.Server {
		return newMerged(t, Entry{Name: "a", Server: new(mcptest.Server)}, Entry{Name: "b", Server: next})
	}
	if n := mcptest.CountAllocations(t, "b__echo", wrap); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
