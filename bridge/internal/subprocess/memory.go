package subprocess

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// A measurement lists every process, so its result is reused: for
	// minMeasureInterval before a start, and for idleMeasureInterval otherwise.
	minMeasureInterval  = 250 * time.Millisecond
	idleMeasureInterval = 5 * time.Second
	// typicalStartTime is the age at which a child that has not responded counts as started.
	typicalStartTime = 3 * time.Second
	// assumedChildMemory is the estimate for a server of which no started child has been measured.
	assumedChildMemory = 128 << 20
)

// DefaultMaxMemory returns a quarter of the memory of the machine or, if that
// is less, of the container.
func DefaultMaxMemory() int64 {
	total := uint64(math.MaxInt64)
	for _, provider := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if limit, err := provider(); err == nil && limit > 0 {
			total = min(total, limit)
		}
	}
	return int64(total / 4)
}

// MemoryLimit bounds the resident memory of the children of all the pools that
// share it, descendants included.
type MemoryLimit struct {
	limit int64

	measuring  sync.Mutex // taken before mu
	measuredAt time.Time

	mu      sync.Mutex // also guards the pools
	pools   []*Pool
	changed chan struct{} // closed and replaced when a child has exited or a pool closes
}

// NewMemoryLimit returns a limit of the given bytes or, given 0, of [DefaultMaxMemory].
func NewMemoryLimit(limit int64) *MemoryLimit {
	return &MemoryLimit{limit: cmp.Or(limit, DefaultMaxMemory()), changed: make(chan struct{})}
}

// broadcastChange wakes the heads of the pools' queues. The caller holds m.mu.
func (m *MemoryLimit) broadcastChange() {
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *MemoryLimit) listChildren() (children []*child) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.pools {
		children = append(children, p.children...)
	}
	return children
}

// measure updates each child's memory, unless that was done within maxAge.
func (m *MemoryLimit) measure(maxAge time.Duration) {
	m.measuring.Lock()
	defer m.measuring.Unlock()
	if time.Since(m.measuredAt) < maxAge {
		return
	}
	trees := map[processTree]bool{}
	for _, c := range m.listChildren() {
		trees[c.tree] = true
	}
	usage := measureTrees(trees)
	m.measuredAt = time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.pools {
		var started []int64
		for _, c := range p.children {
			memory := usage.getBytes(c.tree)
			p.options.Stats.ChildMemory.Add(memory - c.memory)
			c.memory = memory
			if (c.responded || time.Since(c.startedAt) > typicalStartTime) && !c.isStopping() && memory > 0 {
				started = append(started, memory)
			}
		}
		if len(started) > 0 {
			slices.Sort(started)
			p.medianMemory = started[(len(started)-1)/2]
		}
	}
}

// estimateChildMemory returns what a new child will grow to: the median of the
// started ones, with a margin for its first calls. The caller holds p.mu.
func (p *Pool) estimateChildMemory() int64 {
	return cmp.Or(p.medianMemory+p.medianMemory/8, min(assumedChildMemory, p.options.Memory.limit/4))
}

// estimateUsage counts each child as at least the estimate for a new one, since
// it may still be starting. The caller holds m.mu.
func (m *MemoryLimit) estimateUsage() (total int64) {
	for _, p := range m.pools {
		for _, c := range p.children {
			total += max(c.memory, p.estimateChildMemory())
		}
	}
	return total
}

// enforceMemoryLimit evicts a child if the children have grown past the limit.
// No connection needs the room, so a server's only child is kept.
func (p *Pool) enforceMemoryLimit() {
	memory := p.options.Memory
	memory.measure(idleMeasureInterval)
	var total int64
	children := memory.listChildren()
	p.mu.Lock()
	for _, c := range children {
		total += c.memory
	}
	p.mu.Unlock()
	if total <= memory.limit {
		return
	}
	candidates, stopping := p.listCandidates(memoryLimit)
	for _, candidate := range candidates {
		if stopping > 0 || len(candidate.child.pool.listChildren()) > 1 && candidate.evict(memoryLimit) {
			return
		}
	}
}
