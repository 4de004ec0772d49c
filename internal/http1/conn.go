package http1

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"syscall"
	"time"
)

const (
	// maxHeaderSize limits a response's headers, with those of any 1xx responses before it.
	maxHeaderSize = 10 << 20
	// maxInlineBody is the largest body that the sockets' buffers are sure to take.
	// A larger one is written while the response is read, which may reject it.
	maxInlineBody = 32 << 10
	// uploadGrace is how long a finished response waits for its upload to end,
	// so that the connection can be reused.
	uploadGrace = 50 * time.Millisecond
)

var (
	errHeaderTooLarge = fmt.Errorf("the response's headers exceed %d MiB", maxHeaderSize>>20)
	errStale          = errors.New("the server has closed the idle connection")
)

// origin is the scheme and the host of a URL.
type origin struct{ scheme, host string }

// conn is a connection, which has at most one request at a time.
type conn struct {
	transport *Transport
	origin    origin
	socket    net.Conn
	stream    net.Conn        // socket, or TLS on it
	raw       syscall.RawConn // of socket
	reader    *bufio.Reader   // of the conn itself
	// These are probeAndSend and close. A method value allocates, so each is made once.
	sendFunc  func(fd uintptr) bool
	closeFunc func()
	isReused  bool
	idleSince time.Time
	attempt
}

// attempt is the state of a connection's current request.
type attempt struct {
	request *http.Request
	body    io.ReadCloser
	sendErr error
	// stopWatching reports false if the end of the request's context has closed the connection, or will.
	stopWatching func() bool
	// wasProbed is true once probeAndSend has run.
	wasProbed             bool
	wroteAny, receivedAny bool
	readLimit             int64      // how much more may be read from the socket
	uploadResult          chan error // nil unless a goroutine writes the body
}

func newConn(t *Transport, origin origin, socket net.Conn) (*conn, error) {
	descriptor, ok := socket.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("dial returned a %T, which has no file descriptor", socket)
	}
	raw, err := descriptor.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &conn{transport: t, origin: origin, socket: socket, stream: socket, raw: raw}
	c.reader, c.sendFunc, c.closeFunc = bufio.NewReader(c), c.probeAndSend, c.close
	return c, nil
}

// close sends no TLS alert, which could block.
func (c *conn) close() { _ = c.socket.Close() }

// Read reads from the socket, within c.readLimit.
func (c *conn) Read(p []byte) (int, error) {
	if c.readLimit <= 0 {
		return 0, errHeaderTooLarge
	}
	n, err := c.stream.Read(p)
	c.readLimit -= int64(n)
	return n, err
}

// roundTrip sends req with body, which it closes unless the error is errStale.
// After any error, c is closed.
func (c *conn) roundTrip(req *http.Request, body io.ReadCloser) (*http.Response, error) {
	c.attempt = attempt{request: req, body: body, readLimit: maxHeaderSize}
	c.stopWatching = context.AfterFunc(req.Context(), c.closeFunc)
	if err := c.sendRequest(); err != nil {
		c.endRequest(false)
		return nil, err
	}
	resp, err := c.readResponse(req)
	if err != nil {
		c.endRequest(false)
		return nil, err
	}
	c.attachBody(req, resp)
	return resp, nil
}

func (c *conn) sendRequest() error {
	if !c.isReused {
		return c.writeRequest(c.request, c.body)
	}
	err := c.raw.Read(c.sendFunc)
	if !c.wasProbed { // the socket was closed
		return errStale
	}
	return cmp.Or(c.sendErr, err)
}

// probeAndSend is a callback of [syscall.RawConn.Read], which after false waits
// until the socket is readable. So the read that finds an idle connection empty
// also replaces the one that would find that no response has come yet.
func (c *conn) probeAndSend(fd uintptr) (isDone bool) {
	if c.wasProbed {
		return true
	}
	c.wasProbed, c.sendErr = true, errStale
	if !isStale(fd) {
		c.sendErr = c.writeRequest(c.request, c.body)
	}
	return c.sendErr != nil
}

// canRepeat reports whether req, which has failed on c, may have met the server's
// close of an idle connection, and is safe to send again.
func (c *conn) canRepeat(req *http.Request) bool {
	isSafe := !c.wroteAny || cmp.Or(req.Method, http.MethodGet) == http.MethodGet
	return isSafe && c.isReused && !c.receivedAny && (!hasBody(req) || req.GetBody != nil)
}

// readResponse reads the headers of the final response.
func (c *conn) readResponse(req *http.Request) (*http.Response, error) {
	if _, err := c.reader.Peek(1); err != nil {
		return nil, err
	}
	c.receivedAny = true
	for {
		resp, err := http.ReadResponse(c.reader, req)
		switch {
		case err != nil && c.readLimit <= 0:
			return nil, errHeaderTooLarge
		case err != nil:
			return nil, fmt.Errorf("read the response's headers: %w", err)
		case resp.StatusCode == http.StatusSwitchingProtocols:
			return nil, errors.New("the server switched to another protocol (HTTP 101)")
		case resp.StatusCode >= http.StatusOK:
			c.readLimit = math.MaxInt64
			return resp, nil
		}
	}
}

// endRequest returns c to its transport if that is safe, and otherwise closes it.
// isReusable says that a response was read to its end, and allows another.
func (c *conn) endRequest(isReusable bool) {
	if c.stopWatching() && isReusable && !c.hasBufferedInput() && c.waitForUpload() {
		c.attempt = attempt{}
		c.transport.releaseConn(c)
		return
	}
	c.close()
}

// waitForUpload reports whether all of the request has been written.
func (c *conn) waitForUpload() bool {
	if c.uploadResult == nil {
		return true
	}
	select {
	case err := <-c.uploadResult:
		return err == nil
	case <-time.After(uploadGrace):
		return false
	}
}
