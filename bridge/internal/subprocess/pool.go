// Package subprocess is the backend for stdio MCP servers: a pool of child
// processes, one for each connection.
package subprocess

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Defaults of [Options].
const (
	DefaultMaxChildren = 64
	DefaultIdleTimeout = 30 * time.Minute
)

// Options configures a [Pool]. Only Command is required.
type Options struct {
	// Command is the program and its arguments. No shell reads it.
	Command []string
	// Dir is the children's working directory; by default, ours.
	Dir string
	// Env is their whole environment; by default, [InheritedEnv].
	Env []string
	// Secrets, as NAME=value, are logged as $NAME where a child prints them.
	Secrets []string
	// MaxChildren limits the processes, spares included. At the limit, Connect
	// evicts an idle child or waits for one, and then fails with [core.ErrBusy].
	MaxChildren int
	// MaxSpares is the most children that are started ahead of their connections.
	// With 0, only the first one is.
	MaxSpares int
	// Memory limits the resident memory of the children. Pools may share one.
	// The default is a limit of [DefaultMaxMemory] for this pool alone.
	Memory *MemoryLimit
	// IdleTimeout is how long an idle child is kept.
	IdleTimeout time.Duration
	// MaxMessage limits a line of output; by default, [core.DefaultMaxMessage].
	MaxMessage int
	// Budget, if set, bounds the large lines being read and the unread stdin.
	Budget *budget.Budget
	// Logger also gets the children's stderr. The default is [slog.Default].
	Logger *slog.Logger
	// Stats, if set, counts the children, evictions and rejections.
	Stats *core.Stats
}

// timings are the pool's delays, which tests shorten.
type timings struct {
	minDisposableIdle time.Duration // before a disposable session's child may be evicted
	minIdle           time.Duration // before any other child may be
	queueTimeout      time.Duration // without any admission, before a waiting Connect fails
	arrivalWindow     time.Duration // over which connections count towards the number of spares
	overflowTimeout   time.Duration // for a line over MaxMessage to end
}

var defaultTimings = timings{
	minDisposableIdle: time.Second,
	minIdle:           time.Minute,
	queueTimeout:      10 * time.Second,
	arrivalWindow:     10 * time.Second,
	overflowTimeout:   10 * time.Second,
}

// Pool is a [core.Server] that runs a process for each connection.
type Pool struct {
	options      Options
	timings      timings
	sanitizer    jsonrpc.UTF8Sanitizer
	launchFailed chan error
	lastExit     atomic.Pointer[ExitError]
	goroutines   sync.WaitGroup
	stop         context.CancelFunc
	spareNeeded  chan struct{} // wakes runMaintenance

	queue                     chan struct{} // holds a value while one Connect is admitted; its senders are served in order
	queued                    atomic.Int64  // Connect calls that hold or wait for queue
	evictionLog, rejectionLog throttledLog

	mu            *sync.Mutex // that of options.Memory, since eviction spans the pools that share it
	children      []*child    // until each has exited, oldest first
	spareSets     map[string]*spareSet
	crashes       *simplelru.LRU[crashKey, *crashHistory]
	medianMemory  int64 // of the started children; 0 until one is measured
	lastAdmission time.Time
	startFailedAt time.Time // when a connected child last exited without any message
	closed        bool
}

// New starts the first process, so that a wrong command fails now, and the
// first client does not wait. Close the result.
func New(options Options) (*Pool, error) { return newPool(options, defaultTimings) }

func newPool(options Options, t timings) (*Pool, error) {
	if len(options.Command) == 0 {
		return nil, errors.New("no command to run")
	}
	if _, err := os.Stat(cmp.Or(options.Dir, ".")); err != nil { // else the error would name the command
		return nil, fmt.Errorf("the working directory of %s: %w", options.Command[0], err)
	}
	if options.Env == nil {
		options.Env = InheritedEnv()
	}
	if options.Memory == nil {
		options.Memory = NewMemoryLimit(0)
	}
	options.MaxChildren = cmp.Or(options.MaxChildren, DefaultMaxChildren)
	options.IdleTimeout = cmp.Or(options.IdleTimeout, DefaultIdleTimeout)
	options.MaxMessage = cmp.Or(options.MaxMessage, core.DefaultMaxMessage)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	options.Stats = cmp.Or(options.Stats, new(core.Stats))
	p := &Pool{
		options: options, timings: t, sanitizer: jsonrpc.UTF8Sanitizer{Logger: options.Logger}, mu: &options.Memory.mu,
		launchFailed: make(chan error, 1), spareNeeded: make(chan struct{}, 1), queue: make(chan struct{}, 1),
		spareSets: map[string]*spareSet{},
	}
	p.crashes, _ = simplelru.NewLRU[crashKey, *crashHistory](maxCrashHistories, nil) // only a size below 1 fails
	p.mu.Lock()
	defer p.mu.Unlock()
	first, err := p.startChild(nil)
	if err != nil {
		return nil, err
	}
	first.isFirst = true
	options.Memory.pools = append(options.Memory.pools, p)
	ctx, stop := context.WithCancel(context.Background())
	p.stop = stop
	p.goroutines.Go(func() { p.runMaintenance(ctx) })
	return p, nil
}

