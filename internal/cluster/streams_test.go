//go:build peers

package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

// streamFixture is an owner that records the stream of its last request, and a
// replica that forwards to it.
type streamFixture struct {
	t            *testing.T
	owner, other *replica
	lastConn     atomic.Pointer[peerConn]
	runCount     atomic.Int64
}

// newStreamFixture responds as the request's body says.
func newStreamFixture(t *testing.T) *streamFixture {
	f, redis := &streamFixture{t: t}, valkeytest.Start(t)
	f.owner = startReplica(t, redis.URL(), func(ctx *fasthttp.RequestCtx) {
		f.runCount.Add(1)
		f.lastConn.Store(ctx.Conn().(*peerConn))
		switch body := string(ctx.PostBody()); body {
		case "chunked":
			ctx.SetBodyStream(strings.NewReader(body), -1)
		case "close":
			ctx.SetConnectionClose()
			ctx.SetBodyString(body)
		case "abort":
			_ = ctx.Conn().Close()
		default:
			ctx.SetBodyString(body)
		}
	})
	f.other = startReplica(t, redis.URL(), nil)
	return f
}

// forward returns the owner's end of the stream that carried body, once that is released.
func (f *streamFixture) forward(body string) *peerConn {
	f.t.Helper()
	if got := f.other.client.Post(body).Expect(http.StatusOK).Text(); got != body {
		f.t.Errorf("got %.100q, want %.100q", got, body)
	}
	bridgetest.Must(f.t, f.other.findLink(f.owner.store.Node()).streams.WaitZero(f.t.Context()))
	return f.lastConn.Load()
}

func TestStreamIsReusedAfterACompleteResponse(t *testing.T) {
	t.Parallel()
	f := newStreamFixture(t)
	first := f.forward("sized")
	for _, body := range []string{"", "chunked", strings.Repeat("x", maxSmallBody), "close"} {
		if f.forward(body) != first {
			t.Errorf("%.10q went on another stream", body)
		}
	}
	if f.forward("after close") == first {
		t.Error("a closed stream was reused")
	}
}

func TestRequestOnAStreamThatTheOwnerClosedRunsOnce(t *testing.T) {
	t.Parallel()
	f := newStreamFixture(t)
	sizes := []int{1, maxSmallBody, 1 << 20, 1}
	for i, size := range sizes {
		conn := f.forward(fmt.Sprint(i))
		bridgetest.WaitUntil(t, "the owner closes the idle stream", func() bool {
			conn.CloseIfIdle()
			conn.mu.Lock()
			defer conn.mu.Unlock()
			return conn.state == stateClosed
		})
		f.forward(strings.Repeat("x", size))
	}
	if got := f.runCount.Load(); got != int64(2*len(sizes)) {
		t.Errorf("%d requests ran %d times", 2*len(sizes), got)
	}
}

func TestRequestThatWasReadOnAReusedStreamIsNotRepeated(t *testing.T) {
	t.Parallel()
	f := newStreamFixture(t)
	first := f.forward("first")
	text := f.other.client.Post("abort").Expect(http.StatusBadGateway).Text()
	if !strings.Contains(text, "may have run") || f.runCount.Load() != 2 || f.lastConn.Load() != first {
		t.Errorf("got %s after %d runs", text, f.runCount.Load())
	}
}
