// Package eviction decides which journal loses data when a store is at its size
// limit. The disk and Redis stores share it, so both follow one policy.
package eviction

import (
	"math"
	"sync"
	"time"
)

const (
	// RecentAge is the age under which data is evicted only after all older data.
	RecentAge = 5 * time.Minute
	// MinLatestSize is the least size in bytes of a journal's latest results: a
	// large result stays among them when a few small ones follow it.
	MinLatestSize = 16 << 10
	// maxOldEvictions bounds how long one pass spends on many tiny old journals
	// before it turns to the large ones.
	maxOldEvictions = 1024
)

// Usage describes the evictable data of a journal.
type Usage struct {
	// Oldest is when its oldest evictable data was written, or zero if it has none.
	Oldest time.Time
	// Size is the journal's size in bytes.
	Size int64
	// Surplus is how many of those bytes are older than its latest results.
	Surplus int64
	// Pinned reports that an open cursor has yet to read the oldest data.
	Pinned bool
}

// Journal is what an [Index] evicts from.
type Journal interface {
	// Reindex calls [Index.Update] under the journal's lock, and returns the usage.
	Reindex() Usage
}

// Entry is a journal's state in an [Index]. The zero value is not indexed.
type Entry[J Journal] struct {
	journal J
	// Both are by heap. A position is the index in the heap plus one, or 0.
	keys      [heapCount]int64
	positions [heapCount]int32
}

// Index orders the journals of one class for eviction. Each operation on an
// entry costs O(log n). Its lock is taken after a journal's.
type Index[J Journal] struct {
	mu    sync.Mutex
	heaps [heapCount]entryHeap[J]
}

// The heaps of an [Index]. The least key is evicted first.
const (
	byAge     = iota // Usage.Oldest in Unix nanoseconds
	bySurplus        // Usage.Surplus, negated
	heapCount
)

// surplusBytes returns the bytes that the journal may lose before another loses
// its latest results. One that fills over half of the store has none to protect.
func (u Usage) surplusBytes(maxSize int64) int64 {
	if u.Size > maxSize/2 {
		return u.Size
	}
	return u.Surplus
}

// Update records a journal's usage. Call it when the journal gains evictable
// data or surplus; other changes are found by [Journal.Reindex] when they matter.
func (x *Index[J]) Update(e *Entry[J], journal J, usage Usage, maxSize int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	e.journal = journal
	evictable, surplus := !usage.Oldest.IsZero(), usage.surplusBytes(maxSize)
	x.heaps[byAge].set(byAge, e, usage.Oldest.UnixNano(), evictable)
	x.heaps[bySurplus].set(bySurplus, e, -surplus, evictable && surplus > 0)
}

func (x *Index[J]) peek(heap int) (e *Entry[J], journal J, key int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.heaps[heap]) == 0 {
		return nil, journal, 0
	}
	e = x.heaps[heap][0]
	return e, e.journal, e.keys[heap]
}

func (x *Index[J]) remove(heap int, e *Entry[J]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.heaps[heap].set(heap, e, 0, false)
}

// Stage is a group of data that is evicted together. Earlier stages go first.
type Stage uint8

const (
	// Old is data older than [RecentAge], oldest first.
	Old Stage = iota
	// Surplus is what precedes a journal's latest results, largest surplus
	// first, so a busy journal cannot evict a quiet one's results.
	Surplus
	// Latest is the journals' latest results, oldest first.
	Latest
	// Pinned is data that an open cursor has yet to read, oldest first.
	Pinned
)

// Pass is one run of eviction. A store runs one at a time.
type Pass[J Journal] struct {
	// Sessions and Tasks index the two classes of journal.
	Sessions, Tasks *Index[J]
	// MaxSize is the store's size limit, as given to [Index.Update].
	MaxSize int64
	// Sizes returns the bytes of all journals, and of the task journals, which
	// are exempt while they fill less than half of MaxSize.
	Sizes func() (total, tasks int64)
	// EvictOldest evicts some of a journal's oldest data, updates the index, and
	// reports whether it freed anything.
	EvictOldest func(J) bool

	// oversized counts the bytes of results over half of MaxSize that are being
	// read. They may exceed the limit: else one would evict all other data.
	oversized int64
}

// Write describes the write for which a pass makes room.
type Write struct {
	Size int64
	// UnfinishedSize is the bytes of the unfinished streams of the writer's journal.
	UnfinishedSize int64
}

// MakeRoom evicts until the write fits under MaxSize, and reports whether it may
// proceed. It may exceed the limit by its own size. A writer that would fill
// much of the store evicts no journal's latest results.
func (p *Pass[J]) MakeRoom(w Write) bool {
	last, runaway := Pinned, w.UnfinishedSize >= p.MaxSize/4
	if runaway || w.Size > p.MaxSize/2 {
		last = Surplus
	}
	p.Shrink(p.MaxSize-w.Size, last)
	total, _ := p.Sizes()
	return total <= p.MaxSize || !runaway && total-p.oversized <= p.MaxSize
}

// Shrink evicts the stages up to and including last, until the store holds at
// most targetSize bytes.
func (p *Pass[J]) Shrink(targetSize int64, last Stage) {
	recent := time.Now().Add(-RecentAge)
	for stage := Old; stage <= last; stage++ {
		remaining := maxOldEvictions
		p.runStage(stage, recent, func() (more, withTasks bool) {
			total, tasks := p.Sizes()
			remaining--
			return total-p.oversized > targetSize && (stage != Old || remaining >= 0), tasks >= p.MaxSize/2
		})
	}
}

// Expire evicts all data older than cutoff that no cursor pins.
func (p *Pass[J]) Expire(cutoff time.Time) {
	p.runStage(Old, cutoff, func() (more, withTasks bool) { return true, true })
}

// runStage evicts while proceed reports more. Only stage Old applies cutoff.
func (p *Pass[J]) runStage(stage Stage, cutoff time.Time, proceed func() (more, withTasks bool)) {
	heap, maxKey := byAge, int64(math.MaxInt64)
	switch stage {
	case Old:
		maxKey = cutoff.UnixNano()
	case Surplus:
		heap = bySurplus
	}
	var skipped []J
	for more, withTasks := proceed(); more; more, withTasks = proceed() {
		index := p.Sessions
		e, journal, key := index.peek(heap)
		if taskEntry, tasks, taskKey := p.Tasks.peek(heap); withTasks && taskEntry != nil && (e == nil || taskKey < key) {
			index, e, journal, key = p.Tasks, taskEntry, tasks, taskKey
		}
		if e == nil || key > maxKey {
			break
		}
		usage := journal.Reindex()
		if first, _, key := index.peek(heap); first != e || key > maxKey {
			continue // its key was stale
		}
		exempt := usage.Pinned && stage != Pinned
		if exempt && stage == Surplus && usage.Size > p.MaxSize/2 {
			// A stalled reader must not let a busy journal evict all the others.
			exempt = usage.Surplus == 0
			if exempt {
				p.oversized += usage.Size
			}
		}
		if exempt || !p.EvictOldest(journal) {
			index.remove(heap, e)
			skipped = append(skipped, journal)
		}
	}
	for _, journal := range skipped {
		journal.Reindex()
	}
}
