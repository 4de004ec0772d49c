package remote_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/remote"
	"github.com/agentbridge/agentbridge/internal/idempotency"
)

// newBridgeScript announces keys and keep-alives, and handles the POSTs of the
// method "once" with each of attempts in order, and then with the last one.
func newBridgeScript(t *testing.T, posts *atomic.Int64, attempts ...func(request)) script {
	var firstPost atomic.Value
	return func(r request) bool {
		if r.Is(core.MethodInitialize) {
			r.Header().Set(idempotency.SupportHeader, idempotency.SupportValue)
			r.Header().Set(idempotency.KeepAliveHeader, "1000")
		}
		if !r.Is("once") {
			return false
		}
		key := r.http.Header.Get(idempotency.Header)
		post := fmt.Sprint(key, string(r.Raw))
		firstPost.CompareAndSwap(nil, post)
		if key == "" || post != firstPost.Load() {
			t.Errorf("received %s after %s", post, firstPost.Load())
		}
		attempts[min(int(posts.Add(1)), len(attempts))-1](r)
		return true
	}
}

func writeResultEvent(r request) { r.writeStream("id: z\ndata: %s\n\n", formatResult(r.ID, "{}")) }

func TestBrokenPOSTIsRepeatedUnderItsKey(t *testing.T) {
	for name, fail := range map[string]func(request){
		"reset before the headers":  request.abortConnection,
		"reset within the event":    func(r request) { r.writeStream("id: z\ndata: {"); r.abortConnection() },
		"silent before the headers": request.waitForDisconnect,
		"silent after the headers":  func(r request) { r.writeStream(": keep-alive\n\n"); r.waitForDisconnect() },
		"502":                       withStatus(http.StatusBadGateway),
		"503 of a proxy":            withStatus(http.StatusServiceUnavailable),
		"503 of a draining bridge":  func(r request) { r.writeError(http.StatusServiceUnavailable, -32603, "shutting down") },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var posts atomic.Int64
			s := fixture{}.openSession(t, newBridgeScript(t, &posts, fail, fail, writeResultEvent))
			s.Start("once", "{}").Expect(t, `"result"`)
			expectCount(t, "POSTs", &posts, 3)
		})
	}
}

func TestRepeatThatFailsIsNotResentInANewSession(t *testing.T) {
	for want, repeat := range map[string]func(request){
		"ended the session": withStatus(http.StatusNotFound),
		"HTTP 410":          withStatus(http.StatusGone),
		"--resume-timeout":  func(r request) { r.writeStream(""); r.waitForDisconnect() },
	} {
		runWithFakeClock(t, want, func(t *testing.T) {
			f := fixture{options: remote.Options{ResumeTimeout: resumeTimeout}}
			s := f.openSession(t, newBridgeScript(t, new(atomic.Int64), request.abortConnection, repeat))
			s.Start("once", "{}").Expect(t, "may have run", want)
		})
	}
}

func TestSilentStreamIsResumedAndKeepAlivesPreventThat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var id atomic.Value
		var posts, resumes atomic.Int64
		handle := newBridgeScript(t, &posts, func(r request) {
			id.Store(r.ID)
			writePrimingEvent(r)
			r.waitForDisconnect()
		})
		s := fixture{}.openSession(t, func(r request) bool {
			if r.lastEventID() != "a" {
				return handle(r)
			}
			resumes.Add(1)
			for range 20 {
				r.writeStream(": keep-alive\n\n")
				time.Sleep(time.Second)
			}
			r.writeStream("data: %s\n\n", formatResult(id.Load().([]byte), "{}"))
			return true
		})
		s.Start("once", "{}").Expect(t, `"result"`)
		expectCount(t, "POSTs", &posts, 1)
		expectCount(t, "resumes", &resumes, 1)
	})
}

func TestNoKeyWithoutTheAnnouncement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fixture{}.openSession(t, func(r request) bool {
			if key := r.http.Header.Get(idempotency.Header); key != "" {
				t.Errorf("%s has the key %s", r.Method, key)
			}
			return false
		})
		s.Start("a", "{}").Expect(t, `"result"`)
	})
}
