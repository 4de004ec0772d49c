// Package httpserve is the HTTP server under every frontend. Before a handler
// runs, it has checked Origin and Host, authenticated the caller, applied the
// limits and read the body, without allocating unless that is over 8 KiB.
package httpserve

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

// stopTimeout is how long responses have to reach clients after the drain.
const stopTimeout = 3 * time.Second

// Server is a bound listener and the rules for what it accepts.
type Server struct {
	opts     Options
	listener net.Listener
	adapters []net.Listener // see [Server.ListenForAdapter]
	origins  *originPolicy
	quotas   quotaTable

	handler   Handler
	protocols []Protocol
	draining  atomic.Bool
	closing   chan struct{}
}

// Listen checks the options and binds the address. Follow it with
// [Server.Serve] or [Server.Close].
func Listen(opts Options) (*Server, error) {
	opts = opts.withDefaults()
	listener, err := openListener(opts)
	if err != nil {
		return nil, err
	}
	origins, err := newOriginPolicy(opts, listener.Addr())
	if err != nil {
		listener.Close()
		return nil, err
	}
	return &Server{
		opts:     opts,
		listener: listener,
		origins:  origins,
		quotas:   quotaTable{maxRate: opts.MaxRate, maxConcurrent: opts.MaxConcurrent, byIdentity: map[string]*quota{}},
		closing:  make(chan struct{}),
	}, nil
}

// URL returns where clients reach the server's root, with no final slash: the
// public URL if there is one.
func (s *Server) URL() string { return s.origins.url }

// Addr returns the bound address.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close releases the address of a server that will not serve.
func (s *Server) Close() error { return s.listener.Close() }

// Serve serves until ctx ends, and then shuts down: /readyz fails,
// [Options.Drain] runs, [Closing] ends the streams, and the listener closes.
// The protocols are those of the frontends that handler routes to.
func (s *Server) Serve(ctx context.Context, handler Handler, protocols ...Protocol) error {
	s.handler, s.protocols = handler, protocols
	acceptors := []*acceptor{s.newAcceptor(s.listener, s.serveClient, s.checkExpectation)}
	for _, listener := range s.adapters {
		acceptors = append(acceptors, s.newAcceptor(listener, s.serveClient, s.checkExpectation))
	}
	if s.opts.Peers != nil {
		acceptors = append(acceptors, s.newAcceptor(s.opts.Peers, s.servePeer, nil))
	}
	failed := make(chan error, len(acceptors))
	for _, a := range acceptors {
		go func() { failed <- a.acceptConns() }()
	}
	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	s.drainCalls(context.WithoutCancel(ctx))
	deadline := time.Now().Add(stopTimeout)
	for _, a := range acceptors {
		a.stop(deadline)
	}
	return err
}

func (s *Server) drainCalls(ctx context.Context) {
	defer close(s.closing)
	s.draining.Store(true)
	if s.opts.Drain != nil {
		ctx, cancel := context.WithTimeout(ctx, s.opts.DrainTimeout)
		defer cancel()
		s.opts.Drain(ctx)
	}
}

func (s *Server) isClosing() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}
