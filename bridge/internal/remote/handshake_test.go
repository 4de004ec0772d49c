package remote_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/idempotency"
)

func TestSilentInitializeIsRepeated(t *testing.T) {
	for name, c := range map[string]struct {
		stall   func(request)
		timeout time.Duration
	}{
		"before the headers": {func(request) {}, core.RequestTimeout},
		"after the headers":  {func(r request) { r.writeStream("") }, core.RequestTimeout},
		"with keep-alives announced": {func(r request) {
			r.Header().Set(idempotency.KeepAliveHeader, "1000")
			r.writeStream("")
		}, 3 * time.Second},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var handshakes atomic.Int64
			s := fixture{}.connect(t, core.Legacy, func(r request) bool {
				if !r.Is(core.MethodInitialize) || handshakes.Add(1) > 1 {
					return false
				}
				c.stall(r)
				r.waitForDisconnect()
				return true
			})
			call := s.Start(core.MethodInitialize, initializeParams)
			time.Sleep(c.timeout - time.Second)
			expectCount(t, "handshakes before the timeout", &handshakes, 1)
			time.Sleep(2 * time.Second)
			expectCount(t, "handshakes after the timeout", &handshakes, 2)
			call.Expect(t, `"protocolVersion"`)
		})
	}
}
