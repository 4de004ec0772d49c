// Package app assembles a running bridge from typed configuration: a backend, the
// layers on it, its frontends, the event store and the listener. It owns the order
// in which those start, drain and close.
//
// Each config type has a Default function; its zero value is not valid. Validate
// does no I/O. Check also reads the files that the config names, and starts nothing.
// Errors name the command-line flag of the field.
package app

import (
	"context"
	"errors"
	"io"

	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
)

// Config describes a process that serves one backend over HTTP.
type Config struct {
	Service  ServiceConfig
	Endpoint EndpointConfig
	Backend  BackendConfig
	// GRPCAddr, if not empty, is where a published endpoint also serves gRPC.
	GRPCAddr string
	// StartupProbe opens a session with the backend at the start, to learn its name,
	// revision and tool count for Output and the status.
	StartupProbe bool
	// Output receives the endpoint URLs and a host config to paste. Nil discards them.
	Output io.Writer
}

// DefaultConfig returns the default settings for serving backend.
func DefaultConfig(backend BackendConfig) Config {
	return Config{Service: DefaultServiceConfig(), Endpoint: DefaultEndpointConfig(), Backend: backend}
}

// Validate returns a [*UsageError] for each invalid field.
func (c *Config) Validate() error {
	return errors.Join(c.Backend.Validate(), c.Service.Validate(), c.Endpoint.Validate())
}

// Start serves config until ctx ends or [Service.Stop] is called. The listener is
// bound when it returns.
func Start(ctx context.Context, config Config) (*Service, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	service, err := OpenService(ctx, config.Service, config.Backend.StoreKey())
	if err != nil {
		return nil, err
	}
	if err := service.StartOAuthServer(config.Output); err != nil {
		return nil, errors.Join(err, service.Close())
	}
	var endpoint *Endpoint
	err = service.listenGRPC(&config)
	if err == nil {
		endpoint, err = service.openEndpoint(config)
	}
	if err != nil {
		return nil, errors.Join(err, service.Close())
	}
	if config.Output != nil {
		printEndpoints(config.Output, service, config)
	}
	if config.Endpoint.Publish {
		service.Serve("/a2a", endpoint.Route, mcp2a2a.Protocol())
	} else {
		service.Serve("/mcp", endpoint.Route)
	}
	return service, nil
}

// openEndpoint opens the only backend of s, and the endpoint on it.
func (s *Service) openEndpoint(config Config) (*Endpoint, error) {
	if config.Endpoint.Stack.Shared {
		config.Backend = WithoutSpares(config.Backend)
	}
	backend, err := config.Backend.Open(s.Dependencies)
	if err != nil {
		return nil, err
	}
	s.OnClose(backend.Close)
	s.monitor = s.startMonitor(config, backend)
	endpoint, err := config.Endpoint.Open(s.Dependencies, backend, config.Backend.Kind())
	if err != nil {
		return nil, err
	}
	s.OnDrain(endpoint.Drain)
	s.OnClose(endpoint.Close)
	return endpoint, nil
}
