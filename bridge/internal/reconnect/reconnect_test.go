package reconnect

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

func newServer() *mcptest.Server {
	return &mcptest.Server{Results: map[string]string{
		core.MethodInitialize: "{}", core.MethodSetLevel: "{}", core.MethodSubscribe: "{}", core.MethodUnsubscribe: "{}", core.MethodPing: "{}",
	}}
}

func TestSessionIsRestoredAfterACrashAndFromACheckpoint(t *testing.T) {
	server := newServer()
	s := mcptest.Connect(t, New(server, Options{}), core.Caller{})
	for _, request := range [][2]string{
		{core.MethodInitialize, `{"clientInfo":"host"}`},
		{core.MethodSetLevel, `{"level":"error"}`},
		{core.MethodSubscribe, `{"uri":"kept"}`},
		{core.MethodSubscribe, `{"uri":"removed"}`},
		{core.MethodUnsubscribe, `{"uri":"removed"}`},
	} {
		s.Start(request[0], request[1]).Expect(t, "result")
	}
	const want = `{"format":1,"initialize":{"clientInfo":"host"},"level":{"level":"error"},"subscriptions":{"kept":{"uri":"kept"}}}`
	if got := s.LastCheckpoint(); string(got) != want {
		t.Errorf("checkpoint: got %s, want %s", got, want)
	}
	server.LastConn().Fail(errors.New("crash"))
	restored := mcptest.Connect(t, New(server, Options{}), core.Caller{Checkpoint: s.LastCheckpoint()})
	for _, s := range []*mcptest.Session{s, restored} {
		ping := s.Start(core.MethodPing, "{}")
		ping.Expect(t, "The server was restarted")
		ping.Expect(t, "result")
	}
	for text, want := range map[string]int{"host": 3, `"error"`: 3, "kept": 3, "removed": 2} {
		if got := server.CountReceived(text); got != want {
			t.Errorf("%s: got %d messages, want %d", text, got, want)
		}
	}
}

func TestOnlyACallThatWasNotRunIsSentAgain(t *testing.T) {
	server := newServer()
	s := mcptest.Connect(t, New(server, Options{Resend: true}), core.Caller{Era: core.Modern})
	sink := s.Start(core.MethodCallTool, `{"name":"pay"}`)
	server.TakeCall(t, core.MethodCallTool).Sink.Deliver(core.NewError(core.ErrNotRun))
	server.TakeCall(t, core.MethodCallTool).Sink.Deliver(core.NewError(core.ErrNotRun))
	sink.Expect(t, "was not run")

	sink = s.Start(core.MethodCallTool, `{"name":"pay"}`)
	fromTheWire := core.NewMessage(jsonrpc.AppendError(nil, []byte("1"), jsonrpc.AsError(core.ErrNotRun)))
	server.TakeCall(t, core.MethodCallTool).Sink.Deliver(fromTheWire)
	sink.Expect(t, "was not run")
	if got := server.CountReceived("pay"); got != 3 {
		t.Errorf("the server got %d calls, want 3", got)
	}
}

type checkpointMeter struct {
	core.NopClient
	lastSize, totalSize int
}

func (m *checkpointMeter) Checkpoint(state []byte) {
	m.lastSize, m.totalSize = len(state), m.totalSize+len(state)
}

func TestSubscriptionsAreLimitedAndCostLinearCheckpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		meter := new(checkpointMeter)
		conn, err := New(newServer(), Options{}).Connect(t.Context(), core.Caller{}, meter)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		subscribe := func(i int) error {
			_, err := core.Do(t.Context(), conn, core.NewRequest(core.MethodSubscribe, fmt.Appendf(nil, `{"uri":"mem://%05d"}`, i)))
			return err
		}
		for i := range session.MaxSubscriptions {
			if err := subscribe(i); err != nil {
				t.Fatal(err)
			}
		}
		if subscribe(session.MaxSubscriptions) == nil || subscribe(0) != nil {
			t.Error("the limit must reject a new uri, and only that")
		}
		time.Sleep(batchDelay)
		synctest.Wait()
		const entrySize = len(`"mem://00000":{"uri":"mem://00000"},`)
		if meter.lastSize < entrySize*session.MaxSubscriptions || meter.totalSize > 10*meter.lastSize {
			t.Errorf("the checkpoints have %d bytes, and the last %d", meter.totalSize, meter.lastSize)
		}
	})
}
