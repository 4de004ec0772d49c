package cluster

import (
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

const (
	// codeRejected is the code of a stream that was reset before its first request was read.
	codeRejected = 1
	// idleMarker follows the last response of a stream that the owner closes without
	// reading another request. A reset would discard what is unread of that response.
	idleMarker = 0
)

// connState is how far the owner has come with a stream.
type connState uint8

const (
	stateNew     connState = iota // nothing has been read
	stateServing                  // some of a request has been read
	stateIdle                     // a response is complete, and nothing has been read since
	stateClosed
)

// peerConn is the owner's end of a stream, and an [httpserve.IdleConn]. It tells
// the sender if a request was not read, so that it can try again.
type peerConn struct {
	*yamux.Stream
	mu    sync.Mutex
	state connState
}

func (c *peerConn) Read(b []byte) (int, error) {
	n, err := c.Stream.Read(b)
	if n == 0 {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == stateClosed {
		return 0, net.ErrClosed
	}
	c.state = stateServing
	return n, err
}

// MarkIdle implements [httpserve.IdleConn].
func (c *peerConn) MarkIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == stateServing {
		c.state = stateIdle
	}
}

// CloseIfIdle implements [httpserve.IdleConn].
func (c *peerConn) CloseIfIdle() { _ = c.closeStream(false) }

func (c *peerConn) Close() error { return c.closeStream(true) }

func (c *peerConn) closeStream(evenIfServing bool) error {
	c.mu.Lock()
	state := c.state
	if state != stateServing || evenIfServing {
		c.state = stateClosed
	}
	c.mu.Unlock()
	switch {
	case state == stateNew:
		return c.ResetWithError(codeRejected)
	case state == stateIdle:
		_ = c.SetWriteDeadline(time.Now().Add(writeTimeout))
		_, _ = c.Write([]byte{idleMarker}) // without it, the sender assumes that a request may have run
		return c.Stream.Close()
	case state == stateServing && evenIfServing:
		return c.Stream.Close()
	}
	return nil
}

// IsDisconnected reports whether the node that forwarded the request has closed the stream.
func (c *peerConn) IsDisconnected() bool {
	_ = c.SetReadDeadline(time.Unix(1, 0))
	_, err := c.Stream.Read(nil)
	_ = c.SetReadDeadline(time.Time{})
	return err != nil && err != yamux.ErrTimeout //nolint:errorlint // the error of a link that timed out wraps it
}
