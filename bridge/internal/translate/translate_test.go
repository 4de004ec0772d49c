package translate

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/bridge/internal/reconnect"
	"github.com/agentbridge/agentbridge/bridge/internal/share"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// runOnFakeClock lets the timers that outlive a test's sessions expire.
func runOnFakeClock(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) })
		test(t)
	})
}

func newLayer(server core.Server, options Options) core.Server {
	return New(share.New(server, share.Options{}), options)
}

func newLegacyServer() *mcptest.Server {
	return &mcptest.Server{Results: map[string]string{
		core.MethodDiscover:   "{}",
		core.MethodInitialize: `{"protocolVersion":"2025-11-25","capabilities":{"tools":{"listChanged":true}},"serverInfo":{"name":"legacy"}}`,
		core.MethodListTools:  `{"tools":[]}`,
	}}
}

func newModernServer() *mcptest.Server {
	return &mcptest.Server{
		Results: map[string]string{core.MethodDiscover: `{"supportedVersions":["2026-07-28"],"capabilities":{"logging":{}}}`},
		Handle: func(call core.Call) bool {
			return call.Request.Is(core.MethodInitialize) && core.Reject(call, core.UnsupportedVersion("2025-11-25")) == nil
		},
	}
}

func connectModern(t *testing.T, layer core.Server) *mcptest.Session {
	s := mcptest.Connect(t, layer, core.Caller{Era: core.Modern})
	s.Capabilities = `{"elicitation":{}}`
	return s
}

func connectLegacy(t *testing.T, layer core.Server) *mcptest.Session {
	s := mcptest.Connect(t, layer, core.Caller{})
	s.Start(core.MethodInitialize, `{"protocolVersion":"2025-06-18","capabilities":{"elicitation":{}}}`).Expect(t, `"protocolVersion":"2025-06-18"`)
	return s
}

func countOpenConns(server *mcptest.Server) (count int) {
	synctest.Wait()
	for _, conn := range server.Conns() {
		if !conn.IsClosed() {
			count++
		}
	}
	return count
}

// suspendCall makes a modern call whose legacy server elicits.
func suspendCall(t *testing.T, server *mcptest.Server, s *mcptest.Session) (upstream core.Call, required *core.Message) {
	sink := s.Start(core.MethodCallTool, `{"name":"ask"}`)
	upstream = server.TakeCall(t, core.MethodCallTool)
	upstream.Sink.Deliver(core.NewRequest(core.MethodElicit, []byte(`{"message":"who?"}`)).WithID(core.NewInputRequestID()))
	return upstream, sink.Expect(t, "input_required", "who?")
}

func formatRetry(required *core.Message, response string) string {
	parsed := inputrequest.Parse(required.Result)
	return fmt.Sprintf(`{"name":"ask","requestState":%s,"inputResponses":{%q:%s}}`, parsed.State, parsed.Requests[0].Key, response)
}

func TestModernClientOfALegacyServer(t *testing.T) {
	runOnFakeClock(t, func(t *testing.T) {
		server := newLegacyServer()
		s := connectModern(t, newLayer(server, Options{}))
		s.Capabilities = `{"extensions":{"io.modelcontextprotocol/ui":{}}}`
		s.Start(core.MethodListTools, "{}").Expect(t, `"resultType":"complete"`, `"ttlMs":0`, `{"name":"legacy"}`)
		mcptest.ExpectText(t, server.Received(`"initialize"`)[0], "io.modelcontextprotocol/ui")
		mcptest.ExpectText(t, server.Received(core.MethodListTools)[0], "!_meta")

		listen := s.Start(core.MethodListen, `{"notifications":{"toolsListChanged":true,"promptsListChanged":true}}`)
		listen.Expect(t, `"notifications":{"toolsListChanged":true}`)
		server.LastConn().Client.Deliver(core.NewNotification(core.MethodToolsChanged, nil))
		listen.Expect(t, core.MethodToolsChanged, core.MetaSubscriptionID)
		listen.Token.Cancel("")
		listen.Expect(t, "cancelled")
		if n := countOpenConns(server); n != 1 {
			t.Errorf("%d connections are open, want only the legacy one", n)
		}
	})
}

