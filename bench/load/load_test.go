package load

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestEachFaultIsCaught(t *testing.T) {
	replace := func(pattern, with string) fault {
		return func(event, next string) string {
			return regexp.MustCompile(pattern).ReplaceAllString(event, with) + next
		}
	}
	drop := func(_, next string) string { return next }
	repeat := func(event, next string) string { return event + event + next }
	repeatUnderNewID := func(event, next string) string { return strings.Replace(event, "id: ", "id: x", 1) + event + next }
	reorder := func(event, next string) string { return next + event }
	const third, last, result = `"progress":3`, `"progress":5`, "counted"
	for _, test := range []struct {
		name, tool, mark string
		corrupt          fault
		want             Counts
	}{
		{"dropped", "count", third, drop, Counts{Lost: 1}},
		{"last dropped", "count", last, drop, Counts{Lost: 1}},
		{"repeated", "count", third, repeat, Counts{Duplicated: 1}},
		{"repeated under a new id", "count", third, repeatUnderNewID, Counts{Duplicated: 1}},
		{"reordered", "count", third, reorder, Counts{Reordered: 1}},
		{"after the result", "count", last, reorder, Counts{Reordered: 1}},
		{"another call's token", "count", third, replace(`"progressToken":\d+`, `"progressToken":7`), Counts{Foreign: 1, Lost: 1}},
		{"another call's tag", "count", third, replace(`"message":"\d+`, `"message":"7`), Counts{Foreign: 1, Lost: 1}},
		{"truncated", "count", third, replace(`}}`, `}`), Counts{Altered: 1, Lost: 1}},
		{"result repeated", "count", result, repeatUnderNewID, Counts{Duplicated: 1}},
		{"another call's result", "count", result, replace(`for \d+`, "for 7"), Counts{Altered: 1}},
		{"result emptied", "count", result, replace(`data: .*`, "data: "), Counts{Lost: 1}},
		{"any tool, repeated", "arbitrary", third, repeatUnderNewID, Counts{Duplicated: 1}},
		{"any tool, reordered", "arbitrary", third, reorder, Counts{Reordered: 1}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			url := startFaultyRelay(t, startServer(t, newResumableEndpoint()), test.mark, test.corrupt)
			report := mustRun(t, Options{URL: url, Tool: test.tool, Arguments: `{"n":5}`, Calls: 3, StallTimeout: bridgetest.ShortTimeout})
			assertOutcome(t, report, false, "call 1 ")
			got := report.Counts
			got.Calls, got.Events, got.Resumes = 0, 0, 0
			if got != test.want {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestStepsFindLossInAnyTool(t *testing.T) {
	url := startFaultyRelay(t, startServer(t, newResumableEndpoint()), `"progress":3`, func(_, next string) string { return next })
	assertOutcome(t, mustRun(t, Options{URL: url, Tool: "arbitrary", Arguments: `{"n":5}`, Steps: 5, Calls: 1}), false, "progress 3 of 5 never came")
}

func TestCutsAreSurvivedAndRepeatable(t *testing.T) {
	t.Parallel()
	options := Options{
		URL: startServer(t, newResumableEndpoint()), Tool: "count", Arguments: `{"n":20}`,
		Sessions: 2, Concurrency: 8, Calls: 24, CutRate: 0.1, Seed: 1,
	}
	report := mustRun(t, options)
	assertOutcome(t, report, true, "nothing was lost in")
	if c := report.Cuts; report.Calls != 24 || report.Events != 24*21 || min(c.Close, c.Reset, c.MidEvent) == 0 || report.Resumes != c.Total() {
		t.Errorf("got %+v", report.Counts)
	}
	options.Concurrency = 5
	if again := mustRun(t, options); again.Cuts != report.Cuts {
		t.Errorf("the same seed gave %+v, then %+v", report.Cuts, again.Cuts)
	}
	options.Seed = 2
	if other := mustRun(t, options); other.Cuts == report.Cuts {
		t.Errorf("another seed also gave %+v", other.Cuts)
	}
}

func TestStorms(t *testing.T) {
	t.Parallel()
	report := mustRun(t, Options{
		URL: startServer(t, newResumableEndpoint()), Tool: "count", Arguments: `{"n":50,"delay_ms":10}`,
		Concurrency: 4, Calls: 4, StormEvery: 100 * time.Millisecond,
	})
	assertOutcome(t, report, true, "nothing was lost in")
	if report.Cuts.Storm < 4 {
		t.Errorf("got %+v", report.Cuts)
	}
}

func TestStormsSkipACallThatIsResuming(t *testing.T) {
	t.Parallel()
	url := startServer(t, intercept(newResumableEndpoint(), func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			time.Sleep(300 * time.Millisecond) // longer than the storms are apart
		}
		return false
	}))
	report := mustRun(t, Options{URL: url, Tool: "count", Arguments: `{"n":50,"delay_ms":5}`, Calls: 1, StormEvery: 100 * time.Millisecond})
	assertOutcome(t, report, true, "nothing was lost in")
	if report.Cuts.Storm > 15 {
		t.Errorf("got %+v", report.Cuts)
	}
}

func TestEndpointWithoutEventIDs(t *testing.T) {
	for name, serverOptions := range map[string]*mcp.StreamableHTTPOptions{"events": nil, "JSON": {JSONResponse: true}} {
		t.Run(name, func(t *testing.T) {
			options := Options{URL: startServer(t, newSDKEndpoint(serverOptions)), Tool: "count", Arguments: `{"n":0}`, Calls: 2}
			assertOutcome(t, mustRun(t, options), true, "no stream was cut")
			options.CutRate = 0.01
			assertOutcome(t, mustRun(t, options), false, "no event ids")
		})
	}
}

func TestRejectedResumeIsLoss(t *testing.T) {
	url := startServer(t, intercept(newResumableEndpoint(), func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			http.Error(w, "expired", http.StatusGone)
		}
		return r.Method == http.MethodGet
	}))
	assertOutcome(t, mustRun(t, Options{URL: url, Tool: "count", Arguments: `{"n":1}`, Calls: 1, CutRate: 1}), false, `HTTP 410 "expired"`)
}

