package app

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/telemetry"
)

// backendMonitor watches the only backend of a [Service]. It stops the service if a
// stdio server fails at launch, and reports the backend's state.
type backendMonitor struct {
	service *Service
	backend Backend
	// probeDone is closed once probeResult is set. It is nil without a start-up probe.
	probeDone   chan struct{}
	probeResult atomic.Pointer[ProbeResult]
}

// startMonitor must be called after the backend's close step is registered.
func (s *Service) startMonitor(config Config, backend Backend) *backendMonitor {
	m := &backendMonitor{service: s, backend: backend}
	s.DescribeServers = func() []status.Server { return []status.Server{m.describeServer()} }
	if agents, ok := backend.(AgentBackend); ok {
		s.ComponentErrors = func() map[string]error {
			if err := agents.Err(); err != nil {
				return map[string]error{"agents": err}
			}
			return nil
		}
	}
	children, isChild := backend.(*stdio2http.Children)
	if isChild && len(config.Service.Listen.Auth.Options.UserEnv) > 0 {
		return m // its first process may fail only because it has no caller's credentials
	}
	if isChild {
		s.Go(func(ctx context.Context) {
			select {
			case err := <-children.LaunchFailed():
				s.cancel(fmt.Errorf("%w; its output is above", err))
			case <-ctx.Done():
			}
		})
	}
	if config.StartupProbe {
		m.probeDone = make(chan struct{})
		s.Go(func(ctx context.Context) { m.runProbe(ctx, config) })
	}
	return m
}

func (m *backendMonitor) runProbe(ctx context.Context, config Config) {
	defer close(m.probeDone)
	ctx, cancel := core.WithRequestTimeout(ctx)
	defer cancel()
	result := Probe(ctx, m.backend, config.Backend.Kind(), config.Endpoint.Stack, func(error) {})
	m.probeResult.Store(&result)
	// The probe has taken the first process, so LaunchFailed cannot report this.
	if exit := result.Exit; exit != nil && exit.Status != "exit status 0" {
		m.service.cancel(fmt.Errorf("%s failed at launch: %w; its output is above", config.Backend.StoreKey()[0], exit))
	}
}

// describeServer prefers what clients' calls show to the start-up probe, which is older.
func (m *backendMonitor) describeServer() status.Server {
	server := DescribeServer(telemetry.DefaultServerName, m.backend, m.probeResult.Load())
	agents, isAgent := m.backend.(AgentBackend)
	switch state := m.service.Telemetry.InferState(telemetry.DefaultServerName); {
	case isAgent:
		server.State, server.Error = status.Up, ""
		if err := agents.Err(); err != nil {
			server.State, server.Error = status.Down, err.Error()
		}
	case state == status.Down:
		server.State, server.Error = state, cmp.Or(server.Error, "the latest call got no response from the server")
	case state == status.Up, m.probeDone == nil:
		server.State, server.Error = state, ""
	}
	return server
}
