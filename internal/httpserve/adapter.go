package httpserve

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
)

// ListenForAdapter binds addr for an adapter, which translates another protocol into
// requests to s. It applies the server's rule on unauthenticated exposure, and returns
// its TLS configuration, or nil. flag names the source of addr in errors.
//
// s serves the connections of requests as it does those of its own clients, and closes
// that listener. Call ListenForAdapter before [Server.Serve].
func (s *Server) ListenForAdapter(addr, flag string, requests net.Listener) (net.Listener, *tls.Config, error) {
	config, err := newTLSConfig(s.opts)
	if err != nil {
		return nil, nil, err
	}
	listener, err := openListener(Options{Addr: addr})
	if err != nil {
		return nil, nil, fmt.Errorf("%w; %s takes a free HOST:PORT or unix:PATH", cmp.Or(errors.Unwrap(err), err), flag)
	}
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && s.opts.Auth == nil && !s.opts.NoAuth {
		listener.Close()
		return nil, nil, newExposureError(flag + " " + addr)
	}
	s.adapters = append(s.adapters, requests)
	return listener, config, nil
}