func TestHandshakeAfterTheProbeIsRepeatedOnce(t *testing.T) {
	for failureCount, want := range map[int32]string{1: `"tools"`, 2: "exit status 1"} {
		runOnFakeClock(t, func(t *testing.T) {
			server := newLegacyServer()
			var handshakeCount atomic.Int32
			server.Handle = func(call core.Call) bool {
				return call.Request.Is(core.MethodInitialize) && handshakeCount.Add(1) <= failureCount && core.Reject(call, errors.New("exit status 1")) == nil
			}
			connectModern(t, newLayer(server, Options{})).Start(core.MethodListTools, "{}").Expect(t, want)
		})
	}
}

func TestSuspendedCallResumesAndCanBeCancelled(t *testing.T) {
	runOnFakeClock(t, func(t *testing.T) {
		server := newLegacyServer()
		s := connectModern(t, newLayer(server, Options{}))
		_, required := suspendCall(t, server, s)
		time.Sleep(DefaultInputTimeout - time.Second)
		retry := s.Start(core.MethodCallTool, formatRetry(required, `{"action":"accept"}`))
		synctest.Wait()
		if server.CountReceived("accept") != 1 || required.InputClosed.Err() != nil {
			t.Errorf("input closed: %v; the server got%s", required.InputClosed.Err(), server.FormatReceived())
		}
		s.Start(core.MethodCallTool, formatRetry(required, "{}")).Expect(t, "requestState is unknown")
		retry.Token.Cancel("")
		if !retry.Expect(t).Cancelled() || server.CountCancelled() != 1 {
			t.Error("cancelling the retry did not cancel the server's call")
		}
	})
}

func TestInputClosesWhenTheServerStopsWaiting(t *testing.T) {
	for outcome, end := range map[string]func(upstream core.Call){
		"requestState is unknown": func(core.Call) { time.Sleep(DefaultInputTimeout) },
		"the server gave up":      func(upstream core.Call) { upstream.Sink.Deliver(core.NewError(errors.New("the server gave up"))) },
	} {
		runOnFakeClock(t, func(t *testing.T) {
			server := newLegacyServer()
			s := connectModern(t, newLayer(server, Options{}))
			upstream, required := suspendCall(t, server, s)
			end(upstream)
			mcptest.Receive(t, required.InputClosed.Done())
			s.Start(core.MethodCallTool, formatRetry(required, "null")).Expect(t, outcome)
		})
	}
}

func TestChangingCapabilitiesHoldBoundedSessions(t *testing.T) {
	runOnFakeClock(t, func(t *testing.T) {
		server := newLegacyServer()
		s := connectModern(t, newLayer(server, Options{}))
		startWithNewCapabilities := func(i int, method string) *mcptest.Sink {
			s.Capabilities = fmt.Sprintf(`{"sampling":{"n":%d}}`, i)
			return s.Start(method, `{"name":"x"}`)
		}
		for i := range 3 * maxLegacySessions {
			startWithNewCapabilities(i, core.MethodListTools).Expect(t, "tools")
		}
		if n := countOpenConns(server); n != maxLegacySessions {
			t.Errorf("%d sessions are open, want %d", n, maxLegacySessions)
		}
		for i := range maxLegacySessions {
			startWithNewCapabilities(i, core.MethodCallTool)
		}
		if busy := startWithNewCapabilities(-1, core.MethodListTools).Expect(t); !errors.Is(busy.Cause, core.ErrBusy) || server.CountCancelled() > 0 {
			t.Errorf("got %s, and %d calls were cancelled", busy.Raw, server.CountCancelled())
		}
	})
}

