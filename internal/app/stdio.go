package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/http2stdio"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// StdioConfig describes a process that serves one backend to one host on stdio.
type StdioConfig struct {
	Backend    BackendConfig
	Stack      StackConfig
	MaxMessage int64
	// MaxInFlight is the memory for large messages.
	MaxInFlight int64
	Drain       time.Duration
	// TaskStore, if not nil, enables MCP tasks and telemetry. Its Dir is ignored: the
	// host cannot reconnect after a restart, and other copies may be running.
	TaskStore *StoreConfig
	AuditLog  string
}

// DefaultStdioConfig returns the defaults for serving backend.
func DefaultStdioConfig(backend BackendConfig) StdioConfig {
	return StdioConfig{
		Backend: backend, Stack: DefaultStackConfig(), Drain: http2stdio.DefaultDrain,
		MaxMessage: core.DefaultMaxMessage, MaxInFlight: httpserve.DefaultMaxInFlight,
	}
}

// ServeStdio serves config until in or ctx ends.
func ServeStdio(ctx context.Context, config StdioConfig, in io.Reader, out io.Writer) (err error) {
	if err := errors.Join(config.Backend.Validate(), config.Stack.Validate()); err != nil {
		return err
	}
	var lifecycle Lifecycle
	defer func() { err = errors.Join(err, lifecycle.Close()) }()
	deps := Dependencies{MaxMessage: int(config.MaxMessage), LocalClients: true, Stats: new(core.Stats)}
	deps.Budget = budget.New(cmp.Or(int(config.MaxInFlight), httpserve.DefaultMaxInFlight))
	if config.TaskStore != nil {
		deps.Retention = config.TaskStore.Retention
	}
	// The backend opens without the store, so that it seals nothing for a later process.
	backend, err := config.Backend.Open(deps)
	if err != nil {
		return err
	}
	lifecycle.OnClose(backend.Close)
	if config.TaskStore != nil {
		deps.Store, err = openTemporaryStore(config.TaskStore.buildDiskOptions())
		if err != nil {
			return fmt.Errorf("no temporary directory for tasks: %w; see TMPDIR", err)
		}
		lifecycle.OnClose(deps.Store.Close)
		deps.Telemetry, err = startTelemetry(ctx, config.AuditLog, deps)
		if err != nil {
			return err
		}
		lifecycle.OnClose(deps.Telemetry.Close)
	}
	stack, err := config.Stack.Build(deps, backend, config.Backend.Kind())
	if err != nil {
		return err
	}
	lifecycle.OnClose(stack.Close)
	return http2stdio.ServeStdio(ctx, stack, in, out, http2stdio.StdioOptions{MaxMessage: deps.MaxMessage, Budget: deps.Budget, Drain: config.Drain})
}
