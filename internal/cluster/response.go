package cluster

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http/httputil"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// probeInterval is how often a response checks whether its client is still connected.
const probeInterval = 500 * time.Millisecond

// response is the owner's response to a forwarded request, and then the body
// that fasthttp streams. An error from Read cuts the client's connection, so
// the client never takes a part for the whole.
type response struct {
	stream      *yamux.Stream
	reader      *bufio.Reader // of stream
	body        io.Reader
	sized       io.LimitedReader // the body, unless that is chunked
	client      net.Conn
	link        *link
	calls       *wait.Counter // counts it, if it is of a POST
	isKeepAlive bool          // the owner will read another request
	isComplete  bool          // it has been read to its end

	// A timer ends the wait, since a read deadline can make yamux lose a window
	// update, which would stall the stream permanently.
	mu       sync.Mutex
	timer    *time.Timer // nil once closed
	wasReset bool
	closing  <-chan struct{} // set for a stream, which its client can resume on another node
}

var readerPool = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

func (n *Node) newResponse(ctx *fasthttp.RequestCtx, l *link, stream *yamux.Stream) *response {
	r := &response{link: l, stream: stream, reader: readerPool.Get().(*bufio.Reader), client: ctx.Conn()}
	r.reader.Reset(stream)
	if ctx.IsPost() {
		r.calls = n.calls.Load()
		r.calls.Add(1)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(probeInterval, r.probeClient)
	return r
}

func (r *response) probeClient() {
	if r.markIfUnneeded() {
		_ = r.stream.Reset()
	}
}

// markIfUnneeded reports whether the stream must be reset, and otherwise schedules
// the next probe. After Close, the stream may be another request's.
func (r *response) markIfUnneeded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer == nil {
		return false
	}
	r.wasReset = wait.IsClosed(r.closing) || httpserve.IsDisconnected(r.client)
	if !r.wasReset {
		r.timer.Reset(probeInterval)
	}
	return r.wasReset
}

// setAsBody makes r the body of ctx's response, whose header has been read.
func (r *response) setAsBody(ctx *fasthttp.RequestCtx) {
	r.isKeepAlive = !ctx.Response.Header.ConnectionClose()
	ctx.Response.Header.ResetConnectionClose()
	const chunked = -1
	size := ctx.Response.Header.ContentLength()
	switch {
	case size == chunked:
		r.body = httputil.NewChunkedReader(r.reader)
		ctx.Response.ImmediateHeaderFlush = r.reader.Buffered() == 0
		r.mu.Lock()
		r.closing = httpserve.Closing(ctx)
		r.mu.Unlock()
	case size > 0:
		r.sized = io.LimitedReader{R: r.reader, N: int64(size)}
		r.body = &r.sized
	default:
		r.isComplete = size == 0
		r.Close()
		return
	}
	ctx.SetBodyStream(r, size)
}

func (r *response) Read(b []byte) (int, error) {
	n, err := r.body.Read(b)
	switch {
	case r.sized.R != nil:
		r.isComplete = r.sized.N == 0
	case errors.Is(err, io.EOF) && !r.isComplete: // an empty trailer follows the last chunk
		trailer, _ := r.reader.ReadSlice('\n')
		r.isComplete = string(trailer) == "\r\n"
	}
	_ = r.client.SetWriteDeadline(time.Now().Add(writeTimeout)) // a closed connection fails the write
	return n, err
}

// Close frees the stream for another request, or tells the owner that the response
// is no longer read.
func (r *response) Close() error {
	r.mu.Lock()
	timer, wasReset := r.timer, r.wasReset
	r.timer = nil
	r.mu.Unlock()
	if timer == nil {
		return nil
	}
	timer.Stop()
	isReusable := r.isComplete && r.isKeepAlive && !wasReset && r.reader.Buffered() == 0
	r.reader.Reset(nil)
	readerPool.Put(r.reader)
	if r.calls != nil {
		r.calls.Add(-1)
	}
	r.link.releaseStream(r.stream, isReusable)
	return nil
}
