package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func countSeenModern(c *bridgetest.Client, what string) string {
	c.T.Helper()
	return callModernTool(c, "seen", fmt.Sprintf(`{"text":%q}`, what), "").ToolText()
}

// formatRetryParams returns the params with which to retry after an input_required result.
func formatRetryParams(result []byte, response string) string {
	for key := range jsonrpc.Members(jsonrpc.Get(result, "inputRequests")) {
		return fmt.Sprintf(`,"requestState":%s,"inputResponses":{%s:%s}`, jsonrpc.Get(result, "requestState"), key, formatAcceptResult(response))
	}
	return ""
}

func TestEraDetection(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ flags, fixture string }{
		"a result without versions": {"", "-raw"},
		"exits on the probe":        {"", "-raw -on-probe exit"},
		"ignores the probe":         {"", "-raw -on-probe ignore"},
		"room for one child":        {"--max-children 1", "-era legacy"},
		"modern, and slow to start": {"", "-era modern -start-delay 4s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, c := serveFixture(t, test.flags, test.fixture)
			assertEqual(t, "resultType", textAt(callModernTool(c, "pid", "{}", "").Result(), "resultType"), "complete")
		})
	}
}

func TestServerOfBothErasIsOnlyRelayed(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-start-delay 4s")
	assertEqual(t, "handshakes for a modern client", countSeenModern(c, "initialize"), "0")
	assertEqual(t, "probes for a legacy client", countSeen(openSession(c), "server/discover"), "0")
}

func TestLegacyResultsInModernForm(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-raw")
	list := c.Modern("tools/list", "{}", "{}").Result()
	assertContains(t, string(list), `"resultType":"complete"`, `"ttlMs":0`, `"cacheScope":"private"`, `"name":"raw"`)
	assertContains(t, string(c.Modern("server/discover", "{}", "{}").Result()), core.Version20260728)
	c.Modern("ping", "{}", "{}").Expect(http.StatusNotFound)

	const arguments = `{"n":9007199254740993,"x":1.10,"e":[]}`
	mirrored := jsonrpc.Get(callModernTool(c, "x", arguments, `,"_meta":{"mine":1}`).Result(), "params")
	assertEqual(t, "what the child got", string(mirrored), `{"name":"x","arguments":`+arguments+`,"_meta":{"mine":1}}`)
	notFound := callModernTool(c, "x", formatRawChunks(0, `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32002,"message":"gone"}}`+"\n"), "")
	assertEqual(t, "code", notFound.Error().Code, jsonrpc.CodeInvalidParams)
}

func TestBadModernRequests(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-era legacy")
	const call = `{"name":"pid","arguments":{}}`
	for _, header := range []string{"Mcp-Name: exit", "Mcp-Name: ", "Mcp-Method: tools/list", "Mcp-Protocol-Version: 2025-11-25"} {
		assertEqual(t, header, c.Modern("tools/call", call, "{}", header).Expect(http.StatusBadRequest).Error().Code, core.CodeHeaderMismatch)
	}
	future := c.Post(bridgetest.Request("tools/list", `{"_meta":{"`+core.MetaVersion+`":"2099-01-01"}}`), "Mcp-Protocol-Version: 2099-01-01", "Mcp-Method: tools/list")
	assertEqual(t, "code", future.Expect(http.StatusBadRequest).Error().Code, core.CodeUnsupportedVersion)
	c.Do(http.MethodGet, "", "Mcp-Protocol-Version: 2026-07-28").Expect(http.StatusMethodNotAllowed)
	c.Modern("tools/call", call, "{}").Result()
}

func TestModernDisconnectCancels(t *testing.T) {
	t.Parallel()
	for _, era := range []string{"legacy", "modern"} {
		_, c := serveFixture(t, "", "-era "+era)
		r := callModernTool(c, "count", `{"n":1,"ms":600000}`, `,"_meta":{"progressToken":"t"}`)
		assertEqual(t, "token", string(r.Next().ProgressToken), `"t"`)
		assertEqual(t, "event id", r.LastEventID, "")
		r.Cut()
		bridgetest.WaitUntil(t, "the child is notified", func() bool { return countSeenModern(c, "cancelled") == "1" })
	}
}

func TestRequestStateWorksOnceForItsOwnCall(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-era legacy")
	const arguments = `{"n":2,"text":"who?"}`
	first := callModernTool(c, "ask", arguments, "").Result()
	retry := formatRetryParams(first, "one")
	for what, r := range map[string]*bridgetest.Response{
		"altered":         callModernTool(c, "ask", arguments, strings.Replace(retry, `:"parked:`, `:"parked:A`, 1)),
		"invented":        callModernTool(c, "ask", arguments, `,"requestState":"x"`),
		"another tool":    callModernTool(c, "pid", arguments, retry),
		"other arguments": callModernTool(c, "ask", `{"n":2,"text":"what?"}`, retry),
	} {
		assertEqual(t, what, r.Error().Code, jsonrpc.CodeInvalidParams)
	}
	again := callModernTool(c, "ask", arguments, fmt.Sprintf(`,"requestState":%s`, jsonrpc.Get(first, "requestState"))).Result()
	assertEqual(t, "the repeated input request", string(jsonrpc.Get(again, "inputRequests")), string(jsonrpc.Get(first, "inputRequests")))
	assertEqual(t, "reused", callModernTool(c, "ask", arguments, retry).Error().Code, jsonrpc.CodeInvalidParams)

	second := callModernTool(c, "ask", `{"text":"who?","n":2}`, formatRetryParams(again, "one")).Result()
	assertEqual(t, "result", callModernTool(c, "ask", arguments, formatRetryParams(second, "two")).ToolText(), "one two")
	assertEqual(t, "runs", countSeenModern(c, "ask"), "1")
}

