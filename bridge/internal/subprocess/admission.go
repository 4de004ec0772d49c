package subprocess

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
)

const (
	// maxQueueTime bounds the wait of a Connect in a queue that keeps moving.
	maxQueueTime = time.Minute
	// queuePollInterval is how often the head of the queue looks for a child that has become idle.
	queuePollInterval = 50 * time.Millisecond
)

// constraint is why no child may be started now. Its value is the flag to raise.
type constraint string

const (
	unconstrained constraint = ""
	countLimit    constraint = "--max-children"
	memoryLimit   constraint = "--max-child-memory"
	// exclusiveCopy means that a stopping child may still hold a port or a lock.
	exclusiveCopy constraint = "a stopping child"
)

var errPoolClosed = fmt.Errorf("%w: it is shutting down", core.ErrBusy)

// Connect implements [core.Server]. Callers are admitted in the order of their arrival.
func (p *Pool) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	if err := wait.Sleep(ctx, p.getCrashDelay(caller)); err != nil {
		return nil, err
	}
	arrivedAt := time.Now()
	p.queued.Add(1)
	defer p.queued.Add(-1)
	select {
	case p.queue <- struct{}{}:
		defer func() { <-p.queue }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for {
		if !p.HasSpare(caller.Env) {
			p.options.Memory.measure(minMeasureInterval)
		}
		p.mu.Lock()
		conn, limit, err := p.tryConnect(caller, client)
		changed, lastAdmission := p.options.Memory.changed, p.lastAdmission
		p.mu.Unlock()
		if limit == unconstrained {
			return conn, err
		}
		exitPending := limit == exclusiveCopy || p.makeRoom(limit, int(p.queued.Load()))
		stalled := min(time.Since(arrivedAt), time.Since(lastAdmission)) > p.timings.queueTimeout
		if stalled && !exitPending || time.Since(arrivedAt) > maxQueueTime {
			return nil, p.reject(limit)
		}
		select {
		case <-changed:
		case <-time.After(queuePollInterval):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// tryConnect connects to a spare or to a new child, or else returns what
// prevents that. The caller holds p.mu.
func (p *Pool) tryConnect(caller core.Caller, client core.Client) (core.Conn, constraint, error) {
	if p.closed {
		return nil, unconstrained, errPoolClosed
	}
	key := newEnvKey(caller.Env)
	var c *child
	if spares := p.listSpares(key); len(spares) > 0 {
		c = spares[0]
	} else {
		if limit := p.findConstraint(key); limit != unconstrained {
			return nil, limit, nil
		}
		var err error
		c, err = p.startChild(caller.Env)
		if err != nil {
			return nil, unconstrained, err
		}
	}
	p.lastAdmission = time.Now()
	return c.connect(caller, client), unconstrained, nil
}

// findConstraint returns what prevents the start of a child. The caller holds p.mu.
func (p *Pool) findConstraint(envKey string) constraint {
	set := p.spareSets[envKey]
	maybeExclusive := set != nil && (set.disabled || !set.allowsCopies) || time.Since(p.startFailedAt) < crashResetInterval
	switch {
	case len(p.children) >= p.options.MaxChildren:
		return countLimit
	// A server's only child is always started, or a large one could never run.
	case len(p.children) > 0 && p.options.Memory.estimateUsage()+p.estimateChildMemory() > p.options.Memory.limit:
		return memoryLimit
	case maybeExclusive && slices.ContainsFunc(p.children, (*child).isStopping):
		return exclusiveCopy
	}
	return unconstrained
}

func (p *Pool) reject(limit constraint) error {
	usage := fmt.Sprintf("all %d child processes are in use", p.options.MaxChildren)
	if limit == memoryLimit {
		usage = fmt.Sprintf("the child processes in use leave too little of %s for another", humanize.IBytes(uint64(p.options.Memory.limit)))
	}
	p.options.Stats.ChildRejections.Add(1)
	p.rejectionLog.warn(p.options.Logger, "rejected a session: no child process could be evicted", "limit", string(limit))
	return fmt.Errorf("%w: %s; raise %s, lower --idle-timeout, or put sessions on one child with --shared", core.ErrBusy, usage, limit)
}

// evictionClass orders the children for eviction, the lowest first.
type evictionClass uint8

const (
	spareChild      evictionClass = iota
	disposableChild               // see [core.Session.IsDisposable]
	idleChild
)

func (c evictionClass) String() string {
	return [...]string{"it was a spare", "its session made at most one call", "it was idle the longest"}[c]
}

type evictionCandidate struct {
	child     *child
	class     evictionClass
	idleSince time.Time
}

// listCandidates returns the children whose exit would ease limit, in the order
// of eviction, and the number of those that are stopping already.
func (p *Pool) listCandidates(limit constraint) (candidates []evictionCandidate, stopping int) {
	children := p.listChildren()
	if limit == memoryLimit {
		children = p.options.Memory.listChildren()
	}
	for _, c := range children {
		since, idle := c.idleSince()
		switch {
		case c.isStopping():
			stopping++
		case c.isSpare():
			candidates = append(candidates, evictionCandidate{c, spareChild, c.startedAt})
		case !idle:
		case time.Since(since) >= p.timings.minDisposableIdle && c.caller.Session != nil && c.caller.Session.IsDisposable():
			candidates = append(candidates, evictionCandidate{c, disposableChild, since})
		case time.Since(since) >= p.timings.minIdle:
			candidates = append(candidates, evictionCandidate{c, idleChild, since})
		}
	}
	slices.SortFunc(candidates, func(a, b evictionCandidate) int {
		return cmp.Or(cmp.Compare(a.class, b.class), a.idleSince.Compare(b.idleSince))
	})
	return candidates, stopping
}

// makeRoom evicts children until count of them are stopping, and reports whether any is.
func (p *Pool) makeRoom(limit constraint, count int) bool {
	candidates, stopping := p.listCandidates(limit)
	for _, candidate := range candidates {
		if stopping < count && candidate.evict(limit) {
			stopping++
		}
	}
	return stopping > 0
}

// ErrEvicted is the cause with which a connection is closed to make room for another.
var ErrEvicted = errors.New("the idle child process was stopped to make room for another")

// evict stops the child, unless it has been used since it became a candidate.
func (e evictionCandidate) evict(limit constraint) bool {
	c, p := e.child, e.child.pool
	if e.class == spareChild {
		p.mu.Lock()
		defer p.mu.Unlock()
		spare := c.isSpare()
		if spare {
			c.Close()
		}
		return spare
	}
	if !c.conn.Load().Retire(e.idleSince, ErrEvicted) {
		return false
	}
	p.options.Stats.ChildEvictions.Add(1)
	p.evictionLog.warn(c.logger, "evicted an idle child process", "limit", string(limit), "reason", e.class.String())
	return true
}
