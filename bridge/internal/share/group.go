package share

import (
	"context"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// group is one shared connection, and that connection's [core.Client].
type group struct {
	server    *server
	key       groupKey
	ctx       context.Context // ends with the group
	cancel    context.CancelCauseFunc
	scheduler *scheduler
	closeOnce sync.Once

	connected        chan struct{} // closed once conn is set; never, if connecting fails
	conn             core.Conn
	ready            chan struct{} // closed once initializeResult and err are set
	initializeResult []byte
	err              error

	mu        sync.Mutex // also guards the members' state
	members   map[*member]struct{}
	emptiedAt time.Time
}

func newGroup(s *server, key groupKey) *group {
	g := &group{server: s, key: key, connected: make(chan struct{}), ready: make(chan struct{}), members: map[*member]struct{}{}}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	g.scheduler = newScheduler(g)
	return g
}

func (g *group) connect(caller core.Caller) {
	defer close(g.ready)
	caller.Session = nil // the connection serves many
	g.conn, g.err = g.server.next.Connect(g.ctx, caller, g)
	if g.err == nil {
		close(g.connected)
		context.AfterFunc(g.ctx, g.conn.Close)
	}
	if g.err == nil && g.key.era == core.Legacy {
		g.initializeResult, g.err = core.Initialize(g.ctx, g.conn, jsonrpc.Object(
			jsonrpc.NewMember("protocolVersion", jsonrpc.String(core.Version20251125)),
			jsonrpc.NewMember("capabilities", []byte(g.key.capabilities)),
			jsonrpc.NewMember("clientInfo", []byte(core.ImplementationInfo))))
		if g.err != nil {
			g.conn.Close() // now, as the caller may need this child's slot for its next attempt
		}
	}
	if g.err != nil {
		g.server.removeGroup(g, g.err)
	}
}

// declineRequest responds to an input request with an error. It does not wait,
// as the request may arrive before [core.Server.Connect] has returned.
func (g *group) declineRequest(request *core.Message, reason string) {
	request = request.Clone()
	go func() {
		select {
		case <-g.connected:
			core.Decline(g.conn, request, reason)
		case <-g.ctx.Done():
		}
	}()
}

// removeMember returns the uris to which no member subscribes any more.
func (g *group) removeMember(m *member) (unusedURIs []string) {
	g.mu.Lock()
	delete(g.members, m)
	for uri := range m.state.Subscriptions {
		if !g.isSubscribedLocked(uri) {
			unusedURIs = append(unusedURIs, uri)
		}
	}
	empty := len(g.members) == 0
	g.emptiedAt = time.Now()
	g.mu.Unlock()
	if empty {
		g.server.expireGroup(g)
	}
	return unusedURIs
}

func (g *group) isSubscribedLocked(uri string) bool {
	for m := range g.members {
		if m.state.IsSubscribed(uri) {
			return true
		}
	}
	return false
}

func (g *group) isSubscribed(uri string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.isSubscribedLocked(uri)
}

// unsubscribeIfUnused ends a subscription unless a member has it, as one may at any moment.
func (g *group) unsubscribeIfUnused(uri string) {
	if g.isSubscribed(uri) {
		return
	}
	params := jsonrpc.Object(jsonrpc.NewMember("uri", jsonrpc.String(uri)))
	if _, err := core.Do(g.ctx, g.conn, core.NewRequest(core.MethodUnsubscribe, params)); err == nil && g.isSubscribed(uri) {
		core.DoAsync(g.conn, core.NewRequest(core.MethodSubscribe, params)) // the member has had its response
	}
}

// selectMembers calls condition, if not nil, with g.mu held.
func (g *group) selectMembers(condition func(*member) bool) []*member {
	g.mu.Lock()
	defer g.mu.Unlock()
	var members []*member
	for m := range g.members {
		if condition == nil || condition(m) {
			members = append(members, m)
		}
	}
	return members
}

// Deliver passes on a message that came on no call, if its recipients are certain.
func (g *group) Deliver(m *core.Message) {
	if g.scheduler.routeInputMessage(m) {
		return
	}
	var recipients []*member
	switch string(m.Method) {
	case core.MethodToolsChanged, core.MethodPromptsChanged, core.MethodResourcesChanged:
		recipients = g.selectMembers(nil)
	case core.MethodResourceUpdated:
		recipients = g.selectMembers(func(member *member) bool { return member.state.CoversURI(jsonrpc.Text(m.Name)) })
	case core.MethodTaskStatus:
		recipients = g.selectMembers(func(member *member) bool { return member.tasks.Contains(m.Name) })
	}
	for _, member := range recipients {
		member.client.Deliver(m)
	}
	if len(recipients) == 0 {
		g.server.options.Stats.Drops.Add(1)
	}
}

func (*group) Checkpoint([]byte) {}

func (g *group) Waiting() bool {
	for _, m := range g.selectMembers(nil) {
		if m.client.Waiting() {
			return true
		}
	}
	return false
}

func (g *group) Closed(cause error) {
	g.closeOnce.Do(func() {
		g.server.removeGroup(g, cause)
		for _, m := range g.selectMembers(nil) {
			if m.group.Load() == g { // else its joinGroup or its first call fails
				m.client.Closed(cause)
			}
		}
	})
}
