// Package tasks is the layer that turns a long call into a durable MCP task.
package tasks

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// DefaultAfter is the default of [Options.After].
const DefaultAfter = 10 * time.Second

// Options configures [New]. The zero value is ready.
type Options struct {
	// After is how long a call runs before it becomes a task, if its client
	// declares the tasks extension. The default is [DefaultAfter].
	After time.Duration
	// Name separates the tasks of servers that share a store.
	Name string
	// Retention is how long the store keeps a finished task, which clients are
	// told, and how long a task waits for input. The default is 24 hours.
	Retention time.Duration
	// Legacy offers 2025-11-25 clients every tool as a task. It is for a server
	// with no such tasks of its own, which it would hide. Without it, [core.Legacy]
	// connections pass untouched.
	Legacy bool
	// OnTaskEnd, if not nil, is called once for each task whose id a client got:
	// by the node that stores its end, before that node shows the end to a client.
	// Like a [core.Sink], it must not wait for a network or make a call.
	OnTaskEnd func(End)
	// Budget, if not nil, counts large results that are read from the store, and large requests that are kept.
	Budget *budget.Budget
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// End is the final outcome of a task.
type End struct {
	// ID is the taskId that the client got. It gives access to the task.
	ID string
	// Tool is empty if the task was stored without its tool's name.
	Identity, Tool string
	Created        time.Time
	// Response is the call's result or error, and is valid only during the call.
	Response *core.Message
}

// Server is the [core.Server] that [New] returns.
type Server struct {
	next    core.Server
	store   eventstore.Store
	opts    Options
	scopes  *taskjournal.Pool[*scope]
	working wait.Counter // tasks whose call is in flight

	mu      sync.Mutex        // never held while another lock is taken
	running map[taskRef]*task // with Created set to 0
}

// New gives a server MCP tasks: long calls continue without their client, which
// fetches the result from store, also after a restart.
func New(next core.Server, store eventstore.Store, opts Options) *Server {
	opts.After = cmp.Or(opts.After, DefaultAfter)
	opts.Retention = cmp.Or(opts.Retention, 24*time.Hour)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	return &Server{next: next, store: store, opts: opts, scopes: taskjournal.NewPool[*scope](scopeIdleTimeout), running: map[taskRef]*task{}}
}

// Connect implements [core.Server].
func (s *Server) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	next, err := s.next.Connect(ctx, caller, client)
	if err != nil || caller.Era == core.Legacy && !s.opts.Legacy {
		return next, err
	}
	c := &conn{server: s, next: next, client: client, identity: caller.Identity, era: caller.Era, refCount: 1, resultWaiters: map[taskRef][]*resultWaiter{}}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

// Drain waits until no task is working, or ctx ends. Tasks that wait for their
// client do not count.
func (s *Server) Drain(ctx context.Context) {
	_ = s.working.WaitZero(ctx) // the caller sees ctx.Err itself
}

// Close leaves the running tasks to the store's next owner, which resumes those
// that have a checkpoint and fails the rest. Call it before the server below is
// stopped.
func (s *Server) Close() { s.scopes.Close() }

// newBuffer returns memory for a stored record, which is valid until the buffer is reset.
func (s *Server) newBuffer() *budget.Buffer { return &budget.Buffer{Budget: s.opts.Budget} }

// findRunning returns the task that this node runs, or nil.
func (s *Server) findRunning(ref taskRef) *task {
	s.mu.Lock()
	t := s.running[ref.withStream(ref.Stream)]
	s.mu.Unlock()
	if t == nil || t.journal.Err() != nil { // it belongs to the journal's next owner
		return nil
	}
	return t
}
