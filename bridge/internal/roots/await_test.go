package roots

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

// startFirstCall makes a handshake and a call. The server asks for roots before it responds to a ping.
func startFirstCall(t *testing.T, wrap func(core.Server) core.Server, capabilities string) (*mcptest.Server, *mcptest.Session) {
	server := &mcptest.Server{Results: map[string]string{core.MethodInitialize: "{}", core.MethodPing: "{}"}}
	server.Handle = func(call core.Call) bool {
		if call.Request.Is(core.MethodPing) && server.CountReceived(`"ping"`) <= 1 {
			server.LastConn().Client.Deliver(core.NewRequest(core.MethodListRoots, nil))
		}
		return false
	}
	s := mcptest.Connect(t, wrap(server), core.Caller{})
	s.Start(core.MethodInitialize, `{"capabilities":`+capabilities+`}`).Expect(t, "result")
	_ = s.Send(core.NewNotification(core.MethodInitialized, nil))
	s.Start(core.MethodCallTool, `{"name":"read"}`)
	synctest.Wait()
	return server, s
}

func expectCallCount(t *testing.T, server *mcptest.Server, after time.Duration, want int) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	if server.CountReceived(core.MethodCallTool) != want {
		t.Fatalf("want %d calls, and the server got%s", want, server.FormatReceived())
	}
}

func TestFirstCallWaitsForTheClientsRoots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, s := startFirstCall(t, Await, `{"roots":{}}`)
		expectCallCount(t, server, awaitTimeout/2, 0)
		_ = s.Send(core.NewResult([]byte(sharedRoots)).WithID(s.Unrelated.Expect(t, core.MethodListRoots).ID))
		expectCallCount(t, server, 0, 0)
		expectCallCount(t, server, applyDelay, 1)
	})
}

func TestFirstCallWaitsForTheOperatorsRoots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := startFirstCall(t, func(next core.Server) core.Server { return New(Await(next), sharedDirectory) }, `{}`)
		expectCallCount(t, server, 0, 0)
		expectCallCount(t, server, applyDelay, 1)
	})
}

func TestFirstCallStartsIfTheClientNeverSendsItsRoots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := startFirstCall(t, Await, `{"roots":{}}`)
		expectCallCount(t, server, awaitTimeout, 1)
	})
}

func TestFirstCallOfAClientWithoutRootsDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := startFirstCall(t, Await, `{}`)
		expectCallCount(t, server, 0, 1)
	})
}
