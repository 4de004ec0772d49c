package remote_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/remote"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestSessionLifecycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		received := make(chan string, 10)
		server := fixture{}.newServer(t, func(r request) bool {
			if r.Is(core.MethodInitialized) {
				time.Sleep(time.Second) // for the call to overtake it, if it could
			}
			received <- fmt.Sprintf("%s %s %s %s", r.http.Method, r.Method, r.sessionID(), r.http.Header.Get("Mcp-Protocol-Version"))
			return false
		})
		initialize(t, connect(t, server, core.Legacy)).Start("a", "{}").Expect(t, `"result"`)
		server.Close()
		for _, want := range []string{"POST initialize  ", "GET  s1 2025-06-18", "POST notifications/initialized s1 2025-06-18", "POST a s1 2025-06-18", "DELETE  s1 2025-06-18"} {
			if got := mcptest.Receive(t, received); got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	})
}

func TestExpiredSessionIsReplaced(t *testing.T) {
	for name, reject := range map[string]func(request){
		"404": func(r request) { r.WriteHeader(http.StatusNotFound) },
		"400": func(r request) {
			r.writeError(http.StatusBadRequest, -32000, "Bad Request: No valid session ID provided")
		},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			const callCount = 20
			var runs atomic.Int64
			s := fixture{}.openSession(t, func(r request) bool {
				if r.Is("a") && r.sessionID() == "s1" {
					reject(r)
					return true
				}
				if r.Is("a") {
					runs.Add(1)
				}
				return false
			})
			for _, call := range startCalls(s, "a", callCount) {
				call.Expect(t, `"session":"s2"`)
			}
			expectCount(t, "runs", &runs, callCount)
		})
	}
}

func startCalls(s *mcptest.Session, method string, count int) (calls []*mcptest.Sink) {
	for range count {
		calls = append(calls, s.Start(method, "{}"))
	}
	return calls
}

func TestServerCannotCauseAResend(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusBadRequest, http.StatusInternalServerError} {
		runWithFakeClock(t, fmt.Sprint(status), func(t *testing.T) {
			var runs atomic.Int64
			s := fixture{}.openSession(t, func(r request) bool {
				if r.Is("pay") {
					runs.Add(1)
					r.WriteHeader(status)
					_, _ = r.Write(core.NewError(core.ErrNotRun).WithID(r.ID).Raw)
				}
				return r.Is("pay")
			})
			s.Start("pay", "{}").Expect(t, core.ErrNotRun.Error())
			expectCount(t, "runs", &runs, 1)
		})
	}
}

func TestStickyCookieStaysInItsSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var nodeCount atomic.Int64
		server := fixture{}.newServer(t, func(r request) bool {
			cookie := r.http.Header.Get("Cookie")
			switch {
			case r.Is(core.MethodInitialize) && cookie == "":
				r.Header().Set("Set-Cookie", fmt.Sprintf("node=s%d; Path=/", nodeCount.Add(1)))
			case cookie != "node="+r.sessionID():
				t.Errorf("%s %s of session %q has the cookie %q", r.http.Method, r.Method, r.sessionID(), cookie)
			}
			return false
		})
		first, second := initialize(t, connect(t, server, core.Legacy)), initialize(t, connect(t, server, core.Legacy))
		first.Start("a", "{}").Expect(t, `"s1"`)
		second.Start("a", "{}").Expect(t, `"s2"`)
	})
}

func TestSlowCallsDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callCount = 400
		var arrived atomic.Int64
		allArrived := make(chan struct{})
		s := fixture{}.openSession(t, func(r request) bool {
			if r.Is("barrier") {
				if arrived.Add(1) == callCount {
					close(allArrived)
				}
				<-allArrived
			}
			return false
		})
		for _, call := range startCalls(s, "barrier", callCount) {
			call.Expect(t, `"result"`)
		}
	})
}

func TestMissingGETRouteDoesNotEndTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fixture{}.openSession(t, func(r request) bool {
			if r.isGet() {
				r.WriteHeader(http.StatusNotFound)
			}
			return r.isGet()
		})
		s.Start("a", "{}").Expect(t, `"session":"s1"`)
	})
}

