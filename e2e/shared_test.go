package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestSharedChildHasOneHandshake(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--shared", "-start-delay 300ms")
	var wg sync.WaitGroup
	pids := make([]string, 10)
	for i := range pids {
		wg.Go(func() { pids[i] = openSession(c).CallTool("pid", "{}").ToolText() })
	}
	wg.Wait()
	for _, pid := range pids {
		assertEqual(t, "child", pid, pids[0])
	}
	assertEqual(t, "handshakes", countSeen(openSession(c), "initialize"), "1")
	older := c.Post(bridgetest.InitializeRequest(core.Version20250326, elicitationCapability)).Result()
	assertEqual(t, "version", textAt(older, "protocolVersion"), core.Version20250326)
	if c.Initialize(core.Version20251125, "{}").CallTool("pid", "{}").ToolText() == pids[0] {
		t.Error("a client with other capabilities got the same child")
	}
}

func TestSharedChildNeverGuessesTheCallOfAnInputRequest(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--shared", "")
	a, b := openSession(c), openSession(c)
	listening := b.Do(http.MethodGet, "")
	running := b.CallTool("count", `{"n":1,"ms":600000}`)
	running.Until(core.MethodProgress)
	ambiguous := a.CallTool("ask", `{"text":"secret"}`)
	bridgetest.WaitUntil(t, "the tool runs", func() bool { return countSeen(a, "ask") == "1" })
	// A cancelled call may be the sender of the held request, which therefore fails.
	b.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
	if m := ambiguous.Next(); m.Error != nil {
		assertContains(t, m.Err().Message, "no single in-flight call")
	} else { // on a slow machine the request comes after the cancelled call's grace period
		a.Respond(m, formatAcceptResult("late"))
		assertEqual(t, "result", ambiguous.ToolText(), "late")
	}

	interactiveCall := a.CallTool("ask", `{"text":"secret"}`)
	inputRequest := interactiveCall.Until(core.MethodElicit)
	b.CallTool("pid", "{}").Result() // other calls run while the input request is open
	a.Respond(inputRequest, formatAcceptResult("mine"))
	assertEqual(t, "result", interactiveCall.ToolText(), "mine")

	assertEqual(t, "what B's call got", running.Next(), nil)
	a.CallTool("change", "{}").Result()
	assertEqual(t, "the first that B's stream got", string(listening.Next().Method), core.MethodToolsChanged)
}

func TestSharedChildElicitsFromManyClientsAmidOtherCalls(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--shared", "")
	requestInputTwice := func(s *bridgetest.Client, tag string) {
		r := s.CallTool("ask", fmt.Sprintf(`{"n":2,"text":%q}`, tag))
		for range 2 {
			inputRequest := r.Until(core.MethodElicit)
			assertEqual(t, "input request", textAt(inputRequest.Params, "message"), tag)
			s.Respond(inputRequest, formatAcceptResult(tag))
		}
		assertEqual(t, "result", r.ToolText(), tag+" "+tag)
	}
	requestInputTwice(openSession(c), "first")
	var wg sync.WaitGroup
	for i := range 6 {
		s, other := openSession(c), openSession(c)
		wg.Go(func() { requestInputTwice(s, fmt.Sprint("client-", i)) })
		wg.Go(func() {
			for range 5 {
				assertEqual(t, "other call", other.CallTool("count", `{"ms":5,"text":"done"}`).ToolText(), "done")
			}
		})
	}
	wg.Wait()
}

func TestSharedChildKeepsLevelsAndSubscriptionsApart(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--shared", "")
	a, b := openSession(c), openSession(c)
	for s, level := range map[*bridgetest.Client]string{a: "debug", b: "error"} {
		s.Post(bridgetest.Request("logging/setLevel", fmt.Sprintf(`{"level":%q}`, level))).Result()
		s.Post(bridgetest.Request("resources/subscribe", `{"uri":"test://doc"}`)).Result()
	}
	assertEqual(t, "A's logs", strings.Count(a.CallTool("log", "{}").Text(), core.MethodLog), 2)
	assertEqual(t, "B's logs", strings.Count(b.CallTool("log", "{}").Text(), core.MethodLog), 1)

	a.Post(bridgetest.Request("resources/unsubscribe", `{"uri":"test://doc"}`)).Result()
	a.CallTool("change", "{}").Result()
	b.Do(http.MethodGet, "").Until(core.MethodResourceUpdated)
	assertEqual(t, "the first that A got", string(a.Do(http.MethodGet, "").Next().Method), core.MethodToolsChanged)
	b.Do(http.MethodDelete, "")
	bridgetest.WaitUntil(t, "the last subscription ends", func() bool { return countSeen(a, "resources/unsubscribe") == "1" })
}
