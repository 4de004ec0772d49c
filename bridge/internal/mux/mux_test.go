package mux

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// fixture is a connection whose wire is the test.
type fixture struct {
	*mcptest.Session
	mux         *Conn
	written     *mcptest.Sink
	beforeWrite func()
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{written: mcptest.NewSink()}
	f.Session = mcptest.Connect(t, fixtureWire{f}, core.Caller{})
	return f
}

type fixtureWire struct{ *fixture }

func (w fixtureWire) Connect(_ context.Context, _ core.Caller, client core.Client) (core.Conn, error) {
	w.mux = New(w, client)
	return w.mux, nil
}

func (w fixtureWire) Write(_ core.CallID, m *core.Message, edits [2]jsonrpc.Edit) error {
	if w.beforeWrite != nil {
		w.beforeWrite()
	}
	w.written.Deliver(new(core.Builder).Splice(m, edits[:]...))
	return nil
}

func (fixtureWire) Close() {}

func (f *fixture) receivef(format string, args ...any) {
	f.mux.Receive(core.NewMessage(fmt.Appendf(nil, `{"jsonrpc":"2.0",`+format+"}", args...)), 0)
}

func TestCallsAreRoutedOnOurOwnIDs(t *testing.T) {
	f := newFixture(t)
	const params = `{"_meta":{"progressToken":"same"}}`
	first, second := f.Start("a", params), f.Start("b", params)
	firstID, secondID := f.written.Expect(t).ID, f.written.Expect(t).ID
	f.receivef(`"method":"notifications/progress","params":{"progressToken":%s,"progress":7}`, secondID)
	f.receivef(`"id":"%s","result":{"of":"b"}`, secondID) // some servers echo a number as a string
	f.receivef(`"id":%s,"result":{"of":"a"}`, firstID)
	f.receivef(`"id":%s,"result":{"of":"a again"}`, firstID)
	second.Expect(t, `"progress":7`)
	second.Expect(t, `"of":"b"`)
	first.Expect(t, `"of":"a"`)
	if len(first.Messages) > 0 {
		t.Error("a call got a second response")
	}
}

func TestCancellationNeverPrecedesItsRequest(t *testing.T) {
	f := newFixture(t)
	start := func(sink *mcptest.Sink) {
		if err := f.Call(core.Call{ID: core.NewCallID(), Request: core.NewRequest("slow", nil), Sink: sink, Token: sink.Token}); err != nil {
			t.Fatal(err)
		}
		if !sink.Expect(t).Cancelled() {
			t.Error("the call did not end as cancelled")
		}
	}
	early := mcptest.NewSink()
	early.Token.Cancel("before the call")
	start(early)
	if len(f.written.Messages) > 0 {
		t.Fatal("a cancelled call was sent")
	}
	during := mcptest.NewSink()
	f.beforeWrite = func() { during.Token.Cancel("during the write") }
	start(during)
	request := f.written.Expect(t, "slow")
	f.written.Expect(t, `"requestId":`+string(request.ID), "during the write")
}

func TestInputRequestGoesToACallOnlyIfAllAreOneSessions(t *testing.T) {
	f := newFixture(t)
	f.ID = "ann"
	f.Start("older", "{}")
	newer := f.Start("newer", "{}")
	f.receivef(`"id":5,"method":"elicitation/create"`)
	request := newer.Expect(t, core.MethodElicit, `!"id":5`)
	f.ID = "bob"
	f.Start("other", "{}")
	f.receivef(`"id":6,"method":"sampling/createMessage"`)
	f.Unrelated.Expect(t, core.MethodSample)

	for range 2 {
		_ = f.Send(core.NewResult(core.EmptyObject).WithID(request.ID))
	}
	for _, text := range []string{"older", "newer", "other", `"id":5,"result"`} {
		f.written.Expect(t, text)
	}
	if len(f.written.Messages) > 0 {
		t.Error("a repeated response reached the server")
	}
}

func TestFailureEndsEachCallAndRejectsNewOnes(t *testing.T) {
	f := newFixture(t)
	sink := f.Start("slow", "{}")
	f.mux.Fail(errors.New("exit status 3"))
	sink.Expect(t, "exit status 3")
	if late := f.Start("late", "{}").Expect(t); !errors.Is(late.Cause, core.ErrClosed) || len(f.CloseCause) != 1 {
		t.Errorf("got %s after %d reports of the close", late.Raw, len(f.CloseCause))
	}
}

func TestLiveTasksKeepAServerBusyAndAreBounded(t *testing.T) {
	f := newFixture(t)
	for i := range maxLiveTasks + 10 {
		sink := f.Start(core.MethodCallTool, `{"name":"x","task":{}}`)
		f.receivef(`"id":%s,"result":{"task":{"taskId":"%d"}}`, f.written.Expect(t).ID, i)
		sink.Expect(t, "taskId")
	}
	if _, idle := f.mux.IdleSince(); idle || len(f.mux.tasks.byID) > maxLiveTasks {
		t.Errorf("idle: %t, with %d tasks in memory", idle, len(f.mux.tasks.byID))
	}
}