func TestUnreachableServerIsNamedWithoutItsKey(t *testing.T) {
	address := "127.0.0.1:" + bridgetest.ReservePort(t)
	s := connect(t, newServer(t, "http://"+address+"/mcp?key=hunter2", remote.Options{}), core.Legacy)
	s.Start(core.MethodInitialize, initializeParams).Expect(t, "cannot reach "+address, "!hunter2")
}

func TestCancellationReachesTheServer(t *testing.T) {
	for name, era := range map[string]core.Era{"legacy": core.Legacy, "modern": core.Modern} {
		runWithFakeClock(t, name, func(t *testing.T) {
			events := make(chan string, 10)
			s := fixture{}.connect(t, era, func(r request) bool {
				switch {
				case r.Is("slow"):
					events <- string(r.ID)
					r.waitForDisconnect()
					events <- "disconnected"
				case r.Is(core.MethodCancelled):
					events <- "cancelled " + string(r.RequestID)
				}
				return false
			})
			if era == core.Legacy {
				initialize(t, s)
			}
			call := s.Start("slow", "{}")
			id, want := mcptest.Receive(t, events), []string{"disconnected"}
			call.Token.Cancel("test")
			if era == core.Legacy {
				want = []string{"cancelled " + id, "disconnected"}
			}
			time.Sleep(time.Minute)
			var got []string
			for len(events) > 0 {
				got = append(got, <-events)
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestModernServerIsSentNoResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		serverRequests := map[string]string{
			"elicit":    `{"jsonrpc":"2.0","id":9,"method":"elicitation/create"}`,
			"malformed": `{"jsonrpc":"2.0","id":9,"method":"elicitation/create","params":{"x":nope}}`,
			"ambiguous": `{"jsonrpc":"2.0","id":9,"method":"a","method":"b"}`,
			"send-ping": `{"jsonrpc":"2.0","id":9,"method":"ping"}`,
		}
		s := fixture{}.connect(t, core.Modern, func(r request) bool {
			if r.Method == nil {
				t.Errorf("the server received %s", r.Raw)
				return false
			}
			r.writeStream("data: %s\n\n", serverRequests[string(r.Method)])
			if r.Is("send-ping") {
				r.writeStream("data: %s\n\n", formatResult(r.ID, "{}"))
			} else {
				r.waitForDisconnect()
			}
			return true
		})
		for method, want := range map[string]string{"elicit": "2026-07-28 forbids", "malformed": "invalid JSON", "ambiguous": "repeated", "send-ping": `"result"`} {
			s.Start(method, "{}").Expect(t, want)
		}
	})
}

func TestToolHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var headerName atomic.Value
		headerName.Store("Region")
		var runs atomic.Int64
		formatTool := func(name, kind string) string {
			return fmt.Sprintf(`{"name":%q,"inputSchema":{"properties":{"r":{"type":%q,"x-mcp-header":%q}}}}`, name, kind, headerName.Load())
		}
		s := fixture{}.connect(t, core.Modern, func(r request) bool {
			switch header := r.http.Header; {
			case r.Is(core.MethodListTools):
				r.writeResult(`{"tools":[` + formatTool("bad", "number") + `,` + formatTool("né", "string") + `],"n":1.10}`)
			case header.Get(fmt.Sprint("Mcp-Param-", headerName.Load())) != "eu":
				r.writeError(http.StatusBadRequest, core.CodeHeaderMismatch, "mismatch")
			default:
				r.writeResult(fmt.Sprintf(`"%d %s %s %s"`, runs.Add(1), header.Get("Mcp-Protocol-Version"), header.Get("Mcp-Method"), header.Get("Mcp-Name")))
			}
			return true
		})
		const params = `{"name":"né","arguments":{"r":"eu"}}`
		s.Start(core.MethodCallTool, params).Expect(t, `"1 2026-07-28 tools/call =?base64?bsOp?="`)
		headerName.Store("Zone")
		s.Start(core.MethodCallTool, params).Expect(t, `"2 2026-07-28`)
		s.Start(core.MethodListTools, "{}").Expect(t, `{"tools":[{"name":"né"`, `}],"n":1.10}`)
	})
}

