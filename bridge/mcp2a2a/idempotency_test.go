package mcp2a2a_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// postWithKey sends the same bytes for the same arguments, as a repeat must have.
func (a *agent) postWithKey(key, method, params string, headers ...string) *bridgetest.Response {
	a.t.Helper()
	return a.client.Post(`{"jsonrpc":"2.0","id":1,"method":"`+method+`","params":`+params+`}`, append(headers, "Idempotency-Key: "+key)...)
}

func (a *agent) expectCallCount(want int) {
	a.t.Helper()
	if got := len(a.listCalls(core.MethodCallTool)); got != want {
		a.t.Errorf("the tool was called %d times, want %d", got, want)
	}
}

func TestConcurrentRepeatsRunOnce(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	params := sendParams("count", "", "")
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() {
			a.expectSummary(a.parseEvent(a.postWithKey("k", "SendMessage", params).Result()), "completed -> counted")
		})
	}
	a.allowSteps(3)
	senders.Wait()
	a.restart()
	a.expectSummary(a.parseEvent(a.postWithKey(`"k"`, "SendMessage", params).Result()), "completed -> counted")
	a.postWithKey("k", "SendMessage", sendParams("echo other", "", "")).Expect(http.StatusUnprocessableEntity)
	a.postWithKey(strings.Repeat("k", 300), "SendMessage", params).Expect(http.StatusBadRequest)
	a.expectCallCount(1)
}

func TestARepeatedStreamStartsOverAndIsLive(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	params := sendParams("count", "", "")
	first := a.postWithKey("k", "SendStreamingMessage", params)
	a.allowSteps(1)
	a.expectEvents(first, "working", "working: 1 of 3")
	first.Cut()
	repeat := a.postWithKey("k", "SendStreamingMessage", params)
	a.expectEvents(repeat, "working", "working: 1 of 3")
	a.allowSteps(2)
	a.expectEvents(repeat, "working: 2 of 3", "working: 3 of 3", "artifact counted", "completed")
	a.expectEnd(repeat)
	a.expectCallCount(1)
}

func TestARepeatedReplyRespondsToOneRequest(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	task := a.sendText("greet")
	for _, c := range []struct{ reply, want string }{{"Ada", "input-required: Last name?"}, {"L", "completed -> Hello, Ada L"}} {
		for range 2 {
			a.expectSummary(a.parseEvent(a.postWithKey(c.reply, "SendMessage", sendParams(c.reply, `"taskId":`+string(task.ID), "")).Result()), c.want)
		}
	}
}

func TestARepeatRunsOnlyIfTheFirstDidNot(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	params := sendParams("count", "", returnImmediately)
	a.setCallError(core.ErrBusy)
	a.postWithKey("k", "SendMessage", params).Expect(http.StatusServiceUnavailable)
	a.setCallError(nil)
	a.expectSummary(a.parseEvent(a.postWithKey("k", "SendMessage", params).Result()), "working")
	a.restart()
	repeat := a.parseEvent(a.postWithKey("k", "SendMessage", params).Result())
	if got := summarizeEvent(a.getTask(repeat)); !strings.HasPrefix(got, "failed: The bridge stopped") {
		t.Error(got)
	}
	a.expectCallCount(1)
}

func TestARepeatOfAnExpiredTaskIsGone(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{store: eventstore.DiskOptions{MaxSize: 1 << 20}})
	params := sendParams("echo first", "", "")
	a.postWithKey("k", "SendMessage", params).Result()
	for range 100 {
		a.sendText("echo " + strings.Repeat("x", 20_000))
	}
	a.postWithKey("k", "SendMessage", params).Expect(http.StatusGone)
	a.expectCallCount(101)
}

func TestKeysBelongToTheirIdentity(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{http: withUsers(t, auth.Options{}, "ann", "bob")})
	for _, name := range []string{"ann", "bob"} {
		a.expectSummary(a.parseEvent(a.postWithKey("k", "SendMessage", sendParams("echo "+name, "", ""), bearerHeader(name)).Result()), "completed -> "+name)
	}
}
