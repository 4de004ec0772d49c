package taskjournal

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Closer is a value that a [Pool] can hold.
type Closer interface{ Close() }

// Pool holds one reference-counted value for each key, and closes a value that
// has been unreferenced for an idle timeout.
type Pool[V Closer] struct {
	idleTimeout time.Duration

	mu      sync.Mutex
	entries map[string]*poolEntry[V] // nil after Close
}

type poolEntry[V Closer] struct {
	Ref
	value     V
	idleTimer *time.Timer
	closed    chan struct{} // nil until closing starts; guarded by Pool.mu
}

// Ref is the reference count of a pooled value.
type Ref struct {
	count    atomic.Int64 // rises from 0 only under Pool.mu
	created  time.Time
	lastUsed atomic.Int64 // a time.Duration since created
}

// Retain adds a reference. The caller must hold one already.
func (r *Ref) Retain() { r.count.Add(1) }

// Release drops a reference. It takes no lock.
func (r *Ref) Release() {
	r.lastUsed.Store(int64(time.Since(r.created)))
	r.count.Add(-1)
}

// IsReferenced reports whether any reference is held.
func (r *Ref) IsReferenced() bool { return r.count.Load() > 0 }

// NewPool returns an empty pool.
func NewPool[V Closer](idleTimeout time.Duration) *Pool[V] {
	return &Pool[V]{idleTimeout: idleTimeout, entries: map[string]*poolEntry[V]{}}
}

// Acquire returns the value for key with one more reference, or [ErrShuttingDown].
// If there is none it calls create, which must not block, with the new value's count.
func (p *Pool[V]) Acquire(key string, create func(*Ref) V) (value V, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entries[key]
	// A successor would find the journals of a closing value still open.
	for ; e != nil && e.closed != nil; e = p.entries[key] {
		p.mu.Unlock()
		<-e.closed
		p.mu.Lock()
	}
	if p.entries == nil {
		return value, ErrShuttingDown
	}
	if e == nil {
		e = p.addEntry(key, create)
	}
	e.Retain()
	return e.value, nil
}

func (p *Pool[V]) addEntry(key string, create func(*Ref) V) *poolEntry[V] {
	e := &poolEntry[V]{created: time.Now()}
	e.value = create(&e.Ref)
	e.idleTimer = time.AfterFunc(p.idleTimeout, func() { p.closeIfIdle(key, e) })
	p.entries[key] = e
	return e
}

func (p *Pool[V]) closeIfIdle(key string, e *poolEntry[V]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entries == nil {
		return
	}
	remaining := p.idleTimeout
	if !e.IsReferenced() {
		remaining -= time.Since(e.created) - time.Duration(e.lastUsed.Load())
	}
	if remaining > 0 {
		e.idleTimer.Reset(remaining)
		return
	}
	e.closed = make(chan struct{})
	p.mu.Unlock()
	e.value.Close()
	p.mu.Lock()
	delete(p.entries, key)
	close(e.closed)
}

// Close closes every value, referenced or not, and returns when all are closed.
func (p *Pool[V]) Close() {
	p.mu.Lock()
	entries := slices.Collect(maps.Values(p.entries))
	p.entries = nil
	p.mu.Unlock()
	for _, e := range entries {
		e.idleTimer.Stop()
		if e.closed != nil {
			<-e.closed
		} else {
			e.value.Close()
		}
	}
}
