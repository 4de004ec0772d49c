package grpcserve

import (
	"context"
	"crypto/tls"
	"net"
	"sync"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// pipeListener accepts one in-memory connection for each RPC.
type pipeListener struct {
	conns     chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }

// dialFor returns a connection whose other end has the peer of the RPC with context ctx.
func (l *pipeListener) dialFor(ctx context.Context) (net.Conn, error) {
	client, server := net.Pipe()
	caller, _ := peer.FromContext(ctx)
	select {
	case l.conns <- &rpcConn{server, caller, ctx}:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// rpcConn is the HTTP server's end of a pipe. It describes the gRPC client's connection.
type rpcConn struct {
	net.Conn
	peer *peer.Peer
	ctx  context.Context
}

func (c *rpcConn) RemoteAddr() net.Addr { return c.peer.Addr }
func (c *rpcConn) LocalAddr() net.Addr  { return c.peer.LocalAddr.(connAddr).Addr }

// IsDisconnected is what [httpserve.IsDisconnected] calls.
func (c *rpcConn) IsDisconnected() bool { return c.ctx.Err() != nil }

// ConnectionState gives the authenticator the client's certificate, if there is one.
func (c *rpcConn) ConnectionState() tls.ConnectionState {
	info, _ := c.peer.AuthInfo.(credentials.TLSInfo)
	return info.State
}
