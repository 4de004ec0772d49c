// Package share is the layer that puts several sessions on one connection to a
// server, and schedules their calls so that each input request finds its own.
package share

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
)

// Options configures [New]. The zero value is ready.
type Options struct {
	// IdleTimeout is how long a connection stays open after its last session.
	IdleTimeout time.Duration
	// Stats, if set, counts the messages that belong to no known client.
	Stats *core.Stats
}

// New returns a server that puts the connections of callers with
// [core.Caller.Shared] on one connection to next for each identity, era and
// [session.CapabilityKey]. Other connections pass through.
func New(next core.Server, options Options) core.Server {
	options.Stats = cmp.Or(options.Stats, new(core.Stats))
	return &server{next: next, options: options, groups: map[groupKey]*group{}}
}

type server struct {
	next    core.Server
	options Options

	mu     sync.Mutex // taken before a group's
	groups map[groupKey]*group
}

type groupKey struct {
	identity     string
	era          core.Era
	capabilities string // empty in the modern era, where each request has its own
}

// maxIdleGroups is the number of groups beyond which one with no member closes at once.
const maxIdleGroups = 256

func (s *server) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	if !caller.Shared {
		return s.next.Connect(ctx, caller, client)
	}
	m := &member{server: s, caller: caller, client: client}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	if caller.Era == core.Legacy {
		return m, nil // it joins a group at initialize
	}
	defer context.AfterFunc(ctx, m.cancel)()
	if _, err := m.joinGroup(""); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// addMember adds m to the group for its capabilities, which it starts if there is none.
func (s *server) addMember(m *member, capabilities string) *group {
	key := groupKey{m.caller.Identity, m.caller.Era, capabilities}
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[key]
	if g == nil {
		g = newGroup(s, key)
		s.groups[key] = g
		go g.connect(m.caller)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members[m] = struct{}{}
	return g
}

// removeGroupIf ends g with a cause if condition holds under the locks of s and g.
func (s *server) removeGroupIf(g *group, cause error, condition func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if condition() {
		if s.groups[g.key] == g {
			delete(s.groups, g.key)
		}
		g.cancel(cause)
	}
}

func (s *server) removeGroup(g *group, cause error) {
	s.removeGroupIf(g, cause, func() bool { return true })
}

// expireGroup ends g, which has just lost its last member, unless it gains one in time.
func (s *server) expireGroup(g *group) {
	timeout := s.options.IdleTimeout
	s.removeGroupIf(g, core.ErrClosedByClient, func() bool { return len(g.members) == 0 && (timeout == 0 || len(s.groups) > maxIdleGroups) })
	if g.ctx.Err() == nil {
		time.AfterFunc(timeout, func() {
			s.removeGroupIf(g, core.ErrClosedByClient, func() bool { return len(g.members) == 0 && time.Since(g.emptiedAt) >= timeout })
		})
	}
}
