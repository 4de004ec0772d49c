package netguard

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/agentbridge/agentbridge/internal/http1"
	"github.com/agentbridge/agentbridge/internal/rawio"
)

const (
	dialTimeout = 10 * time.Second
	// pingInterval is how long an HTTP/2 connection may be silent before it is checked.
	pingInterval = 15 * time.Second
	// maxIdleConnections lets every call of a busy bridge find a warm connection.
	maxIdleConnections = 1024
	// idleTimeout is just under that of Node and Uvicorn. A POST that meets the
	// server's close fails, and cannot safely be repeated.
	idleTimeout = 4 * time.Second
)

// Transport is an [http.RoundTripper] with pooled connections that reaches no
// address more private than its limit. It checks the address as it is dialled,
// so neither a redirect nor a name that changes its address bypasses it.
//
// It honours HTTPS_PROXY and the related variables. A proxy dials for itself, so a request
// through one is checked with [CheckHost] instead.
type Transport struct {
	namedHost       string                // the host that the limit comes from, if any
	limit           atomic.Pointer[Class] // nil until known, then fixed
	proxy           func(*http.Request) (*url.URL, error)
	direct, proxied *http.Transport
	grpc            *http.Transport  // direct, with prior knowledge
	http1           *http1.Transport // direct, where HTTP/2 is not to be had
	// http1Host is the named host, with its port, if that has declined HTTP/2 over TLS.
	http1Host atomic.Pointer[string]
}

// NewTransport returns a transport with the given limit.
func NewTransport(limit Class) *Transport {
	t := newTransport("", http.ProxyFromEnvironment)
	t.limit.Store(&limit)
	return t
}

// NewTransportFor returns a transport whose limit is the class of a URL that
// the user named. That is the class of the first address at which its host is
// reached or, if another host is requested first, of its least private one.
func NewTransportFor(named *url.URL) *Transport {
	return newTransport(named.Hostname(), http.ProxyFromEnvironment)
}

func newTransport(named string, proxy func(*http.Request) (*url.URL, error)) *Transport {
	t := &Transport{namedHost: named, proxy: proxy, direct: newPool(), proxied: newPool()}
	t.http1 = &http1.Transport{Dial: t.dial, TLSHandshakeTimeout: dialTimeout, MaxIdle: maxIdleConnections, IdleTimeout: idleTimeout}
	t.grpc = newPool()
	t.grpc.Protocols = new(http.Protocols)
	t.grpc.Protocols.SetHTTP2(true)
	t.grpc.Protocols.SetUnencryptedHTTP2(true)
	// Without pings, every retry would be multiplexed onto a silent connection.
	// A gRPC server closes a connection that pings this often.
	t.direct.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingInterval, PingTimeout: dialTimeout}
	t.proxied.HTTP2 = t.direct.HTTP2
	t.direct.DialContext, t.grpc.DialContext = t.dial, t.dial
	t.proxied.Proxy, t.proxied.DialContext = proxy, (&net.Dialer{Timeout: dialTimeout}).DialContext
	return t
}

func newPool() *http.Transport {
	return &http.Transport{
		ForceAttemptHTTP2:   true,
		MaxIdleConns:        maxIdleConnections,
		MaxIdleConnsPerHost: maxIdleConnections,
		IdleConnTimeout:     idleTimeout,
		TLSHandshakeTimeout: dialTimeout,
	}
}

// RoundTrip makes a request. The error may wrap a [*RefusedError]. A request
// whose ProtoMajor is 2, as gRPC needs, uses HTTP/2 even without TLS.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if proxy, err := t.proxy(req); proxy == nil && err == nil {
		return t.sendDirectly(req)
	}
	if host := req.URL.Hostname(); !strings.EqualFold(host, t.namedHost) {
		if err := t.CheckHost(req.Context(), host); err != nil {
			if req.Body != nil {
				_ = req.Body.Close() // a RoundTripper must, also on failure
			}
			return nil, err
		}
	}
	return t.proxied.RoundTrip(req)
}

func (t *Transport) sendDirectly(req *http.Request) (*http.Response, error) {
	switch http1Host := t.http1Host.Load(); {
	case req.ProtoMajor == 2:
		return t.grpc.RoundTrip(req)
	case http1.Supports(req) && (req.URL.Scheme == "http" || http1Host != nil && *http1Host == req.URL.Host):
		return t.http1.RoundTrip(req)
	}
	resp, err := t.direct.RoundTrip(req)
	if err == nil && resp.ProtoMajor == 1 && resp.TLS != nil && strings.EqualFold(req.URL.Hostname(), t.namedHost) {
		t.http1Host.Store(new(req.URL.Host))
	}
	return resp, err
}

// CheckHost is [CheckHost] with the transport's limit, for a URL that something
// else will open.
func (t *Transport) CheckHost(ctx context.Context, host string) error {
	return CheckHost(ctx, host, t.resolveLimit(ctx))
}

// SetTLS sets the TLS configuration. It must come before the first request.
func (t *Transport) SetTLS(config *tls.Config) {
	t.direct.TLSClientConfig, t.proxied.TLSClientConfig = config.Clone(), config.Clone()
	t.grpc.TLSClientConfig, t.http1.TLSConfig = config.Clone(), config.Clone()
}

// CloseIdleConnections closes the connections that no request is using.
func (t *Transport) CloseIdleConnections() {
	t.http1.CloseIdleConnections()
	t.direct.CloseIdleConnections()
	t.proxied.CloseIdleConnections()
	t.grpc.CloseIdleConnections()
}

func (t *Transport) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address) // each transport gives a port
	if t.limit.Load() != nil || !strings.EqualFold(host, t.namedHost) {
		return dialWithin(ctx, network, address, t.resolveLimit(ctx))
	}
	conn, err := dialWithin(ctx, network, address, Loopback)
	if err != nil {
		return nil, err
	}
	// Of two first connections, the later one is limited to the earlier one's class.
	class := classifyAddress(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
	if limit := t.setLimitOnce(class); class > limit {
		_ = conn.Close()
		return nil, &RefusedError{Host: host, Class: class, Limit: limit}
	}
	return conn, nil
}

func dialWithin(ctx context.Context, network, address string, limit Class) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		if class := classifyAddress(target.Addr()); class > limit {
			return &RefusedError{Host: address, Class: class, Limit: limit}
		}
		return nil
	}}
	conn, err := dialer.DialContext(ctx, network, address)
	return rawio.NewConn(conn), err
}

// resolveLimit returns the limit, which is Public while the named host does not
// resolve.
func (t *Transport) resolveLimit(ctx context.Context) Class {
	if limit := t.limit.Load(); limit != nil {
		return *limit
	}
	class, _, err := classifyHost(ctx, t.namedHost) // listing one more address must not raise a name's limit
	if err != nil {
		return Public
	}
	return t.setLimitOnce(class)
}

func (t *Transport) setLimitOnce(class Class) Class {
	t.limit.CompareAndSwap(nil, &class)
	return *t.limit.Load()
}
