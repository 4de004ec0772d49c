package listing_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/listing"
	"github.com/agentbridge/agentbridge/bridge/internal/roots"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// fixture is the layer on a fake server, and its [listing.Pool].
type fixture struct {
	*mcptest.Server
	t                               *testing.T
	layer                           core.Server
	log                             bytes.Buffer
	sparesOff, hasSpare, hasCrashed atomic.Bool
}

func (f *fixture) AllowsSpares([]string) bool  { return !f.sparesOff.Load() }
func (f *fixture) HasSpare([]string) bool      { return f.hasSpare.Load() }
func (f *fixture) HasCrashed(core.Caller) bool { return f.hasCrashed.Load() }

func runTest(t *testing.T, test func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // after the sessions are closed, for the layer's timers
		f := &fixture{t: t, Server: &mcptest.Server{Results: map[string]string{
			core.MethodInitialize: `{"capabilities":{"logging":{}}}`, core.MethodPing: "{}", core.MethodSetLevel: "{}",
			core.MethodListTools: `{"tools":[]}`, core.MethodListResources: `{"resources":[]}`, core.MethodCallTool: `{"content":[]}`,
		}}}
		f.layer = listing.New(roots.Await(f.Server), f, listing.Options{Logger: slog.New(slog.NewTextHandler(&f.log, nil))})
		test(t, f)
	})
}

const (
	plainHandshake = `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"host"}}`
	rootsHandshake = `{"protocolVersion":"2025-11-25","capabilities":{"roots":{}}}`
)

func (f *fixture) openSession(caller core.Caller, handshake string) *mcptest.Session {
	f.t.Helper()
	s := mcptest.Connect(f.t, f.layer, caller)
	s.Start(core.MethodInitialize, handshake).Expect(f.t, `"logging"`)
	if err := s.Send(core.NewNotification(core.MethodInitialized, nil)); err != nil {
		f.t.Fatal(err)
	}
	synctest.Wait()
	return s
}

func (f *fixture) expectConnCount(want int) {
	f.t.Helper()
	synctest.Wait()
	if got := len(f.Conns()); got != want {
		f.t.Fatalf("%d connections, want %d", got, want)
	}
}

func (f *fixture) expectReceived(text string, want int) {
	f.t.Helper()
	synctest.Wait()
	if got := f.CountReceived(text); got != want {
		f.t.Fatalf("the server received %s %d times, want %d", text, got, want)
	}
}

func callTool(t *testing.T, s *mcptest.Session) {
	t.Helper()
	s.Start(core.MethodCallTool, `{"name":"tool"}`).Expect(t, `"content"`)
}

func listTools(t *testing.T, s *mcptest.Session) {
	t.Helper()
	s.Start(core.MethodListTools, "{}").Expect(t, `"tools"`)
}

func newInputRequest(method string) *core.Message {
	return core.NewRequest(method, []byte("{}")).WithID(core.NewInputRequestID())
}

func TestSessionsThatOnlyListShareAProcess(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		var s *mcptest.Session
		for i := range 1000 {
			s = f.openSession(core.Caller{}, fmt.Sprintf(`{"_meta":{"traceparent":"%d"},%s`, i, plainHandshake[1:]))
			s.Start(core.MethodPing, "{}").Expect(t, `"result"`)
			s.Start(core.MethodSetLevel, `{"level":"error"}`).Expect(t, `"result"`)
			listTools(t, s)
			if i < 999 {
				s.Close()
			}
		}
		f.expectConnCount(1)
		f.expectReceived(core.MethodInitialized, 1)
		f.expectReceived(core.MethodSetLevel, 0)

		f.SetResult(core.MethodListTools, `{"tools":[{"name":"added"}]}`)
		f.LastConn().Client.Deliver(core.NewNotification(core.MethodLog, []byte(`{"level":"info"}`)))
		f.LastConn().Client.Deliver(core.NewNotification(core.MethodToolsChanged, nil))
		s.Unrelated.Expect(t, core.MethodToolsChanged)
		s.Start(core.MethodListTools, "{}").Expect(t, "added")
	})
}

