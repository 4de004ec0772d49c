// Package grpcserve serves A2A's gRPC binding. Each RPC becomes a JSON-RPC request to
// the HTTP server, over a connection in memory. So authentication, limits, forwarding
// to replicas and the mapping to tools are those of the other bindings.
package grpcserve

import (
	"crypto/tls"
	"net"
	"net/url"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // clients may compress
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/keepalive"

	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

const (
	// stopTimeout is how long responses have to reach clients at Close.
	stopTimeout = 3 * time.Second
	// maxHeaderSize and maxStreams bound what one connection holds before it is authenticated.
	maxHeaderSize, maxStreams = 16 << 10, 1000
	connectionIdleTimeout     = 11 * time.Minute
)

// Options configures a [Server].
type Options struct {
	// Addr is HOST:PORT or unix:PATH.
	Addr string
	// Path is that of the agent's JSON-RPC binding.
	Path string
	// MaxMessage limits a request, and must be above 0.
	MaxMessage int
	// Budget is charged for the copies of large messages. It may be nil.
	Budget *budget.Budget
}

// Server is a gRPC server in front of an [httpserve.Server].
type Server struct {
	options  Options
	grpc     *grpc.Server
	listener net.Listener
	requests *pipeListener
	httpURL  string
}

// Listen binds the address and serves it. RPCs wait until http serves, which must not have begun.
func Listen(http *httpserve.Server, options Options) (*Server, error) {
	s := &Server{options: options, requests: newPipeListener(), httpURL: http.URL()}
	var tlsConfig *tls.Config
	var err error
	s.listener, tlsConfig, err = http.ListenForAdapter(options.Addr, "--grpc-listen", s.requests)
	if err != nil {
		return nil, err
	}
	serverOptions := []grpc.ServerOption{
		grpc.UnknownServiceHandler(s.serveRPC), grpc.ForceServerCodecV2(passthroughCodec{encoding.GetCodecV2(proto.Name)}),
		grpc.MaxRecvMsgSize(options.MaxMessage), grpc.MaxHeaderListSize(maxHeaderSize), grpc.MaxConcurrentStreams(maxStreams),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: connectionIdleTimeout, Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	if tlsConfig != nil {
		serverOptions = append(serverOptions, grpc.Creds(credentials.NewTLS(tlsConfig)))
	}
	s.grpc = grpc.NewServer(serverOptions...)
	go func() { _ = s.grpc.Serve(connListener{s.listener}) }() // it retries temporary errors, and returns at Close
	return s, nil
}

// Address returns where clients reach the server: the host of the HTTP server's URL
// if the listener is on every interface, or else its own, with the bound port.
func (s *Server) Address() string {
	tcp, ok := s.listener.Addr().(*net.TCPAddr)
	if !ok {
		return s.options.Addr
	}
	host, _, _ := net.SplitHostPort(s.options.Addr)
	if u, err := url.Parse(s.httpURL); err == nil && tcp.IP.IsUnspecified() {
		host = u.Hostname()
	}
	return net.JoinHostPort(host, strconv.Itoa(tcp.Port))
}

// Close stops the server. Call it after the HTTP server has stopped, which ends the RPCs.
func (s *Server) Close() error {
	s.requests.Close()
	defer time.AfterFunc(stopTimeout, s.grpc.Stop).Stop()
	s.grpc.GracefulStop()
	return nil
}
