package gateway

import (
	"fmt"
	"log/slog"
	"sync"

	"github.com/agentbridge/agentbridge/internal/app"
)

// entry is one running server or agent, with its endpoint and its health monitor.
type entry struct {
	config     *entryConfig
	pathPrefix []byte
	endpoint   *app.Endpoint
	monitor    *monitor
	lifecycle  app.Lifecycle
}

func startEntry(deps app.Dependencies, config *entryConfig) (_ *entry, err error) {
	deps = config.scopeDependencies(deps)
	e := &entry{config: config, pathPrefix: []byte("/" + config.Name)}
	backend := newLazyBackend(deps, config)
	e.lifecycle.OnClose(backend.Close)
	e.monitor = startMonitor(backend)
	e.lifecycle.OnClose(e.monitor.Close)
	endpoint := config.buildEndpointConfig()
	e.endpoint, err = endpoint.Open(deps, backend, config.buildBackendConfig().Kind())
	if err != nil {
		e.close()
		return nil, fmt.Errorf("%s: %w", config.Position, err)
	}
	e.lifecycle.OnClose(e.endpoint.Close)
	return e, nil
}

func (e *entry) close() {
	if err := e.lifecycle.Close(); err != nil {
		slog.Warn("an entry did not stop cleanly", "entry", e.config.Name, "error", err)
	}
}

// forEachConcurrently returns when fn has returned for every entry.
func forEachConcurrently(entries []*entry, fn func(*entry)) {
	var group sync.WaitGroup
	for _, e := range entries {
		group.Go(func() { fn(e) })
	}
	group.Wait()
}
