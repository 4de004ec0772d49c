package mcptest

import (
	"runtime"
	"strings"
	"testing"
)

func blockForever() { <-make(chan struct{}) }

func TestALeakedGoroutineIsNamed(t *testing.T) {
	if err := findLeaks(); err != nil && !strings.Contains(err.Error(), "blockForever") { // as under -count
		t.Fatalf("before the leak: %v", err)
	}
	go blockForever()
	for range 1000 { // until it has blocked
		runtime.Gosched()
		if err := findLeaks(); err != nil && strings.Contains(err.Error(), "blockForever") {
			return
		}
	}
	t.Error("the leak was not found")
}
