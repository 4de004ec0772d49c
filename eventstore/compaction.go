package eventstore

import (
	"bytes"
	"errors"
	"math"
	"os"
	"time"
)

// maxUnwrittenCopy bounds the live data that is held in memory while its segment
// is deleted from a full disk.
const maxUnwrittenCopy = 16 << 20

// evictOldest drops the oldest segment if it was last modified before cutoff and
// that frees enough to justify the copying, and reports whether it did.
func (j *journal) evictOldest(cutoff time.Time, batch *evictionBatch) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	defer j.reindex()
	if len(j.segments) == 0 {
		return false
	}
	if err := j.load(); err != nil {
		j.compacted = true // load has logged the error
		return j.deleted
	}
	defer j.unloadIfClosed()
	j.compacted = !j.hasGarbage()
	if j.compacted || !j.segments[0].modified.Before(cutoff) {
		return false
	}
	if err := j.dropOldest(batch); err != nil {
		if j.store.Err() == nil {
			j.store.options.Logger.Warn("cannot compact the event log", "directory", j.dir(), "error", err)
		}
		return false
	}
	j.compacted = !j.hasGarbage()
	return true
}

// hasGarbage includes a margin, without which a log of live data would be copied forever.
func (j *journal) hasGarbage() bool {
	live := j.liveSize()
	return j.size-live > live/4+headerSize
}

// liveSize returns the bytes that eviction must keep: keyed records and unfinished streams.
func (j *journal) liveSize() (size int64) {
	for key, r := range j.records {
		size += int64(headerSize + 4 + len(key) + len(r.value))
	}
	for _, s := range j.streams {
		size += s.eventBytes + int64(headerSize+stateSize+len(s.metadata))
	}
	return size
}

// dropOldest copies the live data of the oldest segment to the end of the log, and
// adds the segment to batch. On a full disk it deletes the segment first and writes
// the copy afterwards, so that space is freed without writing.
func (j *journal) dropOldest(batch *evictionBatch) error {
	flush := func() error {
		err := j.flush()
		if isNoSpace(err) && j.liveSize() <= maxUnwrittenCopy {
			return nil
		}
		return err
	}
	if err := flush(); err != nil {
		return err
	}
	oldest, log := j.segments[0], j.newLogReader()
	defer log.release()
	log.unwritten = bytes.Clone(j.pending)
	if oldest == j.head() {
		j.pending = j.pending[:0] // it belongs to the segment that is dropped
		j.startSegment(oldest.end())
	}
	for key, r := range j.records {
		if r.at < oldest.end() {
			j.appendPut(key, r.value)
			j.movedUpTo = j.head().end()
		}
	}
	for _, s := range j.streams {
		if s.first < oldest.end() {
			if err := j.moveStream(s, &log, flush); err != nil {
				return err
			}
		}
	}
	if err := flush(); err != nil || j.segments[0] != oldest { // restoreLog has replaced the log
		return err
	}
	log.release()
	j.segments, oldest.blocks = j.segments[1:], nil
	j.addSize(-oldest.size)
	if j.failed {
		_ = os.Remove(j.segmentPath(oldest)) // the batch tries again, and logs the error
		_ = j.flush()                        // the sync pass tries again
	}
	batch.moved = append(batch.moved, syncTarget{j, min(j.movedUpTo, j.written)})
	batch.paths = append(batch.paths, j.segmentPath(oldest))
	return nil
}

// moveSlowStreams moves streams out of the older half of the log, so that a long
// call's first events are not evicted just after it finishes. It skips those that
// fill much of the log, whose copy would cost more than it saves.
func (j *journal) moveSlowStreams() error {
	end, log := j.head().end(), j.newLogReader()
	defer log.release()
	middle := end - (end-j.segments[0].base)/2
	for _, s := range j.streams {
		span := int64(end - s.first)
		if s.kind == Finite && s.first < middle && span > 2*j.store.segmentSize && s.eventBytes < span/8/int64(len(j.streams)) {
			if err := j.moveStream(s, &log, j.flush); err != nil {
				return err
			}
		}
	}
	return nil
}

// moveStream rewrites an unfinished stream at the end of the log, with the same
// event numbers. Of an endless or damaged stream only the state record moves. It
// calls flush whenever the pending buffer is full.
func (j *journal) moveStream(s *stream, log *logReader, flush func() error) (err error) {
	var events []position
	if s.kind == Finite {
		events, err = log.findEvents(s.id, s.tail, 0, math.MaxInt)
		if err != nil && !errors.Is(err, ErrGap) {
			return err
		}
	}
	first, tail, eventBytes := j.head().end(), s.tail, int64(0)
	for _, at := range events {
		p, err := log.readHeader(at)
		if err != nil {
			return err
		}
		data, err := log.readData(&p, p.size)
		if err != nil {
			return err
		}
		p.kind, p.prev = recordCopy, tail
		tail, eventBytes = j.appendRecord(p.record, data), eventBytes+p.encodedSize()
		if len(j.pending) >= maxPending {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	s.first, s.tail, s.eventBytes = first, tail, eventBytes
	j.appendState(s)
	j.movedUpTo = j.head().end()
	for _, c := range s.cursors {
		c.tail, c.moved = s.tail, true
	}
	return nil
}
