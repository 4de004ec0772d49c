// Package http1 is an HTTP/1.1 transport that makes each request on the caller's
// goroutine. That of net/http passes it through two more, which costs several
// times the CPU of a call to a subprocess.
package http1

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

// Transport is an [http.RoundTripper] for the requests that [Supports] accepts.
// It repeats a request only if that is a GET, or if none of it was written.
// Of [httptrace.ClientTrace], it calls GetConn and GotConn.
type Transport struct {
	// Dial opens a TCP connection.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// TLSConfig may be nil. Its ServerName and NextProtos are ignored.
	TLSConfig *tls.Config
	// TLSHandshakeTimeout is required for https.
	TLSHandshakeTimeout time.Duration
	// MaxIdle limits the connections that no request is using.
	MaxIdle int
	// IdleTimeout is how long such a connection stays open.
	IdleTimeout time.Duration

	mu          sync.Mutex
	idle        []*conn     // least recently used first
	expiryTimer *time.Timer // not nil while it is running
}

// Supports reports whether req has a known scheme and length, on a system where an
// idle connection can be checked without a goroutine.
func Supports(req *http.Request) bool {
	return canProbe && getDefaultPort(req.URL) != "" && (req.ContentLength > 0 || !hasBody(req))
}

func getDefaultPort(u *url.URL) string {
	switch u.Scheme {
	case "http":
		return "80"
	case "https":
		return "443"
	}
	return ""
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	for body := req.Body; ; {
		c, err := t.acquireConn(req.Context(), req.URL)
		if err != nil {
			closeBody(body)
			return nil, explainError(req.Context(), err)
		}
		resp, err := c.roundTrip(req, body)
		switch {
		case err == nil:
			return resp, nil
		case errors.Is(err, errStale):
		case !c.canRepeat(req):
			return nil, explainError(req.Context(), err)
		case hasBody(req):
			body, err = req.GetBody()
			if err != nil {
				return nil, err
			}
		}
	}
}

// explainError returns why ctx has ended, if it has, and otherwise err.
func explainError(ctx context.Context, err error) error { return cmp.Or(context.Cause(ctx), err) }

// acquireConn returns an idle connection, or a new one.
func (t *Transport) acquireConn(ctx context.Context, u *url.URL) (c *conn, err error) {
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.GetConn != nil {
		trace.GetConn(u.Host)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c = t.takeIdleConn(origin{u.Scheme, u.Host})
	if c == nil {
		c, err = t.dialConn(ctx, u)
		if err != nil {
			return nil, err
		}
	}
	if trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c.socket, Reused: c.isReused})
	}
	// A caller that cancels, and then finds that GotConn has not been called, may
	// conclude that nothing is sent.
	if err := ctx.Err(); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (t *Transport) dialConn(ctx context.Context, u *url.URL) (*conn, error) {
	if u.Hostname() == "" {
		return nil, errors.New("the request's URL has no host")
	}
	address, err := httpguts.PunycodeHostPort(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), getDefaultPort(u))))
	if err != nil {
		return nil, err
	}
	socket, err := t.Dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c, err := newConn(t, origin{u.Scheme, u.Host}, socket)
	if err == nil && u.Scheme == "https" {
		err = c.startTLS(ctx, address)
	}
	if err != nil {
		_ = socket.Close()
	}
	return c, err
}

// takeIdleConn returns the most recently used connection to target, or nil.
func (t *Transport) takeIdleConn(target origin) *conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, c := range slices.Backward(t.idle) {
		if c.origin == target {
			t.idle = slices.Delete(t.idle, i, i+1)
			return c
		}
	}
	return nil
}

// releaseConn makes c available to the next request.
func (t *Transport) releaseConn(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.isReused, c.idleSince = true, time.Now()
	t.idle = append(t.idle, c)
	if len(t.idle) > t.MaxIdle {
		t.closeOldestConns(1)
	}
	if t.expiryTimer == nil {
		t.expiryTimer = time.AfterFunc(t.IdleTimeout, t.closeExpiredConns)
	}
}

func (t *Transport) closeExpiredConns() {
	t.mu.Lock()
	defer t.mu.Unlock()
	expiredCount := slices.IndexFunc(t.idle, func(c *conn) bool { return time.Since(c.idleSince) < t.IdleTimeout })
	if expiredCount < 0 {
		t.closeOldestConns(len(t.idle))
		t.expiryTimer = nil
		return
	}
	t.closeOldestConns(expiredCount)
	t.expiryTimer.Reset(t.IdleTimeout - time.Since(t.idle[0].idleSince))
}

// closeOldestConns requires t.mu.
func (t *Transport) closeOldestConns(count int) {
	for _, c := range t.idle[:count] {
		c.close()
	}
	t.idle = slices.Delete(t.idle, 0, count)
}

// CloseIdleConnections closes the connections that no request is using.
func (t *Transport) CloseIdleConnections() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closeOldestConns(len(t.idle))
}
