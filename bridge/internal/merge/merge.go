// Package merge joins several servers into one, for the merged endpoint of bridge serve.
//
// A [Server] has an [entry] for each server. Each client's [conn] has an
// [entryConn] for each entry, which holds one [upstream] connection at a time.
package merge

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Entry is one of the servers in a [Server].
type Entry struct {
	// Name is letters, digits and hyphens, with single underscores between them.
	Name string
	// Revision distinguishes the servers that have had this name. A session's
	// state is never offered to a server of another revision.
	Revision string
	// Server must speak both eras, and should reconnect by itself. It must be
	// comparable, as a pointer is.
	Server core.Server
}

// DefaultTimeout is the default of [Options.Timeout].
const DefaultTimeout = 3 * time.Second

// Options configures [New]. The zero value is ready.
type Options struct {
	// Timeout is how long a response that needs every entry waits for the
	// slowest. An entry that exceeded it is not waited for again until it has
	// responded, and what it then adds is announced as a change of the list.
	Timeout time.Duration
	// IsUnresponsive, if set, reports the entries that are already known to exceed
	// Timeout, so that not even one client waits for them.
	IsUnresponsive func(name string) bool
	// AuthorizeTool, if set, checks a tool's full name for a caller who used a
	// bare or a shortened one; see [core.Annotations.Scopes].
	AuthorizeTool func(scopes []string, fullName []byte) error
	// Version is reported in serverInfo.
	Version string
	// Logger gets the conflicts and the entries that fail. The default is slog's.
	Logger *slog.Logger
}

// Server offers what all its entries do: tools, prompts and tasks as NAME__name,
// and resources under their own URIs. An entry that fails or is slow is left out
// of a list, and delays no call to another.
type Server struct {
	options         Options
	serverInfo      []byte
	loggedConflicts *lru.Cache[string, struct{}]

	mu      sync.Mutex // taken before a connection's
	entries []*entry
	conns   map[*conn]struct{}
}

type entry struct {
	Entry
	prefix   string
	timedOut atomic.Bool // it exceeded the timeout, and has not responded since
	draining atomic.Bool
	inFlight wait.Counter
}

const maxLoggedConflicts = 1024

// New returns a server with no entries.
func New(options Options) *Server {
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	logged, _ := lru.New[string, struct{}](maxLoggedConflicts) // fails only on a size below 1
	return &Server{
		options: options, loggedConflicts: logged, conns: map[*conn]struct{}{},
		serverInfo: jsonrpc.Object(jsonrpc.NewMember("name", jsonrpc.String("agentbridge")), jsonrpc.NewMember("version", jsonrpc.String(options.Version))),
	}
}

// entryNamePattern admits no name that holds the separator or ends in part of
// it, so the first separator in a prefixed name is always the right one.
var entryNamePattern = regexp.MustCompile(`^[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*$`)

// Set replaces the entries, also under open connections, whose clients are
// told that the lists changed. An entry that equals an earlier one keeps its
// connections. After an error nothing has changed.
func (s *Server) Set(entries []Entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := make([]*entry, len(entries))
	for i, e := range entries {
		hasSameName := func(other *entry) bool { return other.Name == e.Name }
		if !entryNamePattern.MatchString(e.Name) || slices.ContainsFunc(next[:i], hasSameName) {
			return fmt.Errorf("the entry name %q is repeated, or is not letters, digits and hyphens with single underscores between", e.Name)
		}
		next[i] = &entry{Entry: e, prefix: e.Name + core.NameSeparator}
		if old := slices.IndexFunc(s.entries, hasSameName); old >= 0 && s.entries[old].Entry == e {
			next[i] = s.entries[old]
		}
	}
	if slices.Equal(next, s.entries) {
		return nil
	}
	s.entries = next
	for c := range s.conns {
		c.setEntries(next)
		go c.announceChanges(core.ListChanges...)
	}
	return nil
}

// Drain prepares for an entry's removal. From now on its new calls fail with
// [core.ErrBusy], and Drain returns when those in flight have ended, or ctx has.
func (s *Server) Drain(ctx context.Context, name string) {
	s.mu.Lock()
	entries := s.entries
	s.mu.Unlock()
	for _, e := range entries {
		if e.Name == name {
			e.draining.Store(true)
			_ = e.inFlight.WaitZero(ctx) // the caller closes the entry either way
		}
	}
}

// Connect implements [core.Server]. It waits for no entry.
func (s *Server) Connect(_ context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	c := &conn{server: s, caller: caller, client: client, subscriptions: map[*subscription]struct{}{}}
	if err := c.session.restore(caller.Checkpoint, client); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.entries.Store(new([]*entryConn))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c] = struct{}{}
	c.setEntries(s.entries)
	return c, nil
}

func (s *Server) removeConn(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}
