//go:build !race

package policy

import (
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

// The race detector makes sync.Pool drop objects at random.
func TestCallAllocatesNothing(t *testing.T) {
	wrap := func(next core.Server) core.Server {
		return newLayer(t, next, Options{Allow: []string{"a__e*"}, Deny: []string{"*delete*"}, ReadOnly: true, Prefix: "a__"})
	}
	if n := mcptest.CountAllocations(t, "echo", wrap); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
