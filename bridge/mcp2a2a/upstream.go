package mcp2a2a

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/toolselect"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// toolListMaxAge is when the tool list is fetched again. To be notified of changes
// would take a call that never ends, which would keep every subprocess from idling.
const toolListMaxAge = 5 * time.Second

// upstreamConn is a connection to the server, and the [toolselect.Tools] that it has.
type upstreamConn struct {
	core.NopClient
	conn     core.Conn
	env      []string
	catalog  *core.Catalog
	isClosed atomic.Bool
	refCount atomic.Int64 // the identity's reference, and those of requests and tasks

	discovery       atomic.Pointer[[]byte]
	lastCardRefresh atomic.Pointer[time.Time]
}

// acquireUpstream returns the connection for a caller, which must release it. One
// that is closed, or has old credentials, is replaced, and lasts as long as its tasks.
func (s *identityState) acquireUpstream(caller *httpserve.Principal) (*upstreamConn, error) {
	s.upstreamMu.Lock()
	defer s.upstreamMu.Unlock()
	if old := s.upstream; old == nil || old.isClosed.Load() || !slices.Equal(old.env, caller.Env) {
		f := s.frontend
		if f.ctx.Err() != nil {
			return nil, context.Cause(f.ctx)
		}
		u := &upstreamConn{env: caller.Env}
		conn, err := f.server.Connect(f.ctx, core.Caller{Identity: caller.Identity, Env: caller.Env, Era: core.Modern}, u)
		if err != nil {
			return nil, err
		}
		u.conn, u.catalog = conn, core.NewCatalog(conn, core.Modern, core.CatalogOptions{MaxAge: toolListMaxAge})
		u.refCount.Store(1)
		s.upstream = u
		if old != nil {
			old.release()
		}
	}
	s.upstream.retain()
	return s.upstream, nil
}

func (u *upstreamConn) retain() { u.refCount.Add(1) }

func (u *upstreamConn) release() {
	if u.refCount.Add(-1) == 0 {
		go u.conn.Close() // the last reference may be that of a task that holds its lock
	}
}

// Closed implements [core.Client].
func (u *upstreamConn) Closed(error) { u.isClosed.Store(true) }

// Lookup implements [toolselect.Tools].
func (u *upstreamConn) Lookup(ctx context.Context, name []byte) (*toolselect.Tool, error) {
	entry, err := u.catalog.Lookup(ctx, name, clientCapabilities)
	if entry == nil {
		return nil, err
	}
	return parseTool(entry), nil
}

// All implements [toolselect.Tools].
func (u *upstreamConn) All(ctx context.Context) ([]*toolselect.Tool, error) {
	list, err := u.catalog.List(ctx, clientCapabilities)
	if err != nil {
		return nil, err
	}
	tools := make([]*toolselect.Tool, len(list.Entries))
	for i, entry := range list.Entries {
		tools[i] = parseTool(entry)
	}
	return tools, nil
}

func parseTool(entry *core.Entry) *toolselect.Tool {
	// A waiting task keeps its tool, and entry.Raw would keep the whole page alive.
	return core.Memoize(&entry.Derived, func() *toolselect.Tool { return toolselect.ParseTool(slices.Clone(entry.Raw)) })
}

// listFreshTools is All for a card, which clients cache: it waits for a list that
// is not older than toolListMaxAge.
func (u *upstreamConn) listFreshTools(ctx context.Context) ([]*toolselect.Tool, error) {
	if last := u.lastCardRefresh.Load(); last == nil || time.Since(*last) > toolListMaxAge {
		if _, err := u.catalog.Refresh(ctx, clientCapabilities); err != nil {
			return nil, err
		}
		u.lastCardRefresh.Store(new(time.Now()))
	}
	return u.All(ctx)
}

// discoverServer returns the result of server/discover, which is requested once.
func (u *upstreamConn) discoverServer(ctx context.Context) ([]byte, error) {
	if cached := u.discovery.Load(); cached != nil {
		return *cached, nil
	}
	ctx, cancel := core.WithRequestTimeout(ctx)
	defer cancel()
	result, err := core.Do(ctx, u.conn, core.NewRequest(core.MethodDiscover, []byte(`{"_meta":`+plainMeta+`}}`)))
	if err == nil {
		u.discovery.Store(&result)
	}
	return result, err
}
