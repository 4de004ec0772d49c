//go:build !race

// The race detector makes sync.Pool drop what it is given.

package testserver

import (
	"bufio"
	"io"
	"testing"

	"github.com/agentbridge/agentbridge/internal/alloctest"
)

func TestCallsDoNotAllocate(t *testing.T) {
	s := &server{out: bufio.NewWriter(io.Discard)}
	for _, text := range []string{call(1, "echo", `{"text":"hi"}`), call(1, "count", `{"n":50,"tag":"a"}`), call(1, "large", `{"bytes":100000}`)} {
		line, ctx := []byte(text), t.Context()
		if n := alloctest.Count(100, 0, func() { s.handleLine(ctx, line) }); n != 0 {
			t.Errorf("%v allocations for %s", n, text)
		}
	}
}