func TestSilenceIsLoss(t *testing.T) {
	t.Parallel()
	url := startServer(t, newScriptedEndpoint(func(w http.ResponseWriter, r *http.Request, id string) {
		fmt.Fprint(w, formatPrimingEvent(id))
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	assertOutcome(t, mustRun(t, Options{URL: url, Tool: "arbitrary", Calls: 1, StallTimeout: bridgetest.ShortTimeout}), false, "--patience")
}

func isCall(r *http.Request) bool { return bytes.Contains(bufferBody(r), []byte("tools/call")) }

func TestRetriesThroughOutages(t *testing.T) {
	t.Parallel()
	var calls, resumes atomic.Int64
	url := startServer(t, intercept(newResumableEndpoint(), func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.Method == http.MethodGet && resumes.Add(1) == 1:
			w.WriteHeader(http.StatusBadGateway)
		case !isCall(r):
			return false
		case calls.Add(1) == 1:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusServiceUnavailable)
		case calls.Load() == 3:
			panic(http.ErrAbortHandler)
		default:
			return false
		}
		return true
	}))
	report := mustRun(t, Options{URL: url, Tool: "count", Arguments: `{"n":2}`, Calls: 3, CutRate: 1, MaxErrorRate: new(0.5)})
	assertOutcome(t, report, true, "nothing was lost")
	if report.Calls != 2 || report.Unanswered != 1 || calls.Load() != 4 || report.Latency.Max < 1000 {
		t.Errorf("after %d requests: %+v, latency %v", calls.Load(), report.Counts, report.Latency)
	}
}

func TestRestart(t *testing.T) {
	for name, comesBack := range map[string]bool{"comes back": true, "stays down": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			listener, err := net.Listen("tcp", "127.0.0.1:"+bridgetest.ReservePort(t))
			bridgetest.Must(t, err)
			address, endpoint := listener.Addr().String(), newResumableEndpoint()
			first, second := new(http.Server), &http.Server{Addr: address, Handler: endpoint}
			defer second.Close()
			first.Handler = intercept(endpoint, func(_ http.ResponseWriter, r *http.Request) bool {
				if r.Method == http.MethodGet {
					first.Close()
					if comesBack {
						time.AfterFunc(200*time.Millisecond, func() { _ = second.ListenAndServe() })
					}
				}
				return r.Method == http.MethodGet
			})
			go func() { _ = first.Serve(listener) }()
			report := mustRun(t, Options{URL: "http://" + address, Tool: "count", Arguments: `{"n":2}`, Calls: 2, CutRate: 1, StallTimeout: bridgetest.ShortTimeout})
			assertOutcome(t, report, comesBack, map[bool]string{true: "nothing was lost", false: "gave up after " + bridgetest.ShortTimeout.String()}[comesBack])
		})
	}
}

