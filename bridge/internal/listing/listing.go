// Package listing is the layer that gives a legacy session a process only once
// it makes a call. Until then its initialize, ping and lists are served by a
// listing child: one process for all sessions with the same identity and handshake.
//
// No session's call, log level or roots ever reach a listing child, so a session
// may take one over as its own.
package listing

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/goccy/go-json/jsontext"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Pool is what the layer must know of the processes below it.
type Pool interface {
	// AllowsSpares reports whether a process with the given [core.Caller.Env] may
	// run without a session. If not, each session connects at once.
	AllowsSpares(env []string) bool
	// HasSpare reports whether a connection would get a process that is running.
	HasSpare(env []string) bool
	// HasCrashed reports whether the caller's process crashed lately. Its session
	// then connects by itself, so that no other waits for its backoff.
	HasCrashed(caller core.Caller) bool
}

// Options configures [New]. The zero value is ready.
type Options struct {
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

const (
	// maxGroups bounds the handshakes that are remembered. The sessions and the
	// listing child of an older one keep working, but no new session joins them.
	maxGroups = 1024
	// sharedHintThreshold is how many sessions in a row must make one call each
	// before the log suggests --shared.
	sharedHintThreshold = 10
	// A claimed listing child is replaced after replaceDelay, which leaves the CPU
	// to the first call, or as soon after that as there is a spare, up to replaceTimeout.
	replaceDelay   = 50 * time.Millisecond
	replaceTimeout = 10 * time.Second
)

// New returns a server that connects a legacy session to next at its first
// request other than those of [core.Message.IsSetupOrList]. Modern connections pass through.
func New(next core.Server, pool Pool, options Options) core.Server {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	s := &server{next: next, pool: pool, options: options}
	s.groups, _ = simplelru.NewLRU[groupKey, *group](maxGroups, nil) // only a size below 1 fails
	return s
}

type server struct {
	next       core.Server
	pool       Pool
	options    Options
	sharedHint sync.Once

	mu     sync.Mutex // also guards each group, and the marked fields of conn and upstream
	groups *simplelru.LRU[groupKey, *group]
}

type groupKey struct{ identity, env, handshake string }

// group is the sessions that have one identity and handshake.
type group struct {
	caller core.Caller // without a Session
	params []byte      // of initialize

	members map[*conn]struct{} // the sessions that have no process of their own
	listing *upstream          // may still be starting; nil if there is none
	result  []byte             // of the latest initialize, or nil if that failed
	// requestsRoots is set once a listing child has asked for roots.
	requestsRoots bool
	// needsClient is set once one has sent any other input request. Its lists may
	// depend on the response, so each session gets a process at once.
	needsClient     bool
	claimCount      int // listing children that sessions have taken over
	singleCallCount int // sessions that got a process since any made a second call
}

func (s *server) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	if caller.Era == core.Modern {
		s.closeListingsIfExclusive(caller.Env)
		// A spare does not show that two copies can run: it may not have failed yet.
		s.closeListings(func(g *group) bool { return len(g.members) == 0 })
		return s.next.Connect(ctx, caller, client)
	}
	c := &conn{server: s, caller: caller, client: client}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

// newGroupKey ignores key order and the trace context, which differs for every request.
func newGroupKey(caller core.Caller, initialize *core.Message) groupKey {
	meta := jsonrpc.AppendObject(nil, initialize.Meta,
		jsonrpc.NewMember("traceparent", nil), jsonrpc.NewMember("tracestate", nil), jsonrpc.NewMember("progressToken", nil))
	handshake := jsontext.Value(jsonrpc.AppendObject(nil, initialize.Params, jsonrpc.NewMember("_meta", meta)))
	_ = handshake.Canonicalize() // with duplicate keys it stays as it is, and is only shared less
	digest := sha256.Sum256(handshake)
	return groupKey{caller.Identity, strings.Join(caller.Env, "\x00"), string(digest[:])}
}

// findGroup returns the group of a session's initialize. The caller holds s.mu.
func (s *server) findGroup(caller core.Caller, initialize *core.Message) *group {
	key := newGroupKey(caller, initialize)
	g, ok := s.groups.Get(key)
	if !ok {
		g = &group{caller: core.Caller{Identity: caller.Identity, Env: caller.Env}, params: bytes.Clone(initialize.Params), members: map[*conn]struct{}{}}
		s.groups.Add(key, g)
	}
	return g
}

// ensureListing returns a group's listing child, and starts one if there is
// none. The caller holds s.mu.
func (s *server) ensureListing(g *group) *upstream {
	if g.listing == nil {
		g.listing = s.startUpstream(g, g.params, nil)
	}
	return g.listing
}

// replaceListing opens a listing child ahead of need, for the members' list
// changes and for the next session. It takes only a spare, so it evicts nothing.
func (s *server) replaceListing(g *group) {
	ctx, cancel := context.WithTimeout(context.Background(), replaceTimeout)
	defer cancel()
	for wait.Sleep(ctx, replaceDelay) == nil && s.pool.AllowsSpares(g.caller.Env) {
		hasSpare := s.pool.HasSpare(g.caller.Env)
		s.mu.Lock()
		if hasSpare && !g.needsClient {
			s.ensureListing(g)
		}
		done := hasSpare || g.listing != nil
		s.mu.Unlock()
		if done {
			return
		}
	}
}

// closeListings closes the listing children of the groups that match, and
// reports whether there were any.
func (s *server) closeListings(matches func(*group) bool) bool {
	var listings []*upstream
	s.mu.Lock()
	for _, g := range s.groups.Values() {
		if g.listing != nil && matches(g) {
			listings = append(listings, g.listing)
			g.listing = nil
		}
	}
	s.mu.Unlock()
	for _, u := range listings {
		u.close()
	}
	return len(listings) > 0
}

// closeListingsIfExclusive frees the port or lock of a server that allows one
// copy, before a connection starts another.
func (s *server) closeListingsIfExclusive(env []string) {
	if !s.pool.AllowsSpares(env) {
		s.closeListings(func(g *group) bool { return slices.Equal(g.caller.Env, env) })
	}
}

// recordCall counts a session's first and second call.
func (s *server) recordCall(g *group, callCount int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if callCount > 1 {
		g.singleCallCount = 0
		return
	}
	g.singleCallCount++
	if g.singleCallCount == sharedHintThreshold {
		s.sharedHint.Do(func() {
			name := jsonrpc.Text(jsonrpc.Get(g.params, "clientInfo", "name"))
			s.options.Logger.Info("a client opens a new session for each call, and each session gets a new process; --shared would keep the server's state between the calls",
				"client", fmt.Sprintf("%.100s", name))
		})
	}
}

// canList reports whether a listing child gives a session's own result for a
// request. The resources of a server that uses roots usually depend on them.
// The caller holds server.mu.
func (g *group) canList(request *core.Message) bool {
	isResourceList := request.Is(core.MethodListResources) || request.Is(core.MethodListTemplates)
	return !g.needsClient && (request.Is(core.MethodListTools) || request.Is(core.MethodListPrompts) || isResourceList && !g.requestsRoots)
}

func (g *group) supportsLogging() bool {
	return jsonrpc.Get(g.result, "capabilities", "logging") != nil
}

func (g *group) acceptsLevel(setLevel *core.Message) bool {
	return g.supportsLogging() && core.LogSeverity(jsonrpc.Get(setLevel.Params, "level")) > 0
}
