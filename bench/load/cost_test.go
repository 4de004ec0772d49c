// The race detector makes pools drop what they hold, and so allocate.
//go:build !race

package load

import (
	"bytes"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/sse"
)

// newCannedWorker returns a worker whose endpoint answers call 1 at once, after
// some steps of progress, and allocates nothing itself.
func newCannedWorker(tb testing.TB, steps int) *worker {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { listener.Close() })
	events := []byte("id: first\ndata: \n\n")
	for step := range steps {
		events = sse.AppendEvent(events, "message", fmt.Append(nil, step), fmt.Appendf(nil,
			`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":10000000001,"progress":%d,"total":%d}}`, step+1, steps))
	}
	events = sse.AppendEvent(events, "message", []byte("last"), []byte(`{"jsonrpc":"2.0","id":10000000001,"result":{"content":[{"type":"text","text":"hi"}]}}`))
	reply := bytes.Replace(appendPost(nil, "HTTP/1.1 200 OK\r\n", events), []byte("application/json"), []byte("text/event-stream"), 1)
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		for request := make([]byte, 4096); err == nil; {
			_, err = conn.Read(request)
			if err == nil {
				_, err = conn.Write(reply)
			}
		}
	}()
	r := &Client{options: Options{Tool: "echo", Expect: "hi", Steps: steps, Calls: 1}, sessions: []*session{{}}, recorder: newRecorder()}
	if err := r.options.normalize(); err != nil {
		tb.Fatal(err)
	}
	r.endpoint, err = newEndpoint("http://"+listener.Addr().String(), &r.options)
	if err != nil {
		tb.Fatal(err)
	}
	r.spec = newCallSpec(&r.options, "")
	w := r.newWorker(0)
	tb.Cleanup(func() {
		w.conn.close()
		if counts := r.recorder.getCounts(); counts.Calls == 0 || counts.Faults() > 0 {
			tb.Errorf("got %+v", counts)
		}
	})
	return w
}

func TestCallDoesNotAllocate(t *testing.T) {
	w, ctx := newCannedWorker(t, 10), t.Context()
	if n := alloctest.Count(200, 0, func() { _ = w.makeCall(ctx, 1, time.Now()) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCall(b *testing.B) {
	for _, steps := range []int{0, 1000} {
		b.Run(fmt.Sprint(steps, "-steps"), func(b *testing.B) {
			w, ctx := newCannedWorker(b, steps), b.Context()
			b.ReportAllocs()
			for b.Loop() {
				_ = w.makeCall(ctx, 1, time.Now())
			}
		})
	}
}
