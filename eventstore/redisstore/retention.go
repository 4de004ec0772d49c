package redisstore

import (
	"fmt"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/eventstore/internal/eviction"
)

// maxOutageBacklog bounds the events that wait in memory while Redis is down.
const maxOutageBacklog = 64 << 20

var (
	errBacklog        = fmt.Errorf("%w: Redis accepts no writes, and %d MiB of events wait for it", eventstore.ErrFull, maxOutageBacklog>>20)
	errUnfinishedFill = fmt.Errorf("%w of unfinished streams; --store-size raises the limit", eventstore.ErrFull)
)

// makeRoom evicts so that size more bytes fit, or returns why they cannot.
func (j *journal) makeRoom(size int64) error {
	s := j.store
	switch {
	case s.writer.unsent.Load()+size > maxOutageBacklog && s.Err() != nil:
		return errBacklog
	case size > min(s.options.MaxSize, maxEventSize):
		return fmt.Errorf("%w: an event of %d bytes exceeds --store-size or Redis's maxmemory", eventstore.ErrFull, size)
	case s.Size()+size <= s.options.MaxSize:
		return nil
	}
	j.mu.Lock()
	write := eviction.Write{Size: size, UnfinishedSize: j.liveSize}
	j.mu.Unlock()
	s.evicting.Lock()
	defer s.evicting.Unlock()
	if !s.newPass(time.Time{}).MakeRoom(write) {
		return errUnfinishedFill
	}
	return nil
}

// newPass returns an eviction pass. With a cutoff, it takes from a journal all
// that was written before that; without, a share of the store at a time.
func (s *Store) newPass(cutoff time.Time) *eviction.Pass[*journal] {
	return &eviction.Pass[*journal]{
		Sessions: &s.evictable[eventstore.Session], Tasks: &s.evictable[eventstore.Tasks], MaxSize: s.options.MaxSize,
		Sizes:       func() (total, tasks int64) { return s.Size(), s.sizes[eventstore.Tasks].Load() },
		EvictOldest: func(j *journal) bool { return j.evictOldest(cutoff) },
	}
}

// evictOldest evicts the oldest finished stream or event of an endless stream, and
// what follows it within the limits of [Store.newPass].
func (j *journal) evictOldest(cutoff time.Time) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	usage, startSize := j.reindex(), j.size
	if usage.Oldest.IsZero() {
		return false
	}
	defer j.reindex()
	minSize := j.size - min(usage.Surplus, j.store.options.MaxSize/64)
	if recent := time.Now().Add(-eviction.RecentAge); cutoff.IsZero() && usage.Oldest.Before(recent) {
		cutoff = recent
	} else if !cutoff.IsZero() {
		minSize = 0
	}
	pinned := j.pinnedStreams()
	isDue := func(id eventstore.StreamID, written time.Time) bool {
		return j.size == startSize || j.size > minSize && !pinned[id] && (cutoff.IsZero() || written.Before(cutoff))
	}
	if _, written := j.oldestFinished(); written.Equal(usage.Oldest) {
		j.evictFinished(isDue)
	} else {
		j.trimEndless(isDue)
	}
	return j.size < startSize
}

// oldestFinished returns the stream that finished first, or zero values.
func (j *journal) oldestFinished() (id eventstore.StreamID, finishedAt time.Time) {
	switch {
	case len(j.packs) > 0:
		return j.packs[0].first, time.UnixMilli(j.packs[0].oldest)
	case len(j.finished) > 0:
		return j.finished[0].id, j.finished[0].end.written
	}
	return 0, time.Time{}
}

func (j *journal) pinnedStreams() map[eventstore.StreamID]bool {
	pinned := make(map[eventstore.StreamID]bool)
	for c := range j.cursors {
		pinned[c.stream.id] = c.stream.end != nil
	}
	return pinned
}

// Reindex implements [eviction.Journal].
func (j *journal) Reindex() eviction.Usage {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.reindex()
}

func (j *journal) reindex() (usage eviction.Usage) {
	if j.counted {
		id, finishedAt := j.oldestFinished()
		usage = eviction.Usage{Oldest: finishedAt, Size: j.size, Surplus: max(0, j.size-j.liveSize-j.latestSize-j.nextLatestSize)}
		for c := range j.cursors {
			usage.Pinned = usage.Pinned || c.stream.id == id
		}
		for _, s := range j.unfinished {
			if j.canTrim(s) && (usage.Oldest.IsZero() || s.events[0].entry.written.Before(usage.Oldest)) {
				usage.Oldest, usage.Pinned = s.events[0].entry.written, false
			}
		}
	}
	j.indexStale = usage.Oldest.IsZero()
	j.store.evictable[j.class].Update(&j.evictionEntry, j, usage, j.store.options.MaxSize)
	return usage
}

