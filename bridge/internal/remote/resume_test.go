package remote_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/remote"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/oauthclient"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const resumeTimeout = 5 * time.Second

func writePrimingEvent(r request) { r.writeStream("id: a\ndata:\n\n") }

func withStatus(status int) func(request) { return func(r request) { r.WriteHeader(status) } }

func TestStreamBrokenWithinEveryEventArrivesWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const eventCount = 20
		var id atomic.Value
		var posts, gets atomic.Int64
		stats := new(core.Stats)
		s := fixture{options: remote.Options{Stats: stats}}.openSession(t, func(r request) bool {
			last, err := strconv.Atoi(r.lastEventID())
			switch {
			case r.Is("count"):
				posts.Add(1)
				id.Store(r.ID)
				r.writeStream("id: 0\ndata:\n\n")
			case err != nil:
				return false
			case gets.Add(1)%4 == 0:
				r.WriteHeader([]int{http.StatusConflict, http.StatusBadGateway}[gets.Load()/4%2])
				return true
			case last == eventCount:
				r.writeStream("id: end\ndata: %s\n\n", formatResult(id.Load().([]byte), "{}"))
				return true
			default:
				const progress = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":%d}}`
				r.writeStream("id: %d\ndata: "+progress+"\n\nid: %d\ndata: {\"json", last+1, id.Load(), last+1, last+2)
			}
			r.abortConnection()
			return true
		})
		call := s.Start("count", `{"_meta":{"progressToken":"p"}}`)
		for i := range eventCount {
			call.Expect(t, fmt.Sprintf(`"progress":%d}`, i+1))
		}
		call.Expect(t, `"result"`)
		expectCount(t, "POSTs", &posts, 1)
		expectCount(t, "resumes", &stats.Resumes, eventCount+1)
	})
}

func TestRequestedDelaysAreHonoured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var id atomic.Value
		var gets atomic.Int64
		start := time.Now()
		s := fixture{options: remote.Options{ResumeTimeout: 15 * time.Second}}.openSession(t, func(r request) bool {
			switch {
			case r.Is("poll"):
				id.Store(r.ID)
				r.writeStream("id: a\nretry: 20000\ndata:\n\n") // longer than the timeout, and no outage
			case r.lastEventID() == "":
				return false
			case gets.Add(1) == 1:
				r.writeStream("retry: 1000\n\n")
			case gets.Load() == 2:
				r.Header().Set("Retry-After", "7")
				r.WriteHeader(http.StatusTooManyRequests)
			default:
				r.writeStream("data: %s\n\n", formatResult(id.Load().([]byte), fmt.Sprintf("%q", time.Since(start))))
			}
			return true
		})
		s.Start("poll", "{}").Expect(t, `"28s"`)
	})
}

func TestUnresumableCallIsNeverRepeated(t *testing.T) {
	for name, c := range map[string]struct {
		era          core.Era
		post, resume func(request)
		want         string
	}{
		"broken before the headers": {post: request.abortConnection},
		"broken before an id":       {post: func(r request) { r.writeStream(": hello\n\n"); r.abortConnection() }},
		"broken within JSON":        {post: func(r request) { r.Header().Set("Content-Length", "99"); fmt.Fprint(r, "{") }},
		"modern":                    {era: core.Modern, post: writePrimingEvent},
		"cursor expired":            {post: writePrimingEvent, resume: withStatus(http.StatusGone), want: "HTTP 410"},
		"session expired":           {post: writePrimingEvent, resume: withStatus(http.StatusNotFound), want: "ended the session"},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var posts atomic.Int64
			s := fixture{}.connect(t, c.era, newResumeScript(&posts, c.post, c.resume))
			if c.era == core.Legacy {
				initialize(t, s)
			}
			s.Start("once", "{}").Expect(t, "may have run", c.want)
			s.Start("next", "{}").Expect(t, `"result"`)
			expectCount(t, "POSTs", &posts, 1)
		})
	}
}

func newResumeScript(posts *atomic.Int64, post, resume func(request)) script {
	return func(r request) bool {
		switch {
		case r.Is("once"):
			posts.Add(1)
			post(r)
		case r.lastEventID() != "":
			resume(r)
		default:
			return false
		}
		return true
	}
}

