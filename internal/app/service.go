package app

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/cluster"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/telemetry"
)

// ServiceConfig holds the settings of every listening process.
type ServiceConfig struct {
	Listen   ListenConfig
	Store    StoreConfig
	Replicas ReplicaConfig
	// AuditLog is the path of the audit log, or empty for none.
	AuditLog string
	// MaxChildMemory limits the resident bytes of all children. 0 selects a quarter of the machine's.
	MaxChildMemory int64
}

// DefaultServiceConfig returns the defaults: loopback, no auth and a disk store.
func DefaultServiceConfig() ServiceConfig {
	return ServiceConfig{Listen: DefaultListenConfig(), Store: DefaultStoreConfig(), Replicas: DefaultReplicaConfig()}
}

// Validate returns a [*UsageError] for each invalid field.
func (c *ServiceConfig) Validate() error {
	return errors.Join(c.Listen.Validate(), c.Store.Validate(), c.Replicas.Validate())
}

// Check also reads the token file and the certificates.
func (c *ServiceConfig) Check() error {
	_, err := c.Listen.buildOptions()
	return errors.Join(c.Validate(), err)
}

// Service is a listening process: its socket, event store and telemetry, and the
// steps of its shutdown.
type Service struct {
	Dependencies
	Lifecycle
	// ComponentErrors, if set before Serve, names the failing components for /healthz.
	ComponentErrors func() map[string]error
	// DescribeServers must be set before Serve. It gives the servers of /status.
	DescribeServers func() []status.Server

	config      ServiceConfig
	started     time.Time
	monitor     *backendMonitor // nil in a gateway
	httpOptions httpserve.Options
	server      *httpserve.Server
	replica     *cluster.Node // nil unless the store is shared

	background sync.WaitGroup
	parent     context.Context
	ctx        context.Context
	cancel     context.CancelCauseFunc
	done       chan struct{} // closed after err is set
	err        error
}

// errStopped is the cause of a shutdown that Stop or Close requested.
var errStopped = errors.New("the service was stopped")

// OpenService opens the store and binds the listener. StoreKey identifies what is
// served; it selects the default store directory and the Redis key prefix. Follow
// it with [Service.Serve] or [Service.Close].
func OpenService(ctx context.Context, config ServiceConfig, storeKey []string) (*Service, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	s := &Service{config: config, started: time.Now(), parent: ctx, done: make(chan struct{})}
	s.Dependencies = Dependencies{
		Retention: config.Store.Retention, MaxMessage: int(config.Listen.MaxMessage),
		Anonymous: config.Listen.Options.NoAuth, Stats: new(core.Stats),
		ChildMemory: stdio2http.NewMemoryLimit(config.MaxChildMemory),
	}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	if err := s.openResources(storeKey); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Service) openResources(storeKey []string) (err error) {
	s.httpOptions, err = s.config.Listen.buildOptions()
	if err != nil {
		return err
	}
	s.LocalClients = hasOnlyLocalClients(s.httpOptions)
	s.Budget = s.httpOptions.Budget
	if err := s.openStore(storeKey); err != nil {
		return err
	}
	s.Telemetry, err = startTelemetry(s.ctx, s.config.AuditLog, s.Dependencies)
	if err != nil {
		return err
	}
	s.OnClose(s.Telemetry.Close)
	s.Telemetry.Attach(&s.httpOptions)
	s.httpOptions.Ready, s.httpOptions.ComponentErrors, s.httpOptions.Drain = s.Store.Err, s.listComponentErrors, s.drainAll
	s.server, err = httpserve.Listen(s.httpOptions)
	return err
}

func startTelemetry(ctx context.Context, auditLog string, deps Dependencies) (*telemetry.Telemetry, error) {
	return telemetry.New(ctx, telemetry.Options{Stats: deps.Stats, StoreSize: deps.Store.Size, AuditLog: auditLog, Version: Version()})
}