func TestNothingIsSharedAcrossIdentitiesOrHandshakes(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.openSession(core.Caller{Identity: "ann"}, plainHandshake)
		f.openSession(core.Caller{Identity: "bob"}, plainHandshake)
		f.openSession(core.Caller{Identity: "bob", Env: []string{"KEY=1"}}, plainHandshake)
		f.openSession(core.Caller{Identity: "ann"}, rootsHandshake)
		f.expectConnCount(4)
	})
}

func TestEachCallingSessionOwnsAProcess(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		first, second := f.openSession(core.Caller{}, plainHandshake), f.openSession(core.Caller{}, plainHandshake)
		first.Start(core.MethodSetLevel, `{"level":"error"}`).Expect(t, `"result"`)
		callTool(t, first)
		listTools(t, first)
		f.expectConnCount(1)
		f.expectReceived(`"level":"error"`, 1)
		callTool(t, second)
		f.expectConnCount(2)
		f.expectReceived(`"name":"host"`, 2)

		f.Conns()[0].Fail(errors.New("crashed"))
		if cause := mcptest.Receive(t, first.CloseCause); cause.Error() != "crashed" {
			t.Errorf("the first session was closed with %v", cause)
		}
		second.Close()
		synctest.Wait()
		if len(second.CloseCause) != 0 || !f.LastConn().IsClosed() {
			t.Error("the second session saw the first one's crash, or its process outlived it")
		}
	})
}

func TestListingChildWithAListInFlightIsNotClaimed(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		lister, caller := f.openSession(core.Caller{}, plainHandshake), f.openSession(core.Caller{}, plainHandshake)
		list := lister.Start(core.MethodListPrompts, "{}")
		held := f.TakeCall(t, core.MethodListPrompts)
		callTool(t, caller)
		f.expectConnCount(2)
		held.Sink.Deliver(core.NewResult([]byte(`{"prompts":[]}`)))
		list.Expect(t, `"prompts"`)
	})
}

func TestClaimedListingChildIsReplacedFromASpare(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		lister := f.openSession(core.Caller{}, plainHandshake)
		callTool(t, f.openSession(core.Caller{}, plainHandshake))
		time.Sleep(time.Second)
		f.expectConnCount(1)
		f.hasSpare.Store(true)
		time.Sleep(time.Second)
		f.expectConnCount(2)
		f.Conns()[0].Client.Deliver(core.NewNotification(core.MethodPromptsChanged, nil))
		f.LastConn().Client.Deliver(core.NewNotification(core.MethodToolsChanged, nil))
		lister.Unrelated.Expect(t, core.MethodToolsChanged)
	})
}

func TestLossOfTheListingChildIsInvisible(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		s := f.openSession(core.Caller{}, plainHandshake)
		f.LastConn().Fail(errors.New("evicted"))
		listTools(t, s)
		if len(s.CloseCause) != 0 {
			t.Error("the session was told")
		}
	})
}

func TestRootsReachOnlyTheSessionsOwnProcess(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		var afterHandshake atomic.Bool
		f.Handle = func(call core.Call) bool {
			if afterHandshake.Swap(call.Request.Is(core.MethodInitialize)) {
				call.Sink.Deliver(newInputRequest(core.MethodListRoots))
			}
			return false
		}
		s := f.openSession(core.Caller{}, rootsHandshake)
		listTools(t, s)
		f.expectReceived(`"roots":[]`, 1)
		f.expectConnCount(1)

		calls := make(chan *mcptest.Sink)
		go func() { calls <- s.Start(core.MethodCallTool, `{"name":"tool"}`) }()
		request := s.Unrelated.Expect(t, core.MethodListRoots)
		f.expectConnCount(2)
		f.expectReceived(core.MethodCallTool, 0) // it would run without the roots
		if err := s.Send(core.NewResult([]byte(`{"roots":[{"uri":"file:///own"}]}`)).WithID(request.ID)); err != nil {
			t.Fatal(err)
		}
		(<-calls).Expect(t, `"content"`)
		f.expectReceived("file:///own", 1)

		f.openSession(core.Caller{}, rootsHandshake).Start(core.MethodListResources, "{}").Expect(t, `"resources"`)
		f.expectConnCount(3)
	})
}

