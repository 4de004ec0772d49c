package gateway

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/internal/app"
)

// minConnLifetime is the age below which the end of a connection counts as a failure.
const minConnLifetime = 5 * time.Second

// lazyBackend opens an entry's backend at its first use, and retries at each use
// while that fails, so an entry recovers once its command has been installed.
type lazyBackend struct {
	config *entryConfig
	deps   app.Dependencies
	// failures is signalled when Connect fails, or a connection ends within minConnLifetime.
	failures chan struct{}

	mu      sync.Mutex
	backend app.Backend
	closed  bool
}

func newLazyBackend(deps app.Dependencies, config *entryConfig) *lazyBackend {
	return &lazyBackend{config: config, deps: deps, failures: make(chan struct{}, 1)}
}

func (b *lazyBackend) ensureOpen() (_ app.Backend, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, core.ErrClosed
	}
	if b.backend == nil {
		b.backend, err = b.config.openBackend(b.deps)
	}
	return b.backend, err
}

// loadOpen returns the backend, or nil if it has not been opened.
func (b *lazyBackend) loadOpen() app.Backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.backend
}

func (b *lazyBackend) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	caller.Env = b.selectEnv(caller.Env)
	backend, err := b.ensureOpen()
	var conn core.Conn
	if err == nil {
		conn, err = backend.Connect(ctx, caller, monitoredClient{client, b, time.Now()})
	}
	if err != nil && !errors.Is(err, core.ErrBusy) {
		trySignal(b.failures)
	}
	return conn, err
}

// selectEnv returns this entry's part of a caller's credentials for all entries.
func (b *lazyBackend) selectEnv(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(b.config.settings.UserEnv, name)
	})
}

// openPool reports false if the backend has no processes, or cannot be opened.
func (b *lazyBackend) openPool() (bridge.ProcessPool, bool) {
	backend, _ := b.ensureOpen() // Connect reports the error
	pool, ok := backend.(bridge.ProcessPool)
	return pool, ok
}

// AllowsSpares implements [bridge.ProcessPool].
func (b *lazyBackend) AllowsSpares(env []string) bool {
	pool, ok := b.openPool()
	return ok && pool.AllowsSpares(b.selectEnv(env))
}

// HasSpare implements [bridge.ProcessPool].
func (b *lazyBackend) HasSpare(env []string) bool {
	pool, ok := b.openPool()
	return ok && pool.HasSpare(b.selectEnv(env))
}

// HasCrashed implements [bridge.ProcessPool].
func (b *lazyBackend) HasCrashed(caller core.Caller) bool {
	pool, ok := b.openPool()
	return ok && pool.HasCrashed(caller)
}

func (b *lazyBackend) Close() error {
	b.mu.Lock()
	backend := b.backend
	b.closed = true
	b.mu.Unlock()
	if backend == nil {
		return nil
	}
	return backend.Close()
}

// monitoredClient signals a failure if its connection ends within minConnLifetime.
type monitoredClient struct {
	core.Client
	backend     *lazyBackend
	connectedAt time.Time
}

func (c monitoredClient) Closed(cause error) {
	if time.Since(c.connectedAt) < minConnLifetime && !errors.Is(cause, stdio2http.ErrEvicted) {
		trySignal(c.backend.failures)
	}
	c.Client.Closed(cause)
}

// trySignal sends on a channel of capacity 1, unless a signal is already pending.
func trySignal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
