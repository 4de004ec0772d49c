package httpserve_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

// sseFramer frames events, and closes done when its stream has ended.
type sseFramer struct{ done chan struct{} }

func (sseFramer) AppendEvent(dst []byte, event eventstore.Event) []byte {
	return httpserve.AppendSSE(dst, "", []byte("1"), event)
}
func (sseFramer) AppendEnd(dst []byte, _ error) []byte { return append(dst, "data: error\n\n"...) }
func (f sseFramer) Done(bool)                          { close(f.done) }

// failingCursor fails with ErrGap at the chunk with the given offset.
type failingCursor struct {
	*eventstore.Queue
	failureOffset int
}

func (c failingCursor) NextChunk() (eventstore.Event, error) {
	event, err := c.Queue.NextChunk()
	if err == nil && event.Offset == c.failureOffset {
		return eventstore.Event{}, eventstore.ErrGap
	}
	return event, err
}

func serveEvent(t *testing.T, options httpserve.Options, data string, failureOffset int) (server *servetest.Server, done <-chan struct{}) {
	framer := sseFramer{make(chan struct{})}
	return servetest.Serve(t, options, func(ctx *fasthttp.RequestCtx) error {
		queue := eventstore.NewQueue(0)
		queue.Finish([]byte(data))
		stream := httpserve.NewStream(ctx, failingCursor{queue, failureOffset})
		stream.InMemory = true
		stream.Send(ctx, framer, 0)
		return nil
	}), framer.done
}

func TestLargeEventIsOneSSEEvent(t *testing.T) {
	t.Parallel()
	data := strings.Repeat("0123456789", eventstore.ChunkSize/2)
	server, _ := serveEvent(t, httpserve.Options{}, data, -1)
	if got, want := server.NewClient("/mcp").Post("{}").Text(), "id: 1\ndata: "+data+"\n\n"; got != want {
		t.Errorf("got %d bytes, want %d: %.40q", len(got), len(want), got)
	}
}

func TestFailureWithinEventCutsConnection(t *testing.T) {
	t.Parallel()
	server, _ := serveEvent(t, httpserve.Options{}, strings.Repeat("x", 4*eventstore.ChunkSize), 2*eventstore.ChunkSize)
	body, err := io.ReadAll(server.NewClient("/mcp").Post("{}").Expect(http.StatusOK).Body)
	if err == nil || strings.Contains(string(body), "\n\n") {
		t.Errorf("the response ended with %q and error %v, want an unfinished event and an error", body[max(0, len(body)-20):], err)
	}
}

func TestStalledReaderIsCutOnceBudgetIsExceeded(t *testing.T) {
	t.Parallel()
	memory := budget.New(1)
	server, done := serveEvent(t, httpserve.Options{Budget: memory}, strings.Repeat("x", 32<<20), -1)
	stalled := server.NewClient("/mcp").Post("{}").Expect(http.StatusOK)
	memory.Charge(new(budget.Reservation), budget.Results, 2)
	<-done
	if n, err := io.Copy(io.Discard, stalled.Body); err == nil {
		t.Errorf("the stalled client read all %d bytes", n)
	}
}
