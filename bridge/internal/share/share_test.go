package share

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// fixture is a shared legacy server that holds every call, on a fake clock.
type fixture struct {
	t      *testing.T
	server *mcptest.Server
	layer  core.Server
}

func runFixture(t *testing.T, test func(f fixture)) {
	synctest.Test(t, func(t *testing.T) {
		server := &mcptest.Server{Results: map[string]string{
			core.MethodInitialize: `{"protocolVersion":"2025-11-25"}`, core.MethodSubscribe: "{}", core.MethodUnsubscribe: "{}",
		}}
		t.Cleanup(func() { time.Sleep(time.Hour) }) // runs last, for the timers of cancelled calls
		test(fixture{t, server, New(server, Options{})})
	})
}

func (f fixture) openSession(id, capabilities string) *mcptest.Session {
	s := mcptest.Connect(f.t, f.layer, core.Caller{Shared: true})
	s.ID = id
	s.Start(core.MethodInitialize, `{"capabilities":`+capabilities+`}`).Expect(f.t, `"result"`)
	return s
}

// testCall is a call as its client and as the server have it.
type testCall struct {
	*mcptest.Sink
	f        fixture
	session  *mcptest.Session
	upstream core.Call
}

// submitCall calls a tool as a new client.
func (f fixture) submitCall(tool string) *testCall {
	s := f.openSession("", `{"elicitation":{}}`)
	return &testCall{Sink: s.Start(core.MethodCallTool, `{"name":"`+tool+`"}`), f: f, session: s}
}

// expectStart waits for the server to get the call, which must take from least to most.
func (c *testCall) expectStart(least, most time.Duration) *testCall {
	c.f.t.Helper()
	begin := time.Now()
	c.upstream = c.f.server.TakeCall(c.f.t, core.MethodCallTool)
	if delay := time.Since(begin); delay < least || delay > most {
		c.f.t.Fatalf("%s started after %v, want %v to %v", c.upstream.Request.Name, delay, least, most)
	}
	return c
}

func (f fixture) startCall(tool string) *testCall {
	f.t.Helper()
	return f.submitCall(tool).expectStart(0, guardTime)
}

// elicit sends an elicitation on no call, as a stdio server does, and returns its id.
func (f fixture) elicit(message string) []byte {
	id := core.NewInputRequestID()
	f.server.LastConn().Client.Deliver(core.NewRequest(core.MethodElicit, fmt.Appendf(nil, `{"message":%q}`, message)).WithID(id))
	return id
}

func (c *testCall) respond(id []byte, text string) {
	if err := c.session.Send(core.NewResult(fmt.Appendf(nil, `{"text":%q}`, text)).WithID(id)); err != nil {
		c.f.t.Fatal(err)
	}
	synctest.Wait()
}

func (c *testCall) finish() {
	c.f.t.Helper()
	c.upstream.Sink.Deliver(core.NewResult([]byte(`{"finished":true}`)))
	c.Expect(c.f.t, "finished")
}

func (f fixture) expectReceived(text string, want int) {
	f.t.Helper()
	synctest.Wait()
	if got := f.server.CountReceived(text); got != want {
		f.t.Errorf("the server got %d messages with %q, want %d:%s", got, text, want, f.server.FormatReceived())
	}
}

const declined = "no single in-flight call"

func TestInputRequestsStayOpenTogether(t *testing.T) {
	runFixture(t, func(f fixture) {
		first := f.startCall("ask")
		second := f.submitCall("ask") // before the tool is known to be interactive
		firstID := f.elicit("first")
		first.Expect(f.t, "first")
		second.expectStart(burstTime, 2*burstTime)
		secondID := f.elicit("second")
		second.Expect(f.t, "second")
		time.Sleep(time.Hour)

		second.respond(secondID, "two")
		first.respond(firstID, "one")
		f.expectReceived(`"one"`, 0) // the second call runs, and may ask again
		f.elicit("again")
		second.Expect(f.t, "again")
		time.Sleep(2 * burstTime)
		f.expectReceived(`"one"`, 1)
		first.finish()
		if n := f.server.CountCancelled(); n != 0 {
			f.t.Errorf("%d calls were cancelled", n)
		}
	})
}

func TestResponseWaitsForABoundedTime(t *testing.T) {
	runFixture(t, func(f fixture) {
		first := f.startCall("ask")
		id := f.elicit("first")
		f.startCall("ask")
		first.respond(id, "one")
		time.Sleep(maxResponseDelay + scheduleInterval)
		f.expectReceived(`"one"`, 1)
	})
}

func TestRequestIsHeldUntilOneCandidateIsLeft(t *testing.T) {
	runFixture(t, func(f fixture) {
		bystander, sender := f.startCall("slow"), f.startCall("ask")
		f.elicit("secret")
		later := f.startCall("slow")
		if len(sender.Messages)+len(bystander.Messages) > 0 {
			f.t.Fatal("the request was delivered to a guessed call")
		}
		bystander.finish()
		sender.Expect(f.t, "secret")
		later.finish()
	})
}

