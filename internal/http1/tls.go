package http1

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// startTLS makes c's requests go through TLS to the host of address.
func (c *conn) startTLS(ctx context.Context, address string) error {
	config := new(tls.Config)
	if c.transport.TLSConfig != nil {
		config = c.transport.TLSConfig.Clone()
	}
	config.ServerName, _, _ = net.SplitHostPort(address) // it was joined
	config.NextProtos = []string{"http/1.1"}
	secure := tls.Client(c.socket, config)
	c.stream = secure
	ctx, cancel := context.WithTimeout(ctx, c.transport.TLSHandshakeTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	return nil
}

// hasBufferedInput reports whether anything has been read from the socket beyond
// the last response, such as the alert that closes TLS.
func (c *conn) hasBufferedInput() bool {
	if c.reader.Buffered() > 0 || c.stream == c.socket {
		return c.reader.Buffered() > 0
	}
	// Past its deadline, a read returns only what TLS has buffered.
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
	_, err := c.stream.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded) || c.socket.SetReadDeadline(time.Time{}) != nil
}
