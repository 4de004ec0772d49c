package subprocess

import (
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// spareStartDelay keeps the start of a spare from competing for the CPU with
	// the first call of the child that it replaces.
	spareStartDelay = 100 * time.Millisecond
	// spareStartPeriod is the age up to which a spare's exit counts as a failure to start.
	spareStartPeriod = 30 * time.Second
)

// spareSet is the demand for spares with one set of secrets. It exists once a
// connected child with those secrets has responded, so that a spare never races
// the first copy of a server for its port or lock.
type spareSet struct {
	secrets  []string
	arrivals []time.Time // of the latest connections, oldest first
	// allowsCopies is set once two children have run at the same time. Until then
	// no spare starts beside a child that is starting.
	allowsCopies bool
	disabled     bool // a spare failed to start
}

func newEnvKey(secrets []string) string { return strings.Join(secrets, "\x00") }

func (s *spareSet) isDisabled() bool { return s != nil && s.disabled }

// HasSpare reports whether a connection with the given [core.Caller.Env] would get a spare.
func (p *Pool) HasSpare(secrets []string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.listSpares(newEnvKey(secrets))) > 0
}

// AllowsSpares reports whether children with the given [core.Caller.Env] may run
// ahead of a session. It is false once a spare has failed to start.
func (p *Pool) AllowsSpares(secrets []string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.options.MaxSpares > 0 && !p.spareSets[newEnvKey(secrets)].isDisabled()
}

// listSpares returns the spares with the given secrets, oldest first. The caller holds p.mu.
func (p *Pool) listSpares(envKey string) (spares []*child) {
	for _, c := range p.children {
		if c.isSpare() && c.envKey == envKey {
			spares = append(spares, c)
		}
	}
	return spares
}

// handleFirstMessage records that a connected child has started.
func (p *Pool) handleFirstMessage(c *child) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.responded = true
	if p.options.MaxSpares == 0 {
		return
	}
	set := p.spareSets[c.envKey]
	if set == nil {
		set = &spareSet{secrets: c.caller.Env}
		p.spareSets[c.envKey] = set
	}
	set.allowsCopies = set.allowsCopies || slices.ContainsFunc(p.children, func(other *child) bool {
		return other != c && other.envKey == c.envKey && other.responded && !other.isStopping()
	})
	set.arrivals = append(set.arrivals[max(len(set.arrivals)-2*p.options.MaxSpares, 0):], time.Now())
	select {
	case p.spareNeeded <- struct{}{}:
	default:
	}
}

// handleSpareExit disables spares if one fails at its start. The caller holds p.mu.
func (p *Pool) handleSpareExit(c *child, exit *ExitError) {
	set := p.spareSets[c.envKey]
	if set == nil || set.disabled || time.Since(c.startedAt) > spareStartPeriod {
		return
	}
	set.disabled = true
	c.logger.Warn("spare children are now off: one exited at its start, so the server may allow only one copy; --shared would serve several sessions from it",
		"status", exit.Status, "last_stderr", exit.lastLine())
}

// computeSpareTarget returns one spare for every two recent connections. Without
// any, it keeps one, except for a user's secrets. The caller holds p.mu.
func (p *Pool) computeSpareTarget(set *spareSet) int {
	set.arrivals = slices.DeleteFunc(set.arrivals, func(t time.Time) bool { return time.Since(t) > p.timings.arrivalWindow })
	target := (len(set.arrivals) + 1) / 2
	if len(set.secrets) == 0 {
		target = max(target, 1)
	}
	return min(target, p.options.MaxSpares)
}

// adjustSpares starts and stops spares to meet each set's target.
func (p *Pool) adjustSpares() {
	p.mu.Lock()
	keys := slices.Collect(maps.Keys(p.spareSets))
	p.mu.Unlock()
	for _, key := range keys {
		missing, target := p.trimSpares(key)
		if missing <= 0 {
			continue
		}
		p.options.Memory.measure(minMeasureInterval)
		limit := p.startSpares(key, missing)
		if target > 1 && (limit == countLimit || limit == memoryLimit) {
			p.makeRoomForSpare(limit)
		}
	}
}

// trimSpares stops the spares beyond a set's target, and returns how many it lacks.
func (p *Pool) trimSpares(envKey string) (missing, target int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	set, spares := p.spareSets[envKey], p.listSpares(envKey)
	target = p.computeSpareTarget(set)
	for _, c := range spares[min(target, len(spares)):] {
		c.Close()
	}
	if target == 0 && !slices.ContainsFunc(p.children, func(c *child) bool { return c.envKey == envKey }) {
		delete(p.spareSets, envKey)
	}
	if set.disabled {
		return 0, 0
	}
	return target - len(spares), target
}

// startSpares starts up to count spares, and returns the limit that stopped it, if any.
func (p *Pool) startSpares(envKey string, count int) constraint {
	p.mu.Lock()
	defer p.mu.Unlock()
	set := p.spareSets[envKey]
	isStarting := func(c *child) bool { return c.conn.Load() != nil && !c.responded }
	if !set.allowsCopies && slices.ContainsFunc(p.children, isStarting) {
		return unconstrained
	}
	for range count {
		if p.closed || p.queued.Load() > 0 { // free capacity is for those who wait
			break
		}
		if limit := p.findConstraint(envKey); limit != unconstrained {
			return limit
		}
		if p.options.Memory.estimateUsage()+p.estimateChildMemory() > p.options.Memory.limit {
			break // only a connection may start a pool's sole child beyond the limit
		}
		if _, err := p.startChild(set.secrets); err != nil {
			set.disabled = true
			p.options.Logger.Warn("spare children are now off: one could not be started", "error", err)
			break
		}
	}
	return unconstrained
}

// makeRoomForSpare evicts one disposable child, so that sessions which keep
// arriving at the limit still find a spare. The newest such children are kept,
// since their sessions may yet make a second call.
func (p *Pool) makeRoomForSpare(limit constraint) {
	const keptDisposable = 2
	candidates, stopping := p.listCandidates(limit)
	candidates = slices.DeleteFunc(candidates, func(e evictionCandidate) bool { return e.class != disposableChild || e.child.pool != p })
	if stopping < p.options.MaxSpares && len(candidates) > keptDisposable {
		candidates[0].evict(limit)
	}
}
