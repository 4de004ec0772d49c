// Package servetest sets up, on loopback, what tests of a listening server
// need: the server, an OpenID provider and a certificate authority.
package servetest

import (
	"bufio"
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// Server serves in the test's process until it is stopped or the test ends.
type Server struct {
	*httpserve.Server
	// Stop shuts the server down, and waits.
	Stop func()
	t    testing.TB
}

// Serve starts a server, by default on a free port.
func Serve(t testing.TB, opts httpserve.Options, handler httpserve.Handler, protocols ...httpserve.Protocol) *Server {
	t.Helper()
	if opts.Addr == "" {
		opts.Addr = "127.0.0.1:0"
	}
	server, err := httpserve.Listen(opts)
	bridgetest.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, handler, protocols...) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return &Server{server, stop, t}
}

// NewClient returns a plain HTTP client for a path.
func (s *Server) NewClient(path string, headers ...string) *bridgetest.Client {
	return &bridgetest.Client{T: s.t, URL: "http://" + s.Addr().String() + path, Headers: headers}
}

// Dial opens a connection for requests written by hand.
func (s *Server) Dial() *Conn {
	s.t.Helper()
	conn, err := net.Dial(s.Addr().Network(), s.Addr().String())
	bridgetest.Must(s.t, err)
	return NewConn(s.t, conn)
}

// Conn is a client's connection that allocates nothing once it is warm.
type Conn struct {
	net.Conn
	t        testing.TB
	out      []byte
	in       *bufio.Reader
	response fasthttp.Response
}

// NewConn takes over a connection, and closes it when the test ends.
func NewConn(t testing.TB, conn net.Conn) *Conn {
	t.Cleanup(func() { conn.Close() })
	bridgetest.Must(t, conn.SetDeadline(time.Now().Add(bridgetest.Timeout)))
	return &Conn{Conn: conn, t: t, in: bufio.NewReader(conn)}
}

// Send writes text as it is.
func (c *Conn) Send(text string) *Conn {
	c.out = append(c.out[:0], text...)
	if _, err := c.Write(c.out); err != nil {
		c.t.Fatal(err)
	}
	return c
}

// Receive reads a response, which is valid until the next.
func (c *Conn) Receive() *fasthttp.Response {
	if err := c.response.Read(c.in); err != nil {
		c.t.Helper()
		c.t.Fatalf("no response: %v", err)
	}
	return &c.response
}

// Expect is [Conn.Receive] for a response that must have the given status.
func (c *Conn) Expect(status int) *fasthttp.Response {
	if c.Receive().StatusCode() != status {
		c.t.Helper()
		c.t.Fatalf("want the status %d, got %.500s", status, &c.response)
	}
	return &c.response
}

// FormatPost returns the text of a request. Each header is "Name: value".
func FormatPost(path, body string, headers ...string) string {
	headers = append(headers, "Host: localhost", "Content-Length: "+strconv.Itoa(len(body)))
	return "POST " + path + " HTTP/1.1\r\n" + strings.Join(headers, "\r\n") + "\r\n\r\n" + body
}

// WriteFile writes a file in a new temporary directory, and returns its path.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	bridgetest.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
