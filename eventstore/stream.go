package eventstore

import (
	"fmt"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/internal/buffer"
)

// stream is an unfinished stream of the disk store. A finished one exists only in the log.
type stream struct {
	id         StreamID
	kind       StreamKind
	metadata   []byte
	last       Seq
	first      position // the oldest record that retention must keep
	tail       position // the newest record
	eventBytes int64    // what retention must keep, besides the state record
	cursors    []*cursor
}

var streamPool = sync.Pool{New: func() any { return new(stream) }}

func acquireStream(id StreamID, first position) *stream {
	s := streamPool.Get().(*stream)
	*s = stream{id: id, first: first, metadata: s.metadata[:0], cursors: s.cursors[:0]}
	return s
}

func releaseStream(s *stream) {
	clear(s.cursors)
	streamPool.Put(s)
}

// maxForcedSize is the size of final event that even a full store accepts, so
// that every stream can end.
const maxForcedSize = 4 << 10

// lockForWrite makes room for size bytes and takes j.mu. Unless force is set, it
// fails if the store is full or the disk rejects writes.
func (j *journal) lockForWrite(size int, force bool) error {
	if err := j.store.makeRoom(j, int64(size)); err != nil && !force {
		return err
	}
	j.mu.Lock()
	if !j.open {
		j.mu.Unlock()
		return ErrClosed
	}
	if j.compacted {
		j.compacted, j.indexStale = false, true
	}
	if err := j.prepareWrite(); err != nil && !force {
		j.mu.Unlock()
		return err
	}
	return nil
}

// lockStream is lockForWrite for a write to an unfinished stream.
func (j *journal) lockStream(id StreamID, size int, force bool) (*stream, error) {
	if err := j.lockForWrite(size, force); err != nil {
		return nil, err
	}
	s := j.streams[id]
	if s == nil {
		j.mu.Unlock()
		return nil, fmt.Errorf("write to stream %d: it is finished or unknown", id)
	}
	return s, nil
}

func (j *journal) Begin(kind StreamKind, metadata StreamMetadata) (StreamID, Cursor, error) {
	if err := j.lockForWrite(len(metadata), false); err != nil {
		return 0, nil, err
	}
	defer j.mu.Unlock()
	j.lastStream++
	s := acquireStream(j.lastStream, j.head().end())
	s.kind, s.metadata = kind, append(s.metadata, metadata...)
	j.streams[s.id] = s
	j.appendState(s)
	return s.id, j.subscribe(s, 0), nil
}

func (j *journal) appendState(s *stream) {
	j.scratch = s.encodeState(j.scratch)
	s.tail = j.appendRecord(record{kind: recordState, stream: s.id, seq: s.last, prevSeq: s.last, prev: s.tail}, j.scratch)
	j.scratch = buffer.Reset(j.scratch)
}

func (j *journal) SetMetadata(id StreamID, metadata StreamMetadata) error {
	s, err := j.lockStream(id, len(metadata), false)
	if err != nil {
		return err
	}
	defer j.mu.Unlock()
	s.metadata = append(s.metadata[:0], metadata...)
	j.appendState(s)
	_ = j.flush() // metadata is for crash recovery, so it is not delayed; the next event reports a failure
	return nil
}

func (j *journal) Append(id StreamID, event []byte) error {
	return j.writeEvent(id, recordEvent, [][]byte{event})
}

func (j *journal) AppendParts(id StreamID, parts [][]byte) error {
	return j.writeEvent(id, recordEvent, parts)
}

func (j *journal) Finish(id StreamID, event []byte) error {
	return j.writeEvent(id, recordFinal, [][]byte{event})
}

func (j *journal) FinishParts(id StreamID, parts [][]byte) error {
	return j.writeEvent(id, recordFinal, parts)
}

// writeEvent tries again if the disk is full, since that error lowers the size
// limit, and the second attempt evicts first.
func (j *journal) writeEvent(id StreamID, kind recordKind, parts [][]byte) error {
	err := j.tryWriteEvent(id, kind, parts)
	if err != nil && isNoSpace(err) {
		return j.tryWriteEvent(id, kind, parts)
	}
	return err
}

func (j *journal) tryWriteEvent(id StreamID, kind recordKind, parts [][]byte) error {
	size := totalSize(parts)
	s, err := j.lockStream(id, size, kind == recordFinal && size <= maxForcedSize)
	if err != nil {
		return err
	}
	defer j.mu.Unlock()
	r := record{kind: kind, stream: s.id, seq: s.last, prevSeq: s.last, prev: s.tail, size: size}
	if size > 0 {
		r.seq = max(s.last, Seq(j.store.meta.FirstID)) + 1
	}
	var at position
	if size <= ChunkSize {
		at = j.appendRecord(r, parts...)
	} else {
		at, err = j.writeRecord(r, parts)
		if err != nil {
			return err
		}
	}
	for _, c := range s.cursors {
		c.notify(r, at, parts)
	}
	head := j.head()
	if s.first < head.base {
		head.modified = time.Now() // a final record passes it on to the stream's first segment
	}
	j.applyToStream(s, r, at, head)
	if j.indexStale {
		j.reindex()
	}
	return nil
}

// applyToStream updates a stream with one of its records, written or recovered.
func (j *journal) applyToStream(s *stream, r record, at position, in *segment) {
	s.last, s.tail = r.seq, at
	end := at + position(r.encodedSize())
	switch {
	case r.kind == recordEvent && s.kind == Finite:
		s.eventBytes += r.encodedSize()
	case r.kind == recordEvent:
		j.recordResult(at, end)
	case r.kind == recordFinal:
		j.recordResult(s.first, end)
		in.indexFinal(s.id, at)
		if s.first < in.base {
			j.segments[max(0, findSegment(j.segments, s.first))].modified = in.modified
		}
		delete(j.streams, s.id)
		releaseStream(s)
	}
}