func TestToolWhoseTaskIsLostDoesNotRunAgain(t *testing.T) {
	runOnFakeClock(t, func(t *testing.T) {
		server := newLegacyServer()
		server.SetResult(core.MethodInitialize, `{"protocolVersion":"2025-11-25","capabilities":{"tasks":{"requests":{"tools":{"call":{}}}}}}`)
		server.SetResult(core.MethodListTools, `{"tools":[{"name":"pay","execution":{"taskSupport":"required"}}]}`)
		server.SetResult(core.MethodCallTool, `{"task":{"taskId":"t"}}`)
		sink := connectModern(t, reconnect.New(newLayer(server, Options{}), reconnect.Options{Resend: true})).Start(core.MethodCallTool, `{"name":"pay"}`)
		server.TakeCall(t, core.MethodTaskResult).Sink.Deliver(core.NewError(core.ErrNotRun))
		sink.Expect(t, "may have run")
		if runs := server.CountReceived(core.MethodCallTool); runs != 1 {
			t.Errorf("the tool ran %d times", runs)
		}
	})
}

const inputRequired = `{"resultType":"input_required","requestState":"s","inputRequests":{"k":{"method":"elicitation/create","params":{}}},` +
	`"_meta":{"` + inputrequest.MetaAbandon + `":"give up"}}`

func TestLegacyClientOfAModernServer(t *testing.T) {
	runOnFakeClock(t, func(t *testing.T) {
		server := newModernServer()
		s := connectLegacy(t, newLayer(server, Options{}))
		s.Start(core.MethodSetLevel, `{"level":"error"}`).Expect(t, `"result":{}`)
		sink := s.Start(core.MethodCallTool, `{"name":"ask"}`)
		first := server.TakeCall(t, core.MethodCallTool)
		mcptest.ExpectText(t, first.Request, `logLevel":"error"`, `{"elicitation":{}}`)
		first.Sink.Deliver(core.NewResult([]byte(inputRequired)))
		if err := s.Send(core.NewResult([]byte(`{"action":"accept"}`)).WithID(sink.Expect(t, core.MethodElicit).ID)); err != nil {
			t.Fatal(err)
		}
		retry := server.TakeCall(t, core.MethodCallTool)
		mcptest.ExpectText(t, retry.Request, `"requestState":"s"`, `{"k":{"action":"accept"}}`)
		retry.Sink.Deliver(core.NewResult([]byte(`{"structuredContent":[1]}`)))
		sink.Expect(t, `"text":"[1]"`, "!structuredContent")
	})
}

func TestCancellationDuringARoundAbandonsTheRequest(t *testing.T) {
	runOnFakeClock(t, func(t *testing.T) {
		server := newModernServer()
		sink := connectLegacy(t, newLayer(server, Options{})).Start(core.MethodCallTool, `{"name":"ask"}`)
		server.TakeCall(t, core.MethodCallTool).Sink.Deliver(core.NewResult([]byte(inputRequired)))
		request := sink.Expect(t, core.MethodElicit)
		sink.Token.Cancel("")
		sink.Expect(t, core.MethodCancelled, string(jsonrpc.Text(request.ID)))
		if !sink.Expect(t).Cancelled() || server.CountReceived(`"requestState":"give up"`) != 1 {
			t.Errorf("the server got%s", server.FormatReceived())
		}
	})
}

func TestSharedSessionsUseOneConnection(t *testing.T) {
	for name, server := range map[string]*mcptest.Server{"legacy": newLegacyServer(), "modern": newModernServer()} {
		runOnFakeClock(t, func(t *testing.T) {
			layer := newLayer(server, Options{Shared: true})
			connectLegacy(t, layer)
			connectLegacy(t, layer)
			if name == "legacy" {
				connectModern(t, layer).Start(core.MethodListTools, "{}").Expect(t, "tools")
			}
			if n := countOpenConns(server); n != 1 {
				t.Errorf("%s server: %d connections are open, want 1", name, n)
			}
		})
	}
}
