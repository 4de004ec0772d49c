package load

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httputil"
	"os"
	"syscall"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/rawio"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxMessage bounds the memory that one response can take.
const maxMessage = 1 << 30

var (
	// errNotSent means that the endpoint cannot have seen the request.
	errNotSent = errors.New("cannot connect")
	// errNoResponse means that the request may have been seen, but got no response.
	errNoResponse = errors.New("the connection broke before any response")
	errCut        = errors.New("the connection was cut")
)

// conn is a keep-alive HTTP/1.1 client for one request at a time. Unlike a
// general client it has no goroutines, lets its user break the socket at any
// point, and takes one write, one read and no allocation for a small call.
type conn struct {
	endpoint *endpoint

	tcp     *net.TCPConn // nil while disconnected
	raw     syscall.RawConn
	wire    net.Conn    // tcp, or TLS over it
	unwatch func() bool // stops closing tcp when the context ends
	timeout time.Duration
	in      *bufio.Reader

	request  []byte // to be written by sendOnce
	writeErr error
	sendOnce func(fd uintptr) bool

	header    fasthttp.ResponseHeader
	body      io.Reader
	sized     io.LimitedReader
	finished  bool // the whole response has been read
	readLimit int  // if above 0, how many more bytes of the body may be read
	isStream  bool
	events    sse.Reader
	document  bytes.Buffer
}

func newConn(e *endpoint, bufferSize int) *conn {
	c := &conn{endpoint: e}
	c.in = bufio.NewReaderSize(socket{c}, bufferSize)
	c.sendOnce = func(uintptr) (done bool) {
		if c.request == nil {
			return true
		}
		_, c.writeErr = c.wire.Write(c.request)
		c.request = nil
		return c.writeErr != nil
	}
	return c
}

func (c *conn) dial(ctx context.Context, timeout time.Duration) error {
	dialer := net.Dialer{Timeout: timeout, KeepAlive: -1}
	wire, err := dialer.DialContext(ctx, "tcp", c.endpoint.address)
	if err != nil {
		return err
	}
	c.tcp, c.wire = wire.(*net.TCPConn), rawio.NewConn(wire)
	c.unwatch = context.AfterFunc(ctx, func() { wire.Close() })
	c.in.Reset(socket{c})
	c.raw, err = c.tcp.SyscallConn()
	if err != nil || c.endpoint.tls == nil {
		return err
	}
	config := c.endpoint.tls.Clone()
	config.ServerName = c.endpoint.url.Hostname()
	secure := tls.Client(c.wire, config)
	c.wire = secure
	return errors.Join(wire.SetDeadline(time.Now().Add(timeout)), secure.Handshake())
}

// connect dials, unless c is connected. Its error is an [errNotSent].
func (c *conn) connect(ctx context.Context, timeout time.Duration) error {
	if c.tcp != nil {
		return nil
	}
	if err := c.dial(ctx, timeout); err != nil {
		c.close()
		return fmt.Errorf("%w: %w", errNotSent, err)
	}
	return nil
}

// close disconnects. The next request connects again.
func (c *conn) close() {
	if c.tcp != nil {
		c.unwatch()
		c.tcp.Close()
		c.tcp = nil
	}
}

// send writes a request and reads the header of its response.
func (c *conn) send(ctx context.Context, request []byte, timeout time.Duration) error {
	if err := c.connect(ctx, timeout); err != nil {
		return err
	}
	c.request, c.finished, c.readLimit, c.timeout = request, false, 0, 0
	_ = c.tcp.SetDeadline(time.Now().Add(timeout)) // a closed socket fails below as well
	// Writing from within a raw read makes the runtime wait until the response is
	// there, which saves the read that would find nothing yet.
	err := errors.Join(c.raw.Read(c.sendOnce), c.writeErr)
	for interim := true; err == nil && interim; interim = c.header.StatusCode() < fasthttp.StatusOK {
		err = c.header.Read(c.in)
	}
	if err != nil {
		c.close()
		return fmt.Errorf("%w: %w", errNoResponse, err)
	}

	switch length := c.header.ContentLength(); {
	case length >= 0 || c.header.StatusCode() == fasthttp.StatusNoContent:
		c.sized = io.LimitedReader{R: c.in, N: int64(max(length, 0))}
		c.body = &c.sized
	case length == -1:
		c.body = httputil.NewChunkedReader(c.in)
	default:
		c.body = c.in
		c.header.SetConnectionClose()
	}
	c.isStream = bytes.HasPrefix(c.header.ContentType(), []byte(sse.ContentType))
	if c.isStream {
		c.events.Reset(c, maxMessage)
	}
	return nil
}