func TestUndecidableRequestIsDeclined(t *testing.T) {
	for name, disturb := range map[string]func(f fixture, other *testCall){
		"the other call goes on":      func(fixture, *testCall) { time.Sleep(maxHoldTime + scheduleInterval) },
		"the other call is cancelled": func(_ fixture, other *testCall) { other.Token.Cancel("") },
		"the other call fails":        func(_ fixture, other *testCall) { other.upstream.Sink.Deliver(core.NewError(errors.New("timeout"))) },
		"the other call has isError": func(_ fixture, other *testCall) {
			other.upstream.Sink.Deliver(core.NewResult([]byte(`{"isError":true}`)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runFixture(t, func(f fixture) {
				other, call := f.startCall("other"), f.startCall("tool")
				f.elicit("secret")
				disturb(f, other)
				f.expectReceived(declined, 1)
				call.finish()
			})
		})
	}
}

func TestRequestJustAfterACancellationReachesNoOtherClient(t *testing.T) {
	runFixture(t, func(f fixture) {
		cancelled, other := f.startCall("ask"), f.startCall("other")
		cancelled.Token.Cancel("")
		cancelled.Expect(f.t, "cancelled")
		f.elicit("secret")
		f.expectReceived(declined, 1)
		other.finish()
	})
}

func TestUncertainToolWaitsForABoundedTimeAndIsCleared(t *testing.T) {
	runFixture(t, func(f fixture) {
		long, echo := f.startCall("long"), f.startCall("echo")
		f.elicit("first")
		f.elicit("second")
		f.expectReceived(declined, 2)
		echo.finish()
		f.submitCall("echo").expectStart(maxUncertainDelay, maxUncertainDelay+time.Second).finish()
		f.submitCall("echo").expectStart(0, 0).finish()
		long.finish()
	})
}

func TestInteractiveCallWaitsForEarlierCallsOnly(t *testing.T) {
	runFixture(t, func(f fixture) {
		learner := f.startCall("ask")
		learner.respond(f.elicit("first"), "one")
		learner.Expect(f.t, "first")
		learner.finish()

		earlier := f.startCall("long")
		waiting, cancelled := f.submitCall("ask"), f.submitCall("ask")
		cancelled.Token.Cancel("")
		cancelled.Expect(f.t, "cancelled")
		time.Sleep(time.Second)
		f.startCall("long")
		earlier.finish()
		waiting.expectStart(0, 0).finish()

		timedOut := f.submitCall("ask")
		time.Sleep(maxStartDelay)
		timedOut.Expect(f.t, "the call was not run")
		f.expectReceived(`"ask"`, 2)
	})
}

func TestToolWithOverlappingRequestsNeverCountsAsBlocked(t *testing.T) {
	runFixture(t, func(f fixture) {
		first := f.startCall("ask")
		f.elicit("one")
		time.Sleep(time.Second)
		f.elicit("two")
		first.Expect(f.t, "one")
		first.Expect(f.t, "two")
		second := f.submitCall("ask")
		time.AfterFunc(10*time.Second, first.finish)
		second.expectStart(10*time.Second, 10*time.Second)
	})
}

func TestRootsRequestDoesNotBlockItsCall(t *testing.T) {
	runFixture(t, func(f fixture) {
		first := f.startCall("slow")
		f.server.LastConn().Client.Deliver(core.NewRequest(core.MethodListRoots, nil).WithID(core.NewInputRequestID()))
		first.Expect(f.t, core.MethodListRoots)
		second := f.startCall("other")
		f.elicit("of the first")
		second.finish()
		first.Expect(f.t, "of the first")
	})
}

func TestCancellationFailsTheCallsOpenRequest(t *testing.T) {
	runFixture(t, func(f fixture) {
		call := f.startCall("ask")
		id := f.elicit("first")
		call.session.Close()
		f.openSession("", "{}")
		f.expectReceived(string(id), 0) // the group closed with its last member

		keeper, call := f.submitCall("keep").expectStart(0, 0), f.submitCall("ask")
		keeper.finish()
		call.expectStart(0, 0)
		id = f.elicit("second")
		call.session.Close()
		f.expectReceived(string(id), 1)
	})
}

func TestGroupsFollowCapabilitiesAndExtensions(t *testing.T) {
	runFixture(t, func(f fixture) {
		f.openSession("a", `{"sampling":{},"extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html"]}},"experimental":{"x":{}}}`)
		f.openSession("b", `{"extensions":{"io.modelcontextprotocol/tasks":{}, "io.modelcontextprotocol/ui":{"mimeTypes":["text/html"]}},"sampling":{}}`)
		f.openSession("c", `{"sampling":{}}`)
		f.expectReceived(`"initialize"`, 2)
		f.expectReceived(`"capabilities":{"extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html"]}},"sampling":{}}`, 1)
	})
}

func TestSubscriptionLastsWhileAnyMemberHasIt(t *testing.T) {
	runFixture(t, func(f fixture) {
		a, b, c := f.openSession("a", "{}"), f.openSession("b", "{}"), f.openSession("c", "{}")
		for _, s := range []*mcptest.Session{a, b} {
			s.Start(core.MethodSubscribe, `{"uri":"mem://dir"}`).Expect(f.t, "result")
		}
		a.Start(core.MethodUnsubscribe, `{"uri":"mem://dir"}`).Expect(f.t, "result")
		f.server.LastConn().Client.Deliver(core.NewNotification(core.MethodResourceUpdated, []byte(`{"uri":"mem://dir/file"}`)))
		b.Unrelated.Expect(f.t, "mem://dir/file")
		if len(a.Unrelated.Messages)+len(c.Unrelated.Messages) > 0 {
			f.t.Error("a session without the subscription got the update")
		}
		f.expectReceived(core.MethodUnsubscribe, 0)
		b.Close()
		f.expectReceived(core.MethodUnsubscribe, 1)
	})
}

func TestHandshakeReportsWhyTheServerEnded(t *testing.T) {
	server := new(mcptest.Server)
	server.Handle = func(core.Call) bool {
		server.LastConn().Client.Closed(errors.New("exit status 1"))
		return true
	}
	mcptest.Connect(t, New(server, Options{}), core.Caller{Shared: true}).Start(core.MethodInitialize, "{}").Expect(t, "exit status 1")
}
