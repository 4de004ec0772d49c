package load

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// newScriptedEndpoint is an endpoint whose calls and resumes are answered by the test,
// which is told the call's id. An event's id must be that id, a dash and more.
func newScriptedEndpoint(respond func(w http.ResponseWriter, r *http.Request, id string)) http.Handler {
	return intercept(newResumableEndpoint(), func(w http.ResponseWriter, r *http.Request) bool {
		id, _, resumes := strings.Cut(r.Header.Get("Last-Event-ID"), "-")
		if !resumes && !isCall(r) {
			return false
		}
		if body, _ := io.ReadAll(r.Body); !resumes {
			id = string(jsonrpc.Get(body, "id"))
		}
		w.Header().Set("Content-Type", sse.ContentType)
		respond(w, r, id)
		return true
	})
}

func formatPrimingEvent(id string) string { return "id: " + id + "-0\ndata: \n\n" }

func formatResponse(id, members string) string {
	return `data: {"jsonrpc":"2.0","id":` + id + `,` + members + "}\n\n"
}

const (
	someResult = `"result":{"content":[]}`
	someError  = `"error":{"code":-32603,"message":"aborted"}`
)

func TestErrorsThatCutsCauseAreLoss(t *testing.T) {
	// Each function says whether a call, given by its number, ends in an error.
	for name, test := range map[string]struct {
		calls  int64
		fails  func(number int, cut bool) bool
		passes bool
	}{
		"every cut call":    {12, func(_ int, cut bool) bool { return cut }, false},
		"some cut calls":    {200, func(number int, cut bool) bool { return cut && number%2 == 0 }, false},
		"a flaky tool":      {200, func(number int, _ bool) bool { return number%2 == 0 }, true},
		"one, that was cut": {200, failFirstCutCall(), true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := startServer(t, newScriptedEndpoint(func(w http.ResponseWriter, r *http.Request, id string) {
				number, _ := strconv.Atoi(id[5:])
				end := someResult
				if test.fails(number, r.Method == http.MethodGet) {
					end = someError
				}
				fmt.Fprint(w, formatPrimingEvent(id), formatResponse(id, end))
			}))
			report := mustRun(t, Options{URL: url, Tool: "arbitrary", Calls: test.calls, CutRate: 0.5, Seed: 1, MaxErrorRate: new(1.0)})
			assertOutcome(t, report, test.passes, map[bool]string{true: "no fault was found", false: "cuts make calls fail"}[test.passes])
		})
	}
}

func failFirstCutCall() func(int, bool) bool {
	var cuts atomic.Int32
	return func(_ int, cut bool) bool { return cut && cuts.Add(1) == 1 }
}

func TestResumeRejectedWithinAStreamIsLoss(t *testing.T) {
	url := startServer(t, newScriptedEndpoint(func(w http.ResponseWriter, r *http.Request, id string) {
		if r.Method == http.MethodGet {
			fmt.Fprint(w, formatResponse("null", someError))
			return
		}
		fmt.Fprint(w, formatPrimingEvent(id))
	}))
	assertOutcome(t, mustRun(t, Options{URL: url, Tool: "arbitrary", Calls: 1}), false, `resuming got the error "aborted"`)
}

func TestEndpointThatStopsServing(t *testing.T) {
	for substring, reject := range map[string]func(http.ResponseWriter){
		"before any response":     func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"HTTP 502":                func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) },
		"no longer knows session": func(w http.ResponseWriter) { http.Error(w, "No valid session ID", http.StatusBadRequest) },
	} {
		t.Run(substring, func(t *testing.T) {
			t.Parallel()
			var calls atomic.Int32
			url := startServer(t, newScriptedEndpoint(func(w http.ResponseWriter, _ *http.Request, id string) {
				if calls.Add(1) > 1 {
					reject(w)
					return
				}
				fmt.Fprint(w, formatResponse(id, someResult))
			}))
			assertOutcome(t, mustRun(t, Options{URL: url, Tool: "arbitrary", Calls: 2, StallTimeout: bridgetest.ShortTimeout}), false, substring)
		})
	}
}

func TestInterruptionKeepsTheFaultsOfCallsInFlight(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	url := startServer(t, newScriptedEndpoint(func(w http.ResponseWriter, r *http.Request, id string) {
		if r.Method == http.MethodGet { // so the first stream has been read
			interrupt()
		}
		fmt.Fprint(w, formatPrimingEvent(id), formatResponse("7", someResult))
	}))
	report, err := Run(ctx, Options{URL: url, Tool: "arbitrary", Calls: 1})
	if err != nil {
		t.Fatal(err)
	}
	assertOutcome(t, report, false, "of another call")
}

func TestEventsOfOtherTypesAreIgnored(t *testing.T) {
	url := startServer(t, newScriptedEndpoint(func(w http.ResponseWriter, _ *http.Request, id string) {
		fmt.Fprint(w, "event: ping\ndata: 12:00:00\n\n", formatResponse(id, someResult))
	}))
	assertOutcome(t, mustRun(t, Options{URL: url, Tool: "arbitrary", Calls: 1}), true, "no fault was found")
}

func TestSlowRateOutlastsTheEndpointsKeepAlive(t *testing.T) {
	t.Parallel()
	var called atomic.Bool // the handshake's connection stays open
	server := httptest.NewUnstartedServer(intercept(newResumableEndpoint(), func(_ http.ResponseWriter, r *http.Request) bool {
		called.Store(isCall(r))
		return false
	}))
	server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateIdle && called.Load() {
			conn.Close()
		}
	}
	server.Start()
	defer server.Close()
	report := mustRun(t, Options{URL: server.URL, Tool: "count", Arguments: `{"n":0}`, Calls: 2, Rate: 0.4})
	if report.Calls != 2 || report.Unanswered != 0 {
		t.Errorf("got %+v", report.Counts)
	}
}

func TestA2ATaskThatIsStuckIsLoss(t *testing.T) {
	t.Parallel()
	requestID := regexp.MustCompile(`"id":(\d+)`)
	url := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if id := requestID.FindSubmatch(body); id != nil {
			w.Header().Set("Content-Type", sse.ContentType)
			fmt.Fprint(w, formatResponse(string(id[1]), `"result":{"task":{"id":"t","status":{"state":"TASK_STATE_WORKING"}}}`))
		}
	}))
	assertOutcome(t, mustRun(t, Options{URL: url, Protocol: A2A, Text: "a", Calls: 1, StallTimeout: bridgetest.ShortTimeout}), false, "--patience")
}

func TestMatches(t *testing.T) {
	const want = `{"a":[1.10,"é",null],"n":9007199254740993}`
	for got, same := range map[string]bool{
		`{"n":9007199254740993,"a":[11e-1,"\u00e9",null]}`: true,
		`{"a":[1.10,"é",null],"n":9007199254740992}`:       false,
		`{"a":[1.10,"é"],"n":9007199254740993}`:            false,
		`{"a":["1.10","é",null],"n":9007199254740993}`:     false,
		`{"a":[1.10,"é",null]}`:                            false,
		``:                                                 false,
	} {
		if matchesJSON([]byte(got), []byte(want)) != same {
			t.Errorf("%s: want %v", got, same)
		}
	}
}

func TestShortestRunMakesACall(t *testing.T) {
	report := mustRun(t, Options{URL: startServer(t, newResumableEndpoint()), Tool: "count", Arguments: `{"n":0}`, Duration: time.Nanosecond})
	assertOutcome(t, report, true, "nothing was lost")
}
