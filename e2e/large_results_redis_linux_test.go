//go:build peers

package e2e

import (
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

func TestLargeResultsInRedisStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	start := startOnChild("legacy", "stdio2http", "--store", valkeytest.Start(t).URL(), "--store-lease", bridgetest.Timeout.String())
	testLargeResults(t, largeResultPath{start: start, prepare: prepareLegacyCall})
}
