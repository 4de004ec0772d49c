// Package gateway implements "bridge serve": it runs the entries of a config file
// in one [app.Service], each under its name and all merged at /mcp, monitors their
// health, and applies changes to the file without disturbing unchanged entries.
package gateway

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/status"
)

// Options holds what is not part of a [Config]. The zero value is valid.
type Options struct {
	// Output receives a host config to paste, and each entry's URL and state. Nil discards them.
	Output io.Writer
	// Reload triggers a reload at each value. A change to a file triggers one too.
	Reload <-chan os.Signal
}

// gateway serves the entries of a [Config].
type gateway struct {
	service        *app.Service
	drainTimeout   time.Duration
	merge          *bridge.Merge
	mergedFrontend *stdio2http.Front
	// routes is replaced whole, by one goroutine at a time.
	routes atomic.Pointer[routeTable]
}

// Start serves config until ctx ends or [app.Service.Stop] is called.
func Start(ctx context.Context, config *Config, options Options) (*app.Service, error) {
	if err := config.checkAnyEntryUsable(); err != nil {
		return nil, err
	}
	service, err := app.OpenService(ctx, config.Service, config.storeKey)
	if err != nil {
		return nil, err
	}
	if err := service.StartOAuthServer(options.Output); err != nil {
		return nil, errors.Join(err, service.Close())
	}
	config.logNotices(nil)
	g := newGateway(service, config)
	if err := g.applyConfig(config); err != nil {
		return nil, errors.Join(err, service.Close())
	}
	if options.Output != nil {
		service.PrintSummary(options.Output)
		service.PrintHostConfig(options.Output, "bridge")
		entries := g.listEntries()
		service.Go(func(ctx context.Context) { printEntries(ctx, options.Output, service.URL(), entries) })
	}
	service.Go(func(ctx context.Context) { newReloader(g, config).watchFiles(ctx, options.Reload) })
	service.Serve("/mcp", g.routeRequest, mcp2a2a.Protocol())
	return service, nil
}

func newGateway(service *app.Service, config *Config) *gateway {
	g := &gateway{service: service, drainTimeout: config.Service.Listen.Options.DrainTimeout}
	g.routes.Store(new(routeTable))
	g.merge = bridge.NewMerge(bridge.MergeOptions{Timeout: config.MergeWait, Version: app.Version(), AuthorizeTool: service.CheckToolScopes, IsUnresponsive: func(name string) bool {
		e := g.findEntry(name)
		return e != nil && e.monitor.isUnresponsive(config.MergeWait)
	}})
	deps := service.Dependencies
	deps.StoreName = "merged"
	g.mergedFrontend = config.Defaults.Endpoint.MCP.Open(deps, deps.Telemetry.MergedLayer(g.merge))
	service.ComponentErrors, service.DescribeServers = g.listBrokenEntries, g.describeServers
	service.OnDrain(g.drain)
	service.OnClose(g.close)
	return g
}

// applyConfig makes g serve config. Unchanged entries keep running; the calls of
// changed and removed ones get drainTimeout to finish.
func (g *gateway) applyConfig(config *Config) error {
	if config.selfReferences != nil {
		slog.Info("entries that point at this bridge are left out", "entries", config.selfReferences)
	}
	next := &routeTable{byName: map[string]*entry{}}
	for _, entryConfig := range config.entries {
		if e := g.findEntry(entryConfig.Name); e != nil && e.config.isEquivalent(entryConfig) {
			next.byName[entryConfig.Name] = e
		}
	}
	// An entry closes before its replacement starts, as they may share sessions. Until
	// all have drained, each still serves its results.
	obsolete := slices.DeleteFunc(slices.Clone(g.listEntries()), func(e *entry) bool { return next.byName[e.config.Name] != nil })
	forEachConcurrently(obsolete, g.drainEntry)
	forEachConcurrently(obsolete, (*entry).close)

	var errs []error
	var merged []bridge.MergeEntry
	for _, entryConfig := range config.entries {
		e := next.byName[entryConfig.Name]
		if e == nil {
			var err error
			e, err = startEntry(g.service.Dependencies, entryConfig)
			if err != nil {
				errs = append(errs, err)
				continue
			}
		}
		next.inOrder, next.byName[entryConfig.Name] = append(next.inOrder, e), e
		if entryConfig.settings.Merge {
			merged = append(merged, bridge.MergeEntry{Name: entryConfig.Name, Revision: entryConfig.deriveStoreName(), Server: e.endpoint.Stack})
		}
	}
	g.routes.Store(next)
	return errors.Join(append(errs, g.merge.Set(merged))...)
}

// drainEntry gives an entry's calls, including those at /mcp, drainTimeout to finish.
func (g *gateway) drainEntry(e *entry) {
	slog.Info("stopping a changed or removed entry", "entry", e.config.Name)
	ctx, cancel := context.WithTimeout(context.Background(), g.drainTimeout)
	defer cancel()
	var merged sync.WaitGroup
	merged.Go(func() { g.merge.Drain(ctx, e.config.Name) })
	e.endpoint.Drain(ctx)
	merged.Wait()
	e.endpoint.Stack.Drain(ctx) // for the tasks that calls at /mcp became
}

func (g *gateway) listBrokenEntries() map[string]error {
	broken := map[string]error{}
	for _, e := range g.listEntries() {
		if err := e.monitor.Err(); err != nil {
			broken[e.config.Name] = err
		}
	}
	return broken
}

func (g *gateway) describeServers() (servers []status.Server) {
	for _, e := range g.listEntries() {
		servers = append(servers, e.monitor.describeServer())
	}
	return servers
}

func (g *gateway) drain(ctx context.Context) {
	var merged sync.WaitGroup
	merged.Go(func() { g.mergedFrontend.Drain(ctx) })
	forEachConcurrently(g.listEntries(), func(e *entry) { e.endpoint.Drain(ctx) })
	merged.Wait()
	forEachConcurrently(g.listEntries(), func(e *entry) { e.endpoint.Stack.Drain(ctx) }) // for the tasks that calls at /mcp became
}

func (g *gateway) close() (err error) {
	entries := g.listEntries()
	for _, e := range entries {
		err = errors.Join(err, e.endpoint.Stack.Close()) // before any frontend; see [app.Stack.Close]
	}
	err = errors.Join(err, g.mergedFrontend.Close())
	forEachConcurrently(entries, (*entry).close)
	return err
}
