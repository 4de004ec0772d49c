package alloctest_test

import (
	"testing"

	"github.com/agentbridge/agentbridge/internal/alloctest"
)

var escaped *[64]byte

func TestCountKeepsOnlyAllocationsThatPersist(t *testing.T) {
	if got := alloctest.Count(10, 0, func() { escaped = new([64]byte) }); got != 1 {
		t.Errorf("a function that always allocates: got %v, want 1", got)
	}
	runCount := 0
	allocateAtFirst := func() {
		runCount++
		if runCount < 50 {
			escaped = new([64]byte)
		}
	}
	if got := alloctest.Count(10, 0, allocateAtFirst); got != 0 {
		t.Errorf("a function that stops allocating: got %v, want 0", got)
	}
}