// recordResult counts a finished stream, or an event of an endless one, among the
// journal's latest results.
func (j *journal) recordResult(size int64) {
	j.nextLatestSize += size
	if j.nextLatestSize >= eviction.MinLatestSize {
		j.latestSize, j.nextLatestSize, j.indexStale = j.nextLatestSize, 0, true
	}
}

// canTrim reports whether s is an endless stream with an event to evict. Only an
// owner can store a new floor; without one, the last event stays to show the gap.
func (j *journal) canTrim(s *stream) bool {
	return s.kind == eventstore.Endless && (len(s.events) > 1 || len(s.events) == 1 && j.checkWritable() == nil)
}

// evictFinished removes finished streams, oldest first, while isDue holds.
func (j *journal) evictFinished(isDue func(eventstore.StreamID, time.Time) bool) {
	dropDue := func(streams []*stream) []*stream {
		for len(streams) > 0 && isDue(streams[0].id, streams[0].end.written) {
			j.dropStream(streams[0])
			streams[0], streams = nil, streams[1:]
		}
		return streams
	}
	for len(j.packs) > 0 && isDue(j.oldestFinished()) {
		if rest := dropDue(j.packs[0].unpackStreams()); len(rest) > 0 {
			j.packs[0] = j.packStreams(rest)
			break
		}
		j.packs[0], j.packs = nil, j.packs[1:]
	}
	if len(j.packs) == 0 {
		j.finished = dropDue(j.finished)
	}
}

// trimEndless removes the events of endless streams, oldest first, while isDue holds.
func (j *journal) trimEndless(isDue func(eventstore.StreamID, time.Time) bool) {
	for _, s := range j.unfinished {
		for j.canTrim(s) && isDue(s.id, s.events[0].entry.written) {
			var deleteAfter uint64
			if j.checkWritable() == nil { // Redis must have the new floor before it loses the event
				j.reserveNumber().markMetadataChanged(s)
				deleteAfter = j.count
			}
			j.raiseFloor(s, s.events[0].seq, deleteAfter)
		}
	}
}

func (j *journal) dropStream(s *stream) {
	j.raiseFloor(s, s.lastSeq(), 0)
	if s.end != nil {
		j.releaseEntry(s.end, 0)
	}
	delete(j.streams, s.id)
	delete(j.unfinished, s.id)
	j.addSize(-streamOverhead)
}

// raiseFloor removes a stream's events up to floor. They stay in Redis until the
// write numbered deleteAfter is stored.
func (j *journal) raiseFloor(s *stream, floor eventstore.Seq, deleteAfter uint64) {
	n, _ := s.indexAfter(floor)
	for _, e := range s.events[:n] {
		j.addSize(-int64(e.size) - eventOverhead)
		j.releaseEntry(e.entry, deleteAfter)
	}
	clear(s.events[:n])
	s.floor, s.events = floor, s.events[n:]
}

// recordOutOfMemory records whether Redis rejected the last round for lack of memory.
func (s *Store) recordOutOfMemory(rejected bool) {
	if !rejected {
		s.fullSince.Store(nil)
	} else if s.fullSince.Load() == nil {
		s.fullSince.Store(new(time.Now()))
	}
}

// runMaintenance applies MaxAge, evicts if Redis is full, and packs what is left.
func (s *Store) runMaintenance() {
	trySignal(s.writer.ready) // to trim its cache
	now := time.Now()
	cutoff := now.Add(-s.options.MaxAge)
	s.evicting.Lock()
	s.newPass(cutoff).Expire(cutoff)
	if fullSince := s.fullSince.Load(); s.pieceRejected.Swap(false) || fullSince != nil {
		// Latest results wait until the writer has dropped any event that cannot fit.
		last := eviction.Surplus
		if fullSince != nil && now.Sub(*fullSince) > 2*s.rejectionTimeout() {
			last = eviction.Latest
		}
		s.newPass(time.Time{}).Shrink(s.Size()/4*3, last)
	} else {
		s.newPass(time.Time{}).Shrink(s.options.MaxSize, eviction.Latest) // opened and adopted journals add to the size
	}
	s.evicting.Unlock()

	journals := s.trackedJournals()
	for _, j := range journals {
		j.mu.Lock()
		expired := j.err != nil && j.failedAt.Before(cutoff)
		j.mu.Unlock()
		if expired {
			j.untrack()
		} else {
			j.compactIndex()
		}
	}
	if s.Err() != nil {
		return
	}
	_ = s.renewJournals(journals, s.journalRenewInterval()) // the writer reports a failure, and retries
	s.expireCatalog(now)
}