// setReadTimeout gives the rest of the response this long. It costs nothing unless the
// socket has to be read again.
func (c *conn) setReadTimeout(timeout time.Duration) { c.timeout = timeout }

// socket reads the wire under the deadline that [conn.setReadTimeout] set.
type socket struct{ *conn }

func (s socket) Read(p []byte) (int, error) {
	if s.timeout > 0 {
		_ = s.tcp.SetReadDeadline(time.Now().Add(s.timeout)) // a closed socket fails below as well
		s.timeout = 0
	}
	return s.wire.Read(p)
}

// Read reads the body of the response.
func (c *conn) Read(p []byte) (int, error) {
	switch {
	case c.finished:
		return 0, io.EOF
	case c.readLimit > 0:
		n, _ := c.body.Read(p[:min(len(p), c.readLimit)])
		return n, errCut
	}
	n, err := c.body.Read(p)
	if errors.Is(err, io.EOF) {
		err = c.endBody()
	}
	return n, err
}

func (c *conn) endBody() error {
	switch c.body {
	case &c.sized:
		if c.sized.N > 0 {
			return io.ErrUnexpectedEOF
		}
	case c.in:
	default:
		if c.header.ReadTrailer(c.in) != nil {
			return io.ErrUnexpectedEOF
		}
	}
	c.finished = true
	return io.EOF
}

// nextEvent returns the response's next event, and [io.EOF] after the last. A body
// that is not an event stream is one event.
func (c *conn) nextEvent() (sse.Event, error) {
	if c.isStream {
		return c.events.Next()
	}
	data, err := c.readAll()
	if err == nil && len(data) == 0 {
		err = io.EOF
	}
	return sse.Event{Data: data}, err
}

// readAll returns the rest of the body, valid until the next request.
func (c *conn) readAll() ([]byte, error) {
	c.document.Reset()
	for c.document.Len() < maxMessage {
		c.document.Grow(bytes.MinRead)
		room := c.document.AvailableBuffer()
		n, err := c.Read(room[:cap(room)])
		c.document.Write(room[:n])
		if errors.Is(err, io.EOF) {
			return c.document.Bytes(), nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, sse.ErrTooLarge
}

// release ends a request, and keeps the connection if it can carry another.
func (c *conn) release() {
	if !c.finished || c.header.ConnectionClose() {
		c.close()
	}
}

// waitIdle waits until a time, unless the endpoint closes the connection before. Then
// it disconnects, so that the next call does not fail for that reason alone.
func (c *conn) waitIdle(until time.Time) {
	if c.tcp == nil {
		return
	}
	c.setReadTimeout(max(time.Until(until), 1))
	if _, err := c.in.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.close()
	}
}

// statusError is a response whose status is not success.
type statusError struct {
	status     int
	body       string
	retryAfter time.Duration
}

func (e *statusError) Error() string { return fmt.Sprintf("HTTP %d %.200q", e.status, e.body) }

// readStatusError reads the response as a [*statusError], unless it is a success.
func (c *conn) readStatusError() error {
	status := c.header.StatusCode()
	if status < fasthttp.StatusMultipleChoices {
		return nil
	}
	seconds, _ := fasthttp.ParseUint(c.header.Peek(fasthttp.HeaderRetryAfter))
	body, _ := c.readAll() // the status says enough without it
	if m := new(jsonrpc.Message); m.Parse(body) == nil && m.Error != nil {
		body = []byte(m.Err().Message)
	}
	return &statusError{status, string(bytes.TrimSpace(body)), time.Duration(seconds) * time.Second}
}
