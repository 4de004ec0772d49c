package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/telemetry"
)

// StackConfig configures the layers between one backend and its frontends.
type StackConfig struct {
	Policy       PolicyConfig
	Roots        RootsConfig
	Shared       bool
	TaskAfter    time.Duration
	InputTimeout time.Duration
}

// DefaultStackConfig returns the defaults.
func DefaultStackConfig() StackConfig {
	return StackConfig{TaskAfter: bridge.DefaultTaskAfter, InputTimeout: bridge.DefaultInputTimeout}
}

// Validate returns a [*UsageError] for an invalid field.
func (c *StackConfig) Validate() error {
	if c.TaskAfter < 0 || c.InputTimeout < 0 {
		return UsageErrorf("--task-after and --input-timeout cannot be negative")
	}
	return errors.Join(c.Policy.Validate(), c.Roots.Validate())
}

// Stack is a backend under all its layers.
type Stack struct {
	core.Server
	tasks *bridge.TaskServer // nil without a store
}

// Build puts the layers on backend, innermost first.
func (c *StackConfig) Build(deps Dependencies, backend core.Server, kind BackendKind) (*Stack, error) {
	adapt := bridge.AdaptOptions{PreferLegacy: kind == KindRemote, Shared: c.Shared, InputTimeout: c.InputTimeout, Budget: deps.Budget, Stats: deps.Stats}
	pool, hasProcesses := backend.(bridge.ProcessPool)
	if deps.Store != nil {
		if shared := deps.Store.Shared(); shared != nil {
			adapt.Node = shared.Node()
		}
		if kind == KindRemote {
			backend = bridge.Bind(backend, fmt.Appendf(nil, "bind %q %s", deps.StoreName, deps.Store.Secret()))
		}
	}
	if kind == KindChild {
		backend = bridge.AwaitRoots(backend)
	}
	if kind != KindAgent { // an agent takes no roots
		var err error
		backend, err = c.Roots.wrapServer(backend, deps.LocalClients)
		if err != nil {
			return nil, err
		}
	}
	server := bridge.Adapt(backend, adapt)
	if hasProcesses && kind == KindChild && !c.Shared {
		server = bridge.Listing(server, pool, bridge.ListingOptions{Logger: deps.Logger})
	}
	server = bridge.Revive(server, bridge.ReviveOptions{Stateless: kind == KindAgent, Resend: kind == KindRemote})
	stack, name := new(Stack), cmp.Or(deps.EntryName, telemetry.DefaultServerName)
	if deps.Store != nil {
		options := bridge.TasksOptions{After: max(c.TaskAfter, 1), Name: deps.StoreName, Retention: deps.Retention, Legacy: kind == KindAgent, Budget: deps.Budget}
		if deps.Telemetry != nil {
			options.OnTaskEnd = func(end bridge.TaskEnd) { deps.Telemetry.RecordTaskEnd(name, end) }
		}
		stack.tasks = bridge.Tasks(server, deps.Store, options)
		server = stack.tasks
	}
	server, err := c.Policy.wrapServer(server, deps.EntryName)
	if err != nil {
		return nil, errors.Join(err, stack.Close())
	}
	if deps.Telemetry != nil {
		server = deps.Telemetry.Layer(server, name)
	}
	stack.Server = server
	return stack, nil
}

// Drain returns when no task is working, or ctx has ended.
func (s *Stack) Drain(ctx context.Context) {
	if s.tasks != nil {
		s.tasks.Drain(ctx)
	}
}

// Close leaves the running tasks in the store for the next start. Call it before
// closing the frontends and the backend, which would fail those tasks.
func (s *Stack) Close() error {
	if s.tasks != nil {
		s.tasks.Close()
	}
	return nil
}
