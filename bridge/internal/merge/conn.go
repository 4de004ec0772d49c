package merge

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// conn routes one client's messages among the entries. It keeps no table of
// input requests: their ids are unique, and a connection ignores one that it did
// not issue, so a response goes to every entry.
type conn struct {
	server  *Server
	caller  core.Caller
	client  core.Client
	ctx     context.Context // ends with the connection
	cancel  context.CancelCauseFunc
	entries atomic.Pointer[[]*entryConn] // replaced whole, under mu
	session sessionRecorder
	links   linkTable

	mu            sync.Mutex
	subscriptions map[*subscription]struct{}
}

func (c *conn) listEntries() []*entryConn { return *c.entries.Load() }

func (c *conn) setEntries(entries []*entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, next := c.listEntries(), make([]*entryConn, len(entries))
	for i, e := range entries {
		if kept := slices.IndexFunc(old, func(other *entryConn) bool { return other.entry == e }); kept >= 0 {
			next[i] = old[kept]
			continue
		}
		next[i] = newEntryConn(c, e)
		if c.session.isInitialized() {
			next[i].ensureUpstream() // a restored session expects the entry's notifications
		}
		for s := range c.subscriptions {
			go s.keepSubscribed(next[i], nil)
		}
	}
	c.entries.Store(&next)
	for _, e := range old {
		if !slices.Contains(next, e) {
			e.cancel()
		}
	}
}

// announceChanges tells the client of list changes that no entry will.
func (c *conn) announceChanges(changes ...core.ListChange) {
	c.mu.Lock()
	subscriptions := slices.Collect(maps.Keys(c.subscriptions))
	c.mu.Unlock()
	for _, change := range changes {
		if c.session.isInitialized() && c.ctx.Err() == nil {
			c.client.Deliver(core.NewNotification(change.Method, nil))
		}
		for _, s := range subscriptions {
			s.announceChange(change)
		}
	}
}

func (c *conn) Call(call core.Call) error {
	if c.ctx.Err() != nil {
		return core.ErrClosed
	}
	m, legacy := call.Request, c.caller.Era == core.Legacy
	if legacy && !m.Is(core.MethodInitialize) && !m.Is(core.MethodPing) {
		c.session.markInitialized() // some clients never send notifications/initialized
	}
	switch {
	case hasPrefixedName(m):
		return c.forwardByName(call, m.Name)
	case m.Is(core.MethodComplete) && string(jsonrpc.Text(m.Get(m.Params, "ref", "type"))) == "ref/prompt":
		return c.forwardByName(call, m.Get(m.Params, "ref", "name"))
	case m.Is(core.MethodComplete), m.Is(core.MethodRead), m.Is(core.MethodGetSkill), m.Is(core.MethodReadDirectory),
		legacy && (m.Is(core.MethodSubscribe) || m.Is(core.MethodUnsubscribe)):
		return core.Defer(c.ctx, call, c.forwardByURI)
	case legacy && m.Is(core.MethodInitialize):
		return c.respondLater(call, c.initialize)
	case legacy && m.Is(core.MethodSetLevel):
		return c.respondLater(call, c.setLevel)
	case legacy && m.Is(core.MethodPing):
		return core.Respond(call, core.EmptyObject)
	case !legacy && m.Is(core.MethodDiscover):
		return c.respondLater(call, c.discover)
	case !legacy && m.Is(core.MethodListen):
		return core.Defer(c.ctx, call, c.serveListen)
	case findListIndex(m) >= 0 && (legacy || !m.Is(core.MethodListTasks)):
		return c.respondLater(call, c.buildList)
	}
	return core.Defer(c.ctx, call, c.forwardUnknownMethod)
}

// respondLater ends a call with the response that a goroutine builds.
func (c *conn) respondLater(call core.Call, buildResponse func(context.Context, *core.Message) (*core.Message, error)) error {
	return core.Defer(c.ctx, call, func(ctx context.Context, call core.Call) error {
		response, err := buildResponse(ctx, call.Request)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		call.Sink.Deliver(response)
		return nil
	})
}

// buildResult returns a result of the merged server's own, with what its era requires.
func (c *conn) buildResult(meta []jsonrpc.Member, members ...jsonrpc.Member) *core.Message {
	if c.caller.Era == core.Modern {
		meta = append(meta, jsonrpc.NewMember(core.MetaServerInfo, c.server.serverInfo))
		members = append(members, jsonrpc.NewMember("resultType", []byte(core.ResultComplete)),
			jsonrpc.NewMember("ttlMs", []byte("0")), jsonrpc.NewMember("cacheScope", []byte(`"private"`)))
	}
	if len(meta) > 0 {
		members = append(members, jsonrpc.NewMember("_meta", jsonrpc.Object(meta...)))
	}
	return core.NewResult(jsonrpc.Object(members...))
}

func (c *conn) Send(m *core.Message) error {
	if c.ctx.Err() != nil {
		return core.ErrClosed
	}
	if m.Is(core.MethodInitialized) {
		c.session.markInitialized()
		return nil
	}
	if edit := c.unprefixRelatedTask(m.Get(m.Result, "_meta")); edit.Old != nil {
		m = new(core.Builder).Splice(m, edit)
	}
	for _, e := range c.listEntries() {
		if u := e.upstream.Load(); u != nil && wait.IsClosed(u.connected) && (m.Kind == jsonrpc.Response || wait.IsClosed(u.ready)) {
			_ = u.conn.Send(m) // one entry's failure is not the connection's
		}
	}
	return nil
}

func (c *conn) Close() {
	c.cancel(core.ErrClosedByClient)
	c.server.removeConn(c)
}