func TestListThatAsksForRootsIsRepeatedOnTheSessionsProcess(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		list := f.openSession(core.Caller{}, rootsHandshake).Start(core.MethodListPrompts, "{}")
		for _, result := range []string{`{"prompts":[]}`, `{"prompts":[{"name":"own"}]}`} {
			held := f.TakeCall(t, core.MethodListPrompts)
			held.Sink.Deliver(newInputRequest(core.MethodListRoots))
			held.Sink.Deliver(core.NewResult([]byte(result)))
		}
		list.Expect(t, core.MethodListRoots)
		list.Expect(t, "own")
		f.expectConnCount(2)
	})
}

func TestServerThatElicitsAtItsStartGetsNoListingChild(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.Handle = func(call core.Call) bool {
			if call.Request.Is(core.MethodInitialize) {
				call.Sink.Deliver(newInputRequest(core.MethodElicit))
			}
			return false
		}
		for range 2 {
			mcptest.Connect(t, f.layer, core.Caller{}).Start(core.MethodInitialize, plainHandshake).Expect(t, core.MethodElicit)
		}
		f.expectConnCount(3)
	})
}

func TestSessionConnectsAtOnceWithoutSparesOrAfterACrash(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.openSession(core.Caller{}, plainHandshake)
		f.hasCrashed.Store(true)
		f.openSession(core.Caller{}, plainHandshake)
		f.expectConnCount(2)
		f.hasCrashed.Store(false)
		f.sparesOff.Store(true)
		f.openSession(core.Caller{}, plainHandshake)
		f.expectConnCount(3)
		if !f.Conns()[0].IsClosed() {
			t.Error("the listing child still holds what may be the server's only lock")
		}
	})
}

func TestModernConnectionClosesOnlyUnusedListingChildren(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.openSession(core.Caller{}, plainHandshake).Close()
		f.openSession(core.Caller{}, rootsHandshake)
		f.hasSpare.Store(true) // which may be about to fail on the server's only lock
		mcptest.Connect(t, f.layer, core.Caller{Era: core.Modern})
		if conns := f.Conns(); !conns[0].IsClosed() || conns[1].IsClosed() {
			t.Errorf("closed: the unused listing child %t, the one in use %t", conns[0].IsClosed(), conns[1].IsClosed())
		}
	})
}

func TestFullPoolIsAnErrorOfTheCall(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		callTool(t, f.openSession(core.Caller{}, plainHandshake))
		s := f.openSession(core.Caller{}, plainHandshake)
		callTool(t, f.openSession(core.Caller{}, plainHandshake))
		f.ConnectError = core.ErrBusy
		err := s.Call(core.Call{ID: core.NewCallID(), Request: core.NewRequest(core.MethodCallTool, []byte("{}")), Sink: mcptest.NewSink()})
		if !errors.Is(err, core.ErrBusy) {
			t.Fatalf("got %v, want %v", err, core.ErrBusy)
		}
		f.ConnectError = nil
		callTool(t, s)
	})
}

func TestSharedIsSuggestedOnce(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		for _, tc := range []struct{ callsPerSession, wantHints int }{{2, 0}, {1, 1}} {
			for range 30 {
				s := f.openSession(core.Caller{}, plainHandshake)
				for range tc.callsPerSession {
					callTool(t, s)
				}
			}
			if got := strings.Count(f.log.String(), "--shared"); got != tc.wantHints {
				t.Fatalf("%d calls in each session: %d hints, want %d", tc.callsPerSession, got, tc.wantHints)
			}
		}
	})
}
