package stdio2http

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// modernConn is the one connection for all of an identity's 2026-07-28
// requests, and its [core.Client].
type modernConn struct {
	core.NopClient
	frontend *Front
	backend  core.Conn
	catalog  *core.Catalog

	refCount      atomic.Int64 // rises from 0 only under frontend.mu
	used          atomic.Bool  // since the last sweep
	lastUsed      time.Time    // only expireModernConns uses it
	backendClosed atomic.Bool
}

// acquireModernConn returns an identity's connection, for the caller to release.
func (f *Front) acquireModernConn(principal *httpserve.Principal) (*modernConn, error) {
	f.mu.RLock()
	c := f.modernConns[principal.Identity]
	usable := c.acquire()
	f.mu.RUnlock()
	if usable {
		return c, nil
	}

	created := &modernConn{frontend: f}
	conn, err := f.server.Connect(context.Background(), core.Caller{Identity: principal.Identity, Env: principal.Env, Era: core.Modern}, created)
	if err != nil {
		return nil, err
	}
	created.backend, created.catalog = conn, core.NewCatalog(conn, core.Modern, core.CatalogOptions{})
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		conn.Close()
		return nil, errDraining
	}
	c = f.modernConns[principal.Identity]
	if c.acquire() {
		conn.Close() // another request connected first
		return c, nil
	}
	f.modernConns[principal.Identity] = created
	created.refCount.Add(1)
	return created, nil
}

func (conn *modernConn) acquire() bool {
	if conn == nil || conn.backendClosed.Load() {
		return false
	}
	conn.refCount.Add(1)
	return true
}

func (conn *modernConn) release() {
	conn.used.Store(true)
	conn.refCount.Add(-1)
}

func (f *Front) expireModernConns(cutoff time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for identity, c := range f.modernConns {
		if c.refCount.Load() > 0 || c.used.Swap(false) {
			c.lastUsed = time.Now()
		} else if c.lastUsed.Before(cutoff) {
			delete(f.modernConns, identity)
			c.backend.Close()
		}
	}
}

// Deliver implements [core.Client]. A message that names no call has no stream.
func (conn *modernConn) Deliver(m *core.Message) {
	switch {
	case m.Is(core.MethodToolsChanged):
		conn.catalog.Invalidate()
	case m.Kind == jsonrpc.Request:
		core.Decline(conn.backend, m, "it matches no in-flight call")
	default:
		conn.frontend.options.Stats.Drops.Add(1)
	}
}

// Closed implements [core.Client].
func (conn *modernConn) Closed(error) { conn.backendClosed.Store(true) }