func (s *Service) openStore(storeKey []string) (err error) {
	if s.config.Replicas.URL != "" {
		return s.joinReplicas(storeKey)
	}
	s.Store, err = s.config.Store.openDisk(s.httpOptions.Addr, storeKey)
	if err == nil {
		s.OnClose(s.Store.Close)
	}
	return err
}

func (s *Service) listComponentErrors() map[string]error {
	if s.ComponentErrors == nil {
		return nil
	}
	return s.ComponentErrors()
}

func (s *Service) drainAll(ctx context.Context) {
	slog.Info("shutting down; calls in flight may finish", "drain", s.httpOptions.DrainTimeout)
	s.Drain(ctx)
	if s.replica != nil {
		s.replica.Drain(ctx)
	}
}

// Router serves a request for path, or returns [httpserve.ErrNoRoute].
type Router func(ctx *fasthttp.RequestCtx, path []byte) error

func (s *Service) isUnixSocket() bool { return s.Addr().Network() == "unix" }

// Serve starts serving in the background. The 404 response for a path that route
// does not have points to mainPath. Protocols are those served beside MCP.
func (s *Service) Serve(mainPath string, route Router, protocols ...httpserve.Protocol) {
	prefix := "http://"
	if s.isUnixSocket() {
		prefix = "unix:"
	} else if s.httpOptions.TLSCert != "" {
		prefix = "https://"
	}
	slog.Info("listening", "address", prefix+s.Addr().String(), "url", s.URL()+mainPath)
	handler := func(ctx *fasthttp.RequestCtx) error {
		if string(ctx.Path()) == status.Path {
			return status.Serve(ctx, s.buildStatusReport)
		}
		// Without Redis a replica cannot know which sessions it still owns.
		if s.replica != nil {
			if err := s.Store.Err(); errors.Is(err, eventstore.ErrUnavailable) {
				return err
			}
		}
		err := route(ctx, ctx.Path())
		if errors.Is(err, httpserve.ErrNoRoute) {
			return httpserve.Errorf(fasthttp.StatusNotFound, nil, "nothing is at this path; try %s", s.URL()+mainPath)
		}
		return err
	}
	go func() {
		defer close(s.done)
		err := s.server.Serve(s.ctx, handler, append(protocols, stdio2http.Protocol(), status.Protocol())...)
		if cause := context.Cause(s.ctx); err == nil && s.parent.Err() == nil && !errors.Is(cause, errStopped) {
			err = cause
		}
		s.cancel(errStopped)
		s.background.Wait()
		s.err = errors.Join(err, s.Lifecycle.Close())
	}()
}

// URL returns the root URL that clients use, with no final slash.
func (s *Service) URL() string { return s.server.URL() }

// Addr returns the bound address.
func (s *Service) Addr() net.Addr { return s.server.Addr() }

// Go runs work in the background. Its context ends when the shutdown begins, and the
// close steps run after it has returned.
func (s *Service) Go(work func(context.Context)) { s.background.Go(func() { work(s.ctx) }) }

// Wait returns when a serving Service has drained and closed everything.
func (s *Service) Wait() error {
	<-s.done
	return s.err
}

// Stop begins the shutdown of a serving Service, and waits for it.
func (s *Service) Stop() error {
	s.cancel(errStopped)
	return s.Wait()
}

// Close releases a Service on which Serve was not called.
func (s *Service) Close() (err error) {
	s.cancel(errStopped)
	s.background.Wait()
	if s.server != nil {
		err = s.server.Close()
	}
	return errors.Join(err, s.Lifecycle.Close())
}

// CheckToolScopes returns an error unless a caller with these scopes may call a
// tool of the merged endpoint.
func (s *Service) CheckToolScopes(scopes []string, fullName []byte) error {
	if s.httpOptions.Auth == nil {
		return nil
	}
	return s.httpOptions.Auth.CheckToolScopes(scopes, fullName)
}
