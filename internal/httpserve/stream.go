package httpserve

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/sse"
)

const (
	// KeepAliveInterval is the longest that a stream is silent.
	KeepAliveInterval = 10 * time.Second
	// CoalesceDelay is how long a response may take and still go out in one write with
	// its headers. A slower call's first event id waits this long.
	CoalesceDelay = 10 * time.Millisecond

	// probeInterval is how often a waiting request checks for its client.
	probeInterval = 500 * time.Millisecond
	// stallTimeout is how long a client may take over one write. While
	// [Options.Budget] is exceeded, the reader of a large response has overBudgetTimeout.
	stallTimeout      = 2 * time.Minute
	overBudgetTimeout = 3 * time.Second
	// maxWriteSize keeps a slow client from being taken for a stalled one.
	maxWriteSize = 512 << 10
	// batchSize is how much of what is ready goes into one write.
	batchSize = 64 << 10
	// retryDelay is how soon a client should return to a stream that we closed.
	retryDelay = time.Second
)

// Why a [Stream] stops waiting.
var (
	ErrDisconnected = errors.New("the client has disconnected")
	ErrClosing      = errors.New("the bridge is shutting down")
	ErrExpired      = errors.New("the access token has expired")
)

// Framer puts a stream's events on the wire. Its methods append SSE text to
// dst, which they may grow only with append or [buffer.Grow].
type Framer interface {
	// AppendEvent is called with each chunk of a large event; see [AppendSSE].
	AppendEvent(dst []byte, event eventstore.Event) []byte
	// AppendEnd is called if the stream must stop early, with the cursor's
	// error, [ErrClosing] or [ErrExpired]. If it appends nothing, the client is
	// advised to reconnect.
	AppendEnd(dst []byte, cause error) []byte
	// Done is called last, and says whether the cursor was read to its end.
	Done(complete bool)
}

// AppendSSE appends an event, or one chunk of it, as SSE text.
func AppendSSE(dst []byte, name string, id []byte, event eventstore.Event) []byte {
	if event.Offset == 0 {
		dst = sse.AppendEventStart(dst, name, id, event.Data)
	} else {
		dst = buffer.Append(dst, event.Data)
	}
	if event.Remaining > 0 {
		return dst
	}
	return append(buffer.Grow(dst, len(sse.EventEnd)), sse.EventEnd...)
}

// Cursor is the part of an [eventstore.Cursor] that a [Stream] uses.
type Cursor interface {
	NextChunk() (eventstore.Event, error)
	Ready() <-chan struct{}
	Close()
}

// Stream responds to one request from a cursor. End it with exactly one of
// [Stream.Send], [Stream.SendBuffer] and [Stream.Close].
type Stream struct {
	// Buffer is what goes before the events, or has yet to be written.
	Buffer []byte
	// Stop, once closed, ends the stream as if its client had disconnected.
	Stop <-chan struct{}
	// InMemory says that the cursor's large events count against [Options.Budget].
	InMemory bool

	cursor    Cursor
	framer    Framer
	conn      net.Conn
	server    *Server
	expires   time.Time
	timer     *time.Timer
	err       error // why no more will be added to Buffer
	remaining int   // the unread bytes of the event that was last read
}

var streamPool = sync.Pool{New: func() any { return &Stream{timer: time.NewTimer(time.Hour)} }}

// NewStream returns a stream that owns the cursor.
func NewStream(ctx *fasthttp.RequestCtx, cursor Cursor) *Stream {
	s := streamPool.Get().(*Stream)
	s.cursor, s.conn, s.server, s.expires = cursor, ctx.Conn(), requestStateOf(ctx).server, PrincipalOf(ctx).Expires
	return s
}

// Next returns the cursor's next event or chunk, and waits up to timeout for it.
// Besides the cursor's errors it fails with [ErrDisconnected] and [ErrClosing].
func (s *Stream) Next(timeout time.Duration) (eventstore.Event, error) {
	for {
		event, err := s.readChunk()
		if timeout <= 0 || !errors.Is(err, eventstore.ErrPending) {
			return event, err
		}
		wait := min(timeout, probeInterval)
		s.timer.Reset(wait)
		select {
		case <-s.cursor.Ready():
		case <-s.timer.C:
			timeout -= wait
			if wait == probeInterval && IsDisconnected(s.conn) {
				return event, ErrDisconnected
			}
		case <-s.Stop:
			return event, ErrDisconnected
		case <-s.server.closing:
			event, err = s.readChunk()
			if errors.Is(err, eventstore.ErrPending) {
				err = ErrClosing
			}
			return event, err
		}
	}
}

func (s *Stream) readChunk() (eventstore.Event, error) {
	event, err := s.cursor.NextChunk()
	if err == nil {
		s.remaining = event.Remaining
	}
	return event, err
}

// WaitReady reports whether a stream that has just begun is written to within
// timeout. To read it before that would store its beginning on its own.
func (s *Stream) WaitReady(timeout time.Duration) bool {
	s.timer.Reset(timeout)
	select {
	case <-s.cursor.Ready():
		return true
	case <-s.timer.C:
		return false
	}
}

// Send responds with Buffer and then the cursor's events. If they end within
// coalesceDelay they are one plain body, which saves a write; else they go as they come.
func (s *Stream) Send(ctx *fasthttp.RequestCtx, framer Framer, coalesceDelay time.Duration) {
	s.framer = framer
	s.fillBuffer(coalesceDelay)
	ctx.SetContentType(sse.ContentType)
	ctx.Response.Header.Set(fasthttp.HeaderCacheControl, "no-cache, no-transform")
	ctx.Response.Header.Set("X-Accel-Buffering", "no")
	if s.err != nil && s.remaining == 0 {
		ctx.SetBodyStream((*streamBody)(s), len(s.Buffer))
		return
	}
	if len(s.Buffer) == 0 {
		s.Buffer = append(s.Buffer, sse.KeepAlive...) // headers wait for a first byte
	}
	ctx.SetBodyStream((*streamBody)(s), -1)
}

