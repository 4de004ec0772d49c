package stdio2http

import (
	"os"
	"testing"

	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// The test binary is also the example's child.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		if testserver.Serve(os.Stdin, os.Stdout, testserver.Options{}) != nil {
			os.Exit(1)
		}
		return
	}
	mcptest.Main(m)
}
