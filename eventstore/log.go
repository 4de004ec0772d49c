package eventstore

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/agentbridge/agentbridge/internal/buffer"
)

// Records are buffered in journal.pending, and the first cursor that needs one
// stored writes them all. Without a cursor, one of these limits triggers the write.
const (
	maxPending = 256 << 10
	flushDelay = 5 * time.Millisecond
)

const minSegmentSize, maxSegmentSize = 16 << 10, 16 << 20

// The caller of each method in this file but flushInBackground holds j.mu.

func (j *journal) head() *segment { return j.segments[len(j.segments)-1] }

// prepareWrite flushes and rotates as needed before a record is appended.
func (j *journal) prepareWrite() error {
	if j.failed || len(j.pending) >= maxPending {
		if err := j.flush(); err != nil {
			return err
		}
	}
	// Eviction drops whole segments, so each is a small part of its journal.
	if j.head().size < min(max(j.size/4, minSegmentSize), j.store.segmentSize) {
		return nil
	}
	if err := j.rotateSegment(); err != nil {
		return err
	}
	return j.moveSlowStreams()
}

// appendRecord buffers a record whose data is the concatenation of parts, and
// returns its position.
func (j *journal) appendRecord(r record, parts ...[]byte) position {
	head := j.head()
	at := head.end()
	r.size = totalSize(parts)
	start := len(j.pending)
	j.pending = appendParts(r.appendHeader(j.pending), parts)
	setChecksum(at, j.pending[start:])
	j.growSegment(head, r.encodedSize())
	if j.flushTimer == nil {
		j.flushTimer = time.AfterFunc(flushDelay, j.flushInBackground)
	} else if !j.flushArmed {
		j.flushTimer.Reset(flushDelay)
	}
	j.flushArmed = true
	return at
}

// writeRecord writes a large record from the caller's memory, without buffering
// it. After an error the log is as it was.
func (j *journal) writeRecord(r record, parts [][]byte) (at position, err error) {
	if err := j.flush(); err != nil {
		return 0, err
	}
	head := j.head()
	at = head.end()
	j.scratch = r.appendHeader(j.scratch)
	setChecksum(at, j.scratch, parts...)
	err = j.writeAtEnd(j.scratch, parts)
	j.scratch = buffer.Reset(j.scratch)
	if errors.Is(err, fs.ErrNotExist) && j.restoreLog() == nil {
		r.prev = j.streams[r.stream].tail
		return j.writeRecord(r, parts)
	}
	if err != nil {
		_ = os.Truncate(j.segmentPath(head), head.size) // else the next write overwrites it
		return 0, j.store.recordWriteError(err)
	}
	j.growSegment(head, r.encodedSize())
	j.written, head.modified = head.end(), time.Now()
	return at, nil
}

func (j *journal) growSegment(s *segment, delta int64) {
	s.size += delta
	j.addSize(delta)
	j.markDirty()
}

func (j *journal) rotateSegment() error {
	if err := j.flush(); err != nil {
		return err
	}
	previous := j.head()
	j.startSegment(previous.end())
	j.appendCheckpoint(previous)
	return nil
}

// startSegment requires that nothing is pending.
func (j *journal) startSegment(base position) {
	j.closeFile()
	s := &segment{base: base, created: time.Now(), modified: time.Now()}
	j.segments, j.written, j.indexStale = append(j.segments, s), base, true
	j.pending = append(j.pending, segmentMagic...)
	j.growSegment(s, int64(len(segmentMagic)))
}

// flush writes the pending records to the kernel. After a failure they all stay
// pending, and the next attempt overwrites whatever part was written.
func (j *journal) flush() error {
	if len(j.pending) == 0 {
		return nil
	}
	err := j.writeAtEnd(j.pending, nil)
	if errors.Is(err, fs.ErrNotExist) && j.restoreLog() == nil {
		err = j.writeAtEnd(j.pending, nil)
	}
	j.setFailed(err != nil)
	if err == nil {
		head := j.head()
		j.written, j.pending, head.modified = head.end(), buffer.Reset(j.pending), time.Now()
	} else {
		err = j.store.recordWriteError(err)
	}
	if j.indexStale {
		j.reindex()
	}
	return err
}

func (j *journal) setFailed(failed bool) {
	if failed == j.failed {
		return
	}
	j.failed = failed
	if failed {
		j.store.health.failedJournals.Add(1)
	} else {
		j.store.health.failedJournals.Add(-1)
		j.store.recordWriteSuccess()
	}
}

// writeAtEnd writes first and then rest at j.written, which it does not advance.
func (j *journal) writeAtEnd(first []byte, rest [][]byte) (err error) {
	head, file := j.head(), j.file
	offset := int64(j.written - head.base)
	if file == nil {
		mode := os.O_WRONLY
		if offset == 0 { // else a deleted segment would come back with a hole
			mode |= os.O_CREATE
		}
		file, err = os.OpenFile(j.segmentPath(head), mode, 0o600)
		if err != nil {
			return err
		}
		if j.store.files.tryAcquire() {
			j.file = file
		} else {
			defer file.Close()
		}
	}
	n, err := file.WriteAt(first, offset)
	for i := 0; i < len(rest) && err == nil; i++ {
		offset += int64(n)
		n, err = file.WriteAt(rest[i], offset)
	}
	return err
}

func (j *journal) flushInBackground() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flushArmed = false
	_ = j.flush() // the store logs it, and the next write or sync pass retries
}

func (j *journal) closeFile() {
	if j.file != nil {
		_ = j.file.Close() // fsync reports what failed to reach the disk
		j.file = nil
		j.store.files.release()
	}
}

// newLogReader returns a reader of the records written so far.
func (j *journal) newLogReader() logReader {
	return logReader{journal: j, segments: j.segments, end: j.written}
}
