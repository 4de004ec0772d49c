//go:build !linux

package httpserve

import (
	"errors"
	"net"
	"os"
	"time"
)

// isPeerClosed reads from the connection, as there is no POLLRDHUP here. A client
// that pipelines its next request loses a byte of it, and so is disconnected.
func isPeerClosed(conn net.Conn) bool {
	if conn.SetReadDeadline(time.Now().Add(time.Millisecond)) != nil {
		return true
	}
	if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	conn.Close()
	return true
}
