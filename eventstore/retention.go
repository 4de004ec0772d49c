package eventstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/agentbridge/agentbridge/eventstore/internal/eviction"
)

var errUnfinishedFill = fmt.Errorf("%w of unfinished streams; --store-size raises the limit", ErrFull)

// makeRoom evicts so that writer, which may be nil, can add size bytes.
func (d *Disk) makeRoom(writer *journal, size int64) error {
	limit, diskLimit := d.options.MaxSize, d.health.diskLimit.Load()
	if diskLimit != nil {
		limit = min(limit, diskLimit.size)
	}
	if d.Size()+size <= limit {
		return nil
	}
	if !d.evicting.TryLock() {
		if size <= maxForcedSize && !d.exhausted.Load() {
			return nil // a small write does not wait for another's eviction
		}
		d.evicting.Lock()
	}
	defer d.evicting.Unlock()
	batch := evictionBatch{store: d}
	defer batch.commit()
	pass := batch.newPass(time.Now().Add(time.Hour))
	if diskLimit != nil {
		pass.Shrink(limit-size, eviction.Surplus)
		pass = batch.newPass(time.Now().Add(time.Hour))
	}
	write := eviction.Write{Size: size}
	if writer != nil {
		writer.mu.Lock()
		write.UnfinishedSize = writer.liveSize()
		writer.mu.Unlock()
	}
	fits := pass.MakeRoom(write)
	d.exhausted.Store(!fits)
	if !fits {
		return errUnfinishedFill
	}
	return nil
}

// expire applies MaxAge.
func (d *Disk) expire() {
	now := time.Now()
	cutoff := now.Add(-d.options.MaxAge)
	for class := range Class(classCount) {
		for j := d.catalog.closedBefore(class, cutoff); j != nil; j = d.catalog.closedBefore(class, cutoff) {
			j.deleteIfClosedBefore(cutoff)
		}
	}
	for _, j := range d.catalog.openJournals() {
		j.rotateIfOld(now)
	}
	d.evicting.Lock()
	defer d.evicting.Unlock()
	batch := evictionBatch{store: d}
	defer batch.commit()
	batch.newPass(cutoff).Expire(cutoff)
}

// rotateIfOld starts a new segment if the last has been in use for a quarter of
// MaxAge. Otherwise occasional writes would keep its oldest events until it filled.
func (j *journal) rotateIfOld(now time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.open {
		return
	}
	period := j.store.options.MaxAge / 4
	if len(j.head().blocks) > 0 && now.Sub(j.head().created) > period {
		_ = j.rotateSegment() // the store logs a failed write
	}
	if now.Sub(j.markedAt) > period/4 {
		j.markUsed(now)
	}
}

// evictionBatch deletes the segments of a pass together, so that one sync covers
// all the records that were moved out of them.
type evictionBatch struct {
	store *Disk
	moved []syncTarget
	paths []string
}

const maxBatchSegments = 4096

// newPass returns a pass that evicts segments last modified before cutoff.
func (b *evictionBatch) newPass(cutoff time.Time) *eviction.Pass[*journal] {
	d := b.store
	return &eviction.Pass[*journal]{
		Sessions: &d.evictable[Session], Tasks: &d.evictable[Tasks], MaxSize: d.options.MaxSize,
		Sizes: func() (total, tasks int64) { return d.Size(), d.sizes[Tasks].Load() },
		EvictOldest: func(j *journal) bool {
			if len(b.paths) >= maxBatchSegments {
				b.commit()
			}
			return j.evictOldest(cutoff, b)
		},
	}
}

// commit syncs the moved records, and then deletes the files with their other copies.
func (b *evictionBatch) commit() {
	err := b.store.syncJournals(b.moved)
	for _, path := range b.paths {
		if removeErr := os.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	if err != nil {
		b.store.options.Logger.Warn("cannot delete evicted segments of the event log", "error", err)
	}
	b.moved, b.paths = nil, nil
}

// recordResult notes that a finished stream, or an event of an endless one, spans
// the given positions.
func (j *journal) recordResult(start, end position) {
	if j.nextLatest == 0 || start < j.nextLatest {
		j.nextLatest = start
	}
	if end-j.nextLatest >= eviction.MinLatestSize {
		j.latest, j.nextLatest, j.indexStale = j.nextLatest, 0, true
	}
}

// Reindex implements [eviction.Journal].
func (j *journal) Reindex() eviction.Usage {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.failed {
		_ = j.flush() // pending records make their segment recent; the store logs a failure
	}
	return j.reindex()
}

func (j *journal) reindex() (usage eviction.Usage) {
	if len(j.segments) > 0 && !j.compacted {
		oldest := j.segments[0]
		usage.Oldest, usage.Size = oldest.modified, j.size
		usage.Surplus = int64(j.segments[max(0, findSegment(j.segments, j.latest))].base - oldest.base)
		for _, c := range j.logCursors {
			usage.Pinned = usage.Pinned || c.pinned < oldest.end()
		}
	}
	j.indexStale = false
	j.store.evictable[j.class].Update(&j.evictionEntry, j, usage, j.store.options.MaxSize)
	return usage
}