func TestResumeTimeout(t *testing.T) {
	for name, resume := range map[string]func(request){
		"unavailable":                 withStatus(http.StatusServiceUnavailable),
		"empty stream":                func(r request) { r.writeStream("") },
		"no headers":                  request.waitForDisconnect,
		"reset after the headers":     func(r request) { r.writeStream(""); r.abortConnection() },
		"reset after a priming event": func(r request) { writePrimingEvent(r); r.abortConnection() },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var posts, resumes atomic.Int64
			s := fixture{options: remote.Options{ResumeTimeout: resumeTimeout}}.openSession(t, newResumeScript(&posts, writePrimingEvent, func(r request) {
				resumes.Add(1)
				resume(r)
			}))
			start := time.Now()
			s.Start("once", "{}").Expect(t, "may have run", "--resume-timeout")
			if elapsed := time.Since(start); elapsed != resumeTimeout || resumes.Load() > 12 || posts.Load() != 1 { // on the fake clock
				t.Errorf("failed after %v, %d resumes and %d POSTs", elapsed, resumes.Load(), posts.Load())
			}
		})
	}
}

func TestSilentStreamOfAnyOtherServerStaysOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fixture{}.openSession(t, newResumeScript(new(atomic.Int64), func(r request) {
			writePrimingEvent(r)
			time.Sleep(time.Hour)
			r.writeStream("data: %s\n\n", formatResult(r.ID, "{}"))
		}, withStatus(http.StatusGone)))
		call := s.Start("once", "{}")
		time.Sleep(time.Hour)
		call.Expect(t, `"result"`)
	})
}

func TestCallOutlastsAnOutageOfTheIssuer(t *testing.T) {
	var tokenRequests atomic.Int64
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if n := tokenRequests.Add(1); n == 2 || n == 3 { // x/oauth2 tries two ways to send a secret
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			fmt.Fprintf(w, `{"access_token":"t%d"}`, n)
		}
	}))
	defer issuer.Close()
	var id atomic.Value
	server := httptest.NewServer(newResumeScript(new(atomic.Int64), func(r request) {
		id.Store(r.ID)
		writePrimingEvent(r) // and the stream ends, as when its token expires
	}, func(r request) {
		if r.http.Header.Get("Authorization") == "Bearer t1" {
			r.WriteHeader(http.StatusUnauthorized)
		} else {
			r.writeStream("data: %s\n\n", formatResult(id.Load().([]byte), "{}"))
		}
	}).newHandler())
	t.Cleanup(server.Close)
	resource := mustParseURL(t, server.URL)
	network := netguard.NewTransportFor(resource)
	transport, err := oauthclient.NewTransport(resource, network, network, oauthclient.Options{ClientID: "a", ClientSecret: "b", TokenURL: issuer.URL})
	if err != nil {
		t.Fatal(err)
	}
	s := initialize(t, connect(t, newServer(t, server.URL, remote.Options{Transport: transport}), core.Legacy))
	s.Start("once", "{}").Expect(t, `"result"`)
}

func TestHandshakeAndResponsesSurviveABrokenConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handshakes, responses atomic.Int64
		received := make(chan string, 1)
		s := fixture{}.openSession(t, func(r request) bool {
			switch {
			case r.Is(core.MethodInitialize) && handshakes.Add(1) == 1, r.Kind == jsonrpc.Response && responses.Add(1) == 1:
				r.abortConnection()
			case r.Kind == jsonrpc.Response:
				received <- string(r.Raw)
			case r.Is("elicit"):
				r.writeStream(`data: {"jsonrpc":"2.0","id":9,"method":"elicitation/create","params":{}}` + "\n\n")
				r.writeStream("data: %s\n\n", formatResult(r.ID, <-received))
				return true
			}
			return false
		})
		call := s.Start("elicit", "{}")
		if err := s.Send(core.NewResult([]byte(`"yes"`)).WithID(call.Expect(t, core.MethodElicit).ID)); err != nil {
			t.Fatal(err)
		}
		call.Expect(t, `"id":9,"result":"yes"`)
	})
}

func TestStandaloneStreamIsKeptOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var opens atomic.Int64
		var rejected atomic.Bool
		s := fixture{}.openSession(t, func(r request) bool {
			const event = "id: %s\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"event/%[1]s\"}\n\n"
			switch {
			case !r.isGet():
				return false
			case r.lastEventID() == "a" && !rejected.Swap(true):
				r.WriteHeader(http.StatusUnauthorized)
			case r.lastEventID() == "a":
				r.writeStream(event, "b")
			case r.lastEventID() == "b":
				r.WriteHeader(http.StatusGone)
			case opens.Add(1) == 1:
				r.writeStream(event, "a")
				r.abortConnection()
			default:
				r.writeStream(event, "c")
				r.waitForDisconnect()
			}
			return true
		})
		for _, want := range []string{"event/a", "event/b", core.MethodToolsChanged, "event/c"} {
			mcptest.ExpectText(t, mcptest.Receive(t, s.Unrelated.Messages), want)
		}
	})
}