// SendBuffer responds with a plain body: Buffer and then, if the chunk that Next
// last returned did not end its event, the rest of that event.
func (s *Stream) SendBuffer(ctx *fasthttp.RequestCtx) {
	s.stopIfComplete()
	ctx.SetBodyStream((*streamBody)(s), len(s.Buffer)+s.remaining)
}

func (s *Stream) stopIfComplete() {
	if s.remaining == 0 {
		_, _ = s.cursor.NextChunk() // so that it releases the last event
		s.err = io.EOF
	}
}

// fillBuffer waits for an event, and adds it and all that are ready to Buffer.
func (s *Stream) fillBuffer(timeout time.Duration) {
	if !s.expires.IsZero() && s.remaining == 0 {
		remaining := time.Until(s.expires)
		timeout = min(timeout, remaining)
		if remaining <= 0 {
			s.stopWith(ErrExpired)
			return
		}
	}
	for ; s.remaining == 0 || len(s.Buffer) < batchSize; timeout = 0 {
		event, err := s.Next(timeout)
		if err != nil {
			s.stopWith(err)
			return
		}
		if s.framer == nil { // the rest of a plain body
			s.Buffer = buffer.Append(s.Buffer, event.Data)
			s.stopIfComplete()
			return
		}
		full := len(s.Buffer) >= batchSize
		s.Buffer = s.framer.AppendEvent(s.Buffer, event)
		if full {
			return
		}
	}
}

func (s *Stream) stopWith(cause error) {
	if errors.Is(cause, eventstore.ErrPending) {
		return
	}
	s.err = cause
	if errors.Is(cause, io.EOF) || errors.Is(cause, ErrDisconnected) || s.remaining > 0 {
		return
	}
	before := len(s.Buffer)
	s.Buffer = s.framer.AppendEnd(s.Buffer, cause)
	if len(s.Buffer) == before {
		s.Buffer = sse.AppendRetry(s.Buffer, retryDelay)
	}
}

// Close releases the stream and its cursor.
func (s *Stream) Close() {
	s.timer.Stop()
	s.cursor.Close()
	if s.framer != nil {
		s.framer.Done(errors.Is(s.err, io.EOF))
	}
	*s = Stream{Buffer: buffer.Reset(s.Buffer), timer: s.timer}
	streamPool.Put(s)
}

// streamBody is a [Stream] as fasthttp sees it.
type streamBody Stream

// SupportsBodyWriteTo makes fasthttp call WriteTo, and not Read, which would
// cut large events into writes of 4 KiB.
func (*streamBody) SupportsBodyWriteTo() bool { return true }

func (*streamBody) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (b *streamBody) WriteTo(w io.Writer) (written int64, err error) {
	s := (*Stream)(b)
	for first := true; ; first = false {
		if s.err != nil && s.remaining > 0 {
			// To end the response normally would let a client take a part of the event for the whole.
			return written, fmt.Errorf("read the last %d bytes of an event: %w", s.remaining, s.err)
		}
		if err := s.writeBuffer(w, first); err != nil {
			s.err = err
			return written, err
		}
		written += int64(len(s.Buffer))
		if s.err != nil {
			return written, nil
		}
		s.Buffer = buffer.Reset(s.Buffer)
		s.fillBuffer(KeepAliveInterval)
		if len(s.Buffer) == 0 && s.err == nil {
			s.Buffer = append(s.Buffer, sse.KeepAlive...)
		}
	}
}

// writeBuffer writes Buffer. The first write of a response has fasthttp's deadline,
// which will do for one that holds little memory.
func (s *Stream) writeBuffer(w io.Writer, first bool) error {
	large, memory := len(s.Buffer) > maxWriteSize, s.server.opts.Budget
	if large {
		var unsent budget.Reservation
		memory.Charge(&unsent, budget.Results, len(s.Buffer))
		defer memory.Release(&unsent)
	}
	holdsBudget := large || s.InMemory && s.remaining > 0
	for part := range slices.Chunk(s.Buffer, maxWriteSize) {
		if holdsBudget || !first {
			_ = s.conn.SetWriteDeadline(time.Now().Add(stallTimeout)) // a closed connection fails the write too
		}
		var stopWatching func()
		if holdsBudget {
			stopWatching = expireWriteOverBudget(s.conn, memory)
		}
		_, err := w.Write(part)
		if holdsBudget {
			stopWatching()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// expireWriteOverBudget fails a write to conn that has taken overBudgetTimeout, as
// soon as memory is exceeded: that may be long after the client has stalled.
func expireWriteOverBudget(conn net.Conn, memory *budget.Budget) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer // nil once stopped
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(overBudgetTimeout, func() {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case timer == nil:
		case memory.Exceeded():
			_ = conn.SetWriteDeadline(time.Now())
		default:
			timer.Reset(probeInterval)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

func (b *streamBody) Close() error {
	(*Stream)(b).Close()
	return nil
}

// IsDisconnected reports whether the client has closed a connection on which it waits
// for a response. fasthttp itself notices only on the second write.
func IsDisconnected(conn net.Conn) bool {
	if reporter, ok := conn.(interface{ IsDisconnected() bool }); ok {
		return reporter.IsDisconnected()
	}
	return isPeerClosed(conn)
}