func TestAbandonedRoundTripIsCancelled(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--input-timeout 200ms", "-era legacy")
	retry := formatRetryParams(callModernTool(c, "ask", "{}", "").Result(), "late")
	bridgetest.WaitUntil(t, "the child is notified", func() bool { return countSeenModern(c, "unanswered") == "1" })
	assertEqual(t, "expired", callModernTool(c, "ask", "{}", retry).Error().Code, jsonrpc.CodeInvalidParams)
}

func TestConcurrentInputRequestsOnOneChild(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-era legacy")
	requestInput := func(name string) (response func()) {
		arguments := fmt.Sprintf(`{"text":%q}`, name)
		inputRequired := callModernTool(c, "ask", arguments, "").Result()
		assertContains(t, string(inputRequired), fmt.Sprintf(`"message":%q`, name))
		return func() {
			assertEqual(t, "result", callModernTool(c, "ask", arguments, formatRetryParams(inputRequired, name)).ToolText(), name)
		}
	}
	first, second, third := requestInput("first"), requestInput("second"), requestInput("third")
	second()
	var remaining sync.WaitGroup
	remaining.Go(first)
	remaining.Go(third)
	remaining.Wait()
	assertEqual(t, "input requests that failed", countSeenModern(c, "unanswered"), "0")
	assertEqual(t, "runs on the one child", countSeenModern(c, "ask"), "3")
}

func TestModernLogLevelIsPerCall(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-era legacy")
	for meta, want := range map[string]int{"": 0, `"` + core.MetaLogLevel + `":"debug"`: 2, `"` + core.MetaLogLevel + `":"warning"`: 1} {
		assertEqual(t, meta, strings.Count(callModernTool(c, "log", "{}", `,"_meta":{`+meta+`}`).Text(), core.MethodLog), want)
	}
}

func TestModernClientSurvivesAChildCrash(t *testing.T) {
	t.Parallel()
	for _, era := range []string{"legacy", "modern"} {
		_, c := serveFixture(t, "", "-era "+era)
		listening := c.Modern(core.MethodListen, `{"notifications":{"toolsListChanged":true}}`, elicitationCapability)
		assertEqual(t, "subscription id", string(listening.Until(core.MethodAcknowledged).SubscriptionID), "1")
		assertContains(t, callModernTool(c, "exit", `{"n":3}`, "").Error().Message, "exit status 3")
		listening.Error()
		assertEqual(t, "reruns", countSeenModern(c, "exit"), "0")
	}
}

func TestTranslatedInputRequestSurvivesACut(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-era modern")
	s := openSession(c)
	r := readPrimingEvent(s.CallTool("ask", `{"n":2}`))
	for _, response := range []string{"one", "two"} {
		r.Cut()
		r = s.Resume(r.LastEventID)
		s.Respond(r.Until(core.MethodElicit), formatAcceptResult(response))
	}
	assertEqual(t, "result", r.ToolText(), "one two")

	r = s.CallTool("ask", "{}")
	inputRequest := r.Until(core.MethodElicit)
	s.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
	assertEqual(t, "withdrawn", string(r.Until(core.MethodCancelled).RequestID), string(inputRequest.ID))
	assertEqual(t, "what follows", r.Next(), nil)
}

func TestStructuredValueReachesALegacyClientAsText(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-era modern")
	s := openSession(c)
	for text, want := range map[string]string{
		"[1, 2]":  `[{"type":"text","text":"[1, 2]"}]`,
		"a count": `[{"type":"text","text":"a count"},{"type":"text","text":"[1,2]"}]`,
	} {
		result := s.CallTool("pair", fmt.Sprintf(`{"text":%q}`, text)).Result()
		assertEqual(t, "content", string(jsonrpc.Get(result, "content")), want)
		assertEqual(t, "structuredContent", string(jsonrpc.Get(result, "structuredContent")), "")
	}
}

func TestProgressOfASuspendedCallComesWithItsRetry(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "-raw")
	const progress = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":$ID,"progress":%d}}` + "\n"
	arguments := formatRawChunks(0, `{"jsonrpc":"2.0","id":"q","method":"elicitation/create","params":{"message":"?"}}`+"\n",
		fmt.Sprintf(progress, 1), fmt.Sprintf(progress, 2), `{"jsonrpc":"2.0","id":$ID,"result":{"done":true}}`+"\n")
	inputRequired := callModernTool(c, "x", arguments, `,"_meta":{"progressToken":"first"}`).Result()
	callModernTool(c, "y", "{}", "").Result() // the server has written all the rest by now

	retry := callModernTool(c, "x", arguments, formatRetryParams(inputRequired, "a")+`,"_meta":{"progressToken":"second"}`)
	for step := range 2 {
		assertEqual(t, "progress", string(retry.Next().Params), fmt.Sprintf(`{"progressToken":"second","progress":%d}`, step+1))
	}
	assertContains(t, string(retry.Result()), `"done":true`)
}
