package grpcserve

import (
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

// The RPCs are tested with a real agent, in package mcp2a2a.

func TestMain(m *testing.M) { mcptest.Main(m) }

func TestListenRejectsAnExposedOrMalformedAddress(t *testing.T) {
	http, err := httpserve.Listen(httpserve.Options{Addr: "127.0.0.1:0"})
	bridgetest.Must(t, err)
	defer http.Close()
	for addr, want := range map[string]string{":0": "--grpc-listen :0 lets others call", "9090": "--grpc-listen takes"} {
		if _, err := Listen(http, Options{Addr: addr, MaxMessage: 1}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", addr, err, want)
		}
	}
}