func TestCredentialsAreRedacted(t *testing.T) {
	const urlKey = "s3cret-0123456789"
	f := fixture{url: "http://example.com/message/" + urlKey + "?key=s3cret%21", header: http.Header{"Authorization": {"Bearer s3cret/token"}}}
	text := `no message for s3cret\/token, key=s3cret! or ` + urlKey
	for name, respond := range map[string]func(request){
		"HTTP error": func(r request) { http.Error(r, text, http.StatusUnauthorized) },
		"JSON-RPC error": func(r request) {
			fmt.Fprintf(r, `{"jsonrpc":"2.0","id":%s,"error":{"code":1,"message":"%s"}}`, r.ID, text)
		},
		"tool error": func(r request) { r.writeResult(`{"content":[{"type":"text","text":"` + text + `"}],"isError":true}`) },
		"log message": func(r request) {
			r.writeStream(`data: {"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":"%s"}}`+"\n\n", text)
		},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			s := f.openSession(t, func(r request) bool {
				if r.Is("a") {
					respond(r)
				}
				return r.Is("a")
			})
			s.Start("a", "{}").Expect(t, "no message for [redacted]", "!s3cret")
		})
	}
}

func TestResponseFormats(t *testing.T) {
	const maxMessage = 300 << 10 // above budget.SmallMessage
	large, oversized := `"`+strings.Repeat("x", maxMessage-100)+`"`, `"`+strings.Repeat("x", maxMessage)+`"`
	for name, c := range map[string]struct {
		respond func(request)
		want    string
	}{
		"multi-line event": {func(r request) {
			r.writeStream(": hello\r\n\r\ndata:\r\n\r\nevent: other\ndata: {}\n\ndata: noise\n\ndata: {\"jsonrpc\":\"2.0\",\r\ndata: \"id\":%s,\r\ndata: \"result\":{\"n\":1.10}}\r\n\r\n", r.ID)
			r.waitForDisconnect()
		}, `"result":{"n":1.10}`},
		"batch":           {func(r request) { fmt.Fprint(r, "[\n"+formatResult(r.ID, "[]")+"]") }, `"result":[]`},
		"large JSON":      {func(r request) { r.writeResult(large) }, large},
		"large event":     {func(r request) { r.writeStream("data: %s\n\n", formatResult(r.ID, large)) }, large},
		"oversized JSON":  {func(r request) { r.writeResult(oversized) }, "--max-message"},
		"oversized event": {func(r request) { r.writeStream("id: 1\n\ndata: %s\n\n", formatResult(r.ID, oversized)) }, "--max-message"},
		"invalid JSON":    {func(r request) { r.writeStream("data: %s\n\n", formatResult(r.ID, `{"a":nope}`)) }, "invalid JSON"},
		"invalid UTF-8":   {func(r request) { r.writeResult("\"a\xffb\"") }, "a\ufffdb"},
		"null error":      {func(r request) { r.writeResult(`{},"error":null`) }, `"result":{}}`},
		"null result":     {func(r request) { r.writeResult(`null,"error":{"code":1,"message":"no"}`) }, `!"result"`},
		"HTML":            {func(r request) { fmt.Fprint(r, "<html>") }, "not that of an MCP server"},
		"400":             {func(r request) { r.writeError(http.StatusBadRequest, -32602, "not like that") }, `"code":-32602,"message":"not like that"`},
		"401":             {func(r request) { r.writeError(http.StatusUnauthorized, -32001, "bad token") }, "--header"},
		"404 of a method": {func(r request) { r.writeError(http.StatusNotFound, -32601, "no such method") }, "-32601"},
		"502":             {func(r request) { http.Error(r, "upstream died", http.StatusBadGateway) }, "may have run"},
		"301":             {func(r request) { http.Redirect(r, r.http, "/new", http.StatusMovedPermanently) }, "/new would drop the request body"},
		"307":             {func(r request) { http.Redirect(r, r.http, "/mcp/", http.StatusTemporaryRedirect) }, `"s1"`},
		"no compression":  {func(r request) { r.writeResult(fmt.Sprintf("%q", r.http.Header.Get("Accept-Encoding"))) }, `"identity"`},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			s := fixture{options: remote.Options{MaxMessage: maxMessage}}.openSession(t, func(r request) bool {
				handled := r.Is("a") && r.http.URL.Path == "/mcp"
				if handled {
					c.respond(r)
				}
				return handled
			})
			s.Start("a", "{}").Expect(t, c.want)
			s.Start("next", "{}").Expect(t, `"session":"s1"`)
		})
	}
}