// LaunchFailed receives an error that wraps an [*ExitError] if the first process
// fails before any client has used it, which is how a wrong argument shows.
func (p *Pool) LaunchFailed() <-chan error { return p.launchFailed }

// LastExit returns the latest exit that the bridge did not request, or nil.
func (p *Pool) LastExit() *ExitError { return p.lastExit.Load() }

// ProcessInfo describes a running child.
type ProcessInfo struct {
	PID     int
	Started time.Time
	// Spare is true until the child gets a connection.
	Spare bool
	// Memory is the resident bytes of the child and its descendants when they
	// were last measured, or 0.
	Memory int64
}

// Processes returns the running children, oldest first.
func (p *Pool) Processes() []ProcessInfo {
	p.options.Memory.measure(minMeasureInterval)
	p.mu.Lock()
	defer p.mu.Unlock()
	infos := make([]ProcessInfo, len(p.children))
	for i, c := range p.children {
		infos[i] = ProcessInfo{PID: c.cmd.Process.Pid, Started: c.startedAt, Spare: c.isSpare(), Memory: c.memory}
	}
	return infos
}

// startChild runs a process, which is a spare until it is connected. The caller holds p.mu.
func (p *Pool) startChild(secrets []string) (*child, error) {
	c, err := newChild(p, secrets)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", p.options.Command[0], err)
	}
	p.children = append(p.children, c)
	p.options.Stats.Children.Add(1)
	p.goroutines.Go(func() {
		c.supervise()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.children = slices.DeleteFunc(p.children, func(other *child) bool { return other == c })
		p.options.Stats.Children.Add(-1)
		p.options.Stats.ChildMemory.Add(-c.memory)
		p.options.Memory.broadcastChange()
	})
	return c, nil
}

// handleCrash records the exit of a child that was not asked to exit.
func (p *Pool) handleCrash(c *child, exit *ExitError) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch spare := c.conn.Load() == nil; {
	case spare && !c.isFirst:
		p.handleSpareExit(c, exit)
		return
	case spare && !c.cmd.ProcessState.Success():
		p.launchFailed <- fmt.Errorf("%s failed at launch: %w", p.options.Command[0], exit)
	case !spare:
		p.recordCrash(c.caller)
		if !c.responded {
			p.startFailedAt = time.Now()
		}
	}
	p.lastExit.Store(exit)
	c.logger.Warn("the server process exited by itself", "status", exit.Status, "last_stderr", exit.lastLine())
}

var errIdleTimeout = errors.New("the child process was stopped after --idle-timeout")

// runMaintenance stops idle children, enforces the memory limit and keeps the
// number of spares, until ctx ends.
func (p *Pool) runMaintenance(ctx context.Context) {
	ticks := time.Tick(min(max(min(p.options.IdleTimeout, p.timings.arrivalWindow)/4, time.Millisecond), time.Second))
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.spareNeeded:
			_ = wait.Sleep(ctx, spareStartDelay) // adjustSpares starts nothing once the pool is closed
		case <-ticks:
			cutoff := time.Now().Add(-p.options.IdleTimeout)
			for _, c := range p.listChildren() {
				if since, idle := c.idleSince(); idle && since.Before(cutoff) {
					c.conn.Load().Retire(since, errIdleTimeout)
				}
			}
			p.enforceMemoryLimit()
		}
		p.adjustSpares()
	}
}

func (p *Pool) listChildren() []*child {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.children)
}

// Close stops every process, with all that it started, and waits for that.
func (p *Pool) Close() error {
	memory := p.options.Memory
	p.mu.Lock()
	p.closed = true
	memory.broadcastChange()
	p.mu.Unlock()
	p.stop()
	for _, c := range p.listChildren() {
		c.Close()
	}
	p.goroutines.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	memory.pools = slices.DeleteFunc(memory.pools, func(other *Pool) bool { return other == p })
	return nil
}
