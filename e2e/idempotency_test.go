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

const keyHeader = `Idempotency-Key: "order-1"`

func TestRepeatedPOSTGetsTheFirstStream(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	announcement := c.Post(bridgetest.InitializeRequest(core.Version20251125, "{}")).Header
	assertEqual(t, "announcement", announcement.Get("Bridge-Idempotency")+" "+announcement.Get("Bridge-Keep-Alive"), "1 10000")
	s := openSession(c)

	// The call is still running, as it waits for an elicitation.
	responses := make([]*bridgetest.Response, 8)
	var posts sync.WaitGroup
	for i := range responses {
		posts.Go(func() { responses[i] = s.CallTool("ask", `{"text":"ok?"}`, keyHeader) })
	}
	posts.Wait()
	var elicitation *core.Message
	for _, response := range responses {
		elicitation = response.Until(core.MethodElicit)
	}
	s.Respond(elicitation, formatAcceptResult("yes"))
	want := responses[0].ToolText()
	assertContains(t, want, "yes")
	for _, response := range append(responses[1:], s.CallTool("ask", `{"text":"ok?"}`, "Idempotency-Key: order-1")) {
		assertEqual(t, "result", response.ToolText(), want)
	}

	s.CallTool("ask", `{"text":"another"}`, keyHeader).Expect(http.StatusUnprocessableEntity)
	s.CallTool("ask", `{}`, "Idempotency-Key: "+strings.Repeat("k", 256)).Expect(http.StatusBadRequest)
	assertEqual(t, "runs", countSeen(s, "ask"), "1")

	other := openSession(c)
	for range 2 {
		other.CallTool("pid", `{}`, keyHeader, "Accept: application/json").Result()
		other.Post(`{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}`, "Idempotency-Key: note").Expect(http.StatusAccepted)
	}
	assertEqual(t, "runs in another session", countSeen(other, "pid"), "1")
}

func TestKeysSurviveAKill(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "", "")
	s := openSession(c)
	pid := s.CallTool("pid", `{}`, keyHeader).ToolText()
	s.CallTool("ask", `{"text":"ok?"}`, "Idempotency-Key: running").Until(core.MethodElicit)
	p.Kill()
	p.Restart()
	assertEqual(t, "stored result", s.CallTool("pid", `{}`, keyHeader).ToolText(), pid)
	assertContains(t, s.CallTool("ask", `{"text":"ok?"}`, "Idempotency-Key: running").Error().Message, "may have run")
	assertEqual(t, "runs after the restart", countSeen(s, "pid")+countSeen(s, "ask"), "00")
}

func TestRepeatOfAnEvictedStreamIsNotRun(t *testing.T) {
	t.Parallel()
	p := bridgetest.Start(t, "stdio2http", "--store-size", "16MiB", "--", bridgetest.Binary(t), "testserver")
	s := openSession(&bridgetest.Client{T: t, URL: p.URL + "/mcp"})
	s.CallTool("echo", `{"text":"first"}`, keyHeader).Result()
	for range 40 {
		s.CallTool("large", fmt.Sprintf(`{"bytes":%d}`, 1<<20)).Result()
	}
	assertContains(t, s.CallTool("echo", `{"text":"first"}`, keyHeader).Expect(http.StatusGone).Text(), "not run again")
	p.Kill()
	p.Restart()
	s.CallTool("echo", `{"text":"first"}`, keyHeader).Expect(http.StatusGone)
}