func TestErrorsAreNotLossAndStayText(t *testing.T) {
	report := mustRun(t, Options{URL: startServer(t, newResumableEndpoint()) + "?key=secret", Tool: "count", Arguments: `{"n":2,"fail":"<script>\u001b[2J"}`, Calls: 2})
	assertOutcome(t, report, false, "every call ended in an error")
	if report.Errors != 2 || report.Faults() != 0 {
		t.Errorf("got %+v", report.Counts)
	}
	var text, page strings.Builder
	if report.WriteText(&text) != nil || strings.Contains(text.String(), "\x1b") || strings.Contains(text.String(), "secret") {
		t.Errorf("text: %q", &text)
	}
	if report.WriteHTML(&page) != nil || strings.Contains(page.String(), "<script") || !strings.Contains(page.String(), "&lt;script&gt;") {
		t.Errorf("page: %s", &page)
	}
}

func TestFixedRateMeasuresFromWhenCallsWereDue(t *testing.T) {
	t.Parallel()
	// Ten calls of 50 ms are due within 10 ms, and queue for one connection.
	report := mustRun(t, Options{URL: startServer(t, newResumableEndpoint()), Tool: "count", Arguments: `{"n":1,"delay_ms":50}`, Calls: 10, Rate: 1000})
	if report.Latency.Max < 450 {
		t.Errorf("the queue is missing from the latency: %v", report.Latency)
	}
}

func TestInterruptionLosesNothing(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	report, err := Run(ctx, Options{
		URL: startServer(t, newResumableEndpoint()), Tool: "count", Arguments: `{"n":5,"delay_ms":5}`, Concurrency: 4, Duration: time.Hour, CutRate: 0.1,
		Progress: func(_ time.Duration, counts Counts) {
			if counts.Calls > 0 {
				interrupt()
			}
		},
	})
	if err != nil || !report.Interrupted {
		t.Fatal(report, err)
	}
	assertOutcome(t, report, true, "nothing was lost")
}

func TestModernOverTLSWithHeaders(t *testing.T) {
	server := httptest.NewTLSServer(intercept(newSDKEndpoint(&mcp.StreamableHTTPOptions{Stateless: true}), func(w http.ResponseWriter, r *http.Request) bool {
		rejected := r.Header.Get("Authorization") != "Bearer key" || r.Header.Get("Mcp-Protocol-Version") != "2026-07-28"
		if rejected {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return rejected
	}))
	defer server.Close()
	options := Options{URL: server.URL, TLS: server.Client().Transport.(*http.Transport).TLSClientConfig, Protocol: Modern, Tool: "count", Arguments: `{"n":3}`, Calls: 3}
	if _, err := Run(t.Context(), options); err == nil || !strings.Contains(err.Error(), "HTTP 401") {
		t.Errorf("without the header: %v", err)
	}
	options.Headers = []string{"Authorization: Bearer key"}
	report := mustRun(t, options)
	assertOutcome(t, report, true, "nothing was lost")
	if report.Events != 12 {
		t.Errorf("got %+v", report.Counts)
	}
}

func TestWrongOptions(t *testing.T) {
	url := startServer(t, newResumableEndpoint())
	for substring, corrupt := range map[string]func(*Options){
		"--args must be":     func(o *Options) { o.Arguments = "[]" },
		"--args: invalid":    func(o *Options) { o.Arguments = "{n:1}" },
		"--cut-rate must":    func(o *Options) { o.CutRate = 5 },
		"cannot resume":      func(o *Options) { o.Protocol, o.CutRate = Modern, 0.1 },
		"--header number 1":  func(o *Options) { o.Headers = []string{"A: b\r\nC: d"} },
		"with --tool":        func(o *Options) { o.Tool = "" },
		`"arbitrary", "coun`: func(o *Options) { o.Tool = "missing" },
		"URL must be like":   func(o *Options) { o.URL = "localhost:8080" },
		"5% is 0.05":         func(o *Options) { o.MaxErrorRate = new(5.0) },
		"--ramp ends":        func(o *Options) { o.Ramp = true },
		"has no sessions":    func(o *Options) { o.Protocol, o.SessionPerCall = A2A, true },
		"does not announce":  func(o *Options) { o.EarlyCutRate = 1 },
		"negative":           func(o *Options) { o.Concurrency = -1 },
	} {
		options := Options{URL: url, Tool: "count", Calls: 1}
		corrupt(&options)
		if _, err := Run(t.Context(), options); err == nil || !strings.Contains(err.Error(), substring) {
			t.Errorf("got %v, want %q", err, substring)
		}
	}
}
