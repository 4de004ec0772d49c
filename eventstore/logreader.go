package eventstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/agentbridge/agentbridge/internal/buffer"
)

var (
	// errDamaged reports bytes that are not the expected record.
	errDamaged = fmt.Errorf("%w: the log is damaged", ErrGap)
	// errSegmentDeleted reports a segment that was evicted, or deleted by another program.
	errSegmentDeleted = fmt.Errorf("%w", ErrGap)
)

// logReader reads a snapshot of a journal's log. Written records never change, so
// it needs no lock.
type logReader struct {
	journal   *journal
	segments  []*segment
	end       position
	unwritten []byte // the records after end, if a flush has failed

	file        *os.File // counts against the store's file limit
	fileSegment *segment
	window      []byte
	windowAt    position
}

// windowSize is the least that is read at once: a stream's records tend to be adjacent.
const windowSize = 32 << 10

// release closes the file and frees the buffer. The reader stays usable.
func (r *logReader) release() {
	r.closeFile()
	r.window = buffer.Reset(r.window)
}

func (r *logReader) closeFile() {
	if r.file != nil {
		_ = r.file.Close() // it was only read
		r.journal.store.files.release()
	}
	r.file, r.fileSegment = nil, nil
}

// partialRecord is a record whose data has been read up to offset.
type partialRecord struct {
	record
	at               position
	offset           int
	sum, expectedSum uint32
}

func (r *logReader) readHeader(at position) (partialRecord, error) {
	header, err := r.readBytes(at, headerSize)
	if err != nil {
		return partialRecord{}, err
	}
	rec, valid := decodeHeader(header, at)
	if _, limit := r.locate(at); !valid || at+position(rec.encodedSize()) > limit {
		return partialRecord{}, errDamaged
	}
	return partialRecord{record: rec, at: at, sum: beginChecksum(at, header), expectedSum: binary.LittleEndian.Uint32(header)}, nil
}

// readData returns up to maxSize more bytes of p's data, valid until the reader's
// next use. It verifies the checksum before it returns the last of them.
func (r *logReader) readData(p *partialRecord, maxSize int) (data []byte, err error) {
	if size := min(p.size-p.offset, maxSize); size > 0 {
		data, err = r.readBytes(p.at+headerSize+position(p.offset), size)
		if err != nil {
			return nil, err
		}
	}
	sum := crc32.Update(p.sum, castagnoli, data)
	if p.offset+len(data) == p.size && sum != p.expectedSum {
		return nil, errDamaged
	}
	p.sum, p.offset = sum, p.offset+len(data)
	return data, nil
}

// verifyData reads the rest of p's data in chunks, for its checksum.
func (r *logReader) verifyData(p *partialRecord) error {
	for {
		if _, err := r.readData(p, ChunkSize); err != nil || p.offset == p.size {
			return err
		}
	}
}

// locate returns the segment that holds a position, or nil, and the end of the
// readable bytes there.
func (r *logReader) locate(at position) (*segment, position) {
	i := findSegment(r.segments, at)
	switch {
	case i < 0:
		return nil, 0
	case i+1 < len(r.segments):
		return r.segments[i], r.segments[i+1].base
	case at >= r.end:
		return r.segments[i], r.end + position(len(r.unwritten))
	}
	return r.segments[i], r.end
}

func (r *logReader) readBytes(at position, size int) ([]byte, error) {
	end := at + position(size)
	if at >= r.end && end <= r.end+position(len(r.unwritten)) {
		return r.unwritten[at-r.end : end-r.end], nil
	}
	if at < r.windowAt || end > r.windowAt+position(len(r.window)) {
		if err := r.fillWindow(at, end); err != nil {
			return nil, err
		}
	}
	return r.window[at-r.windowAt : end-r.windowAt], nil
}

// fillWindow reads the range [from, to), and ahead in the direction of the reads.
func (r *logReader) fillWindow(from, to position) error {
	s, limit := r.locate(from)
	switch {
	case s == nil:
		return ErrGap
	case to > limit:
		return errDamaged
	case len(r.window) == 0 || from < r.windowAt:
		from = max(s.base, from-windowSize*3/4)
	}
	size := int(min(max(to, from+windowSize), limit) - from)
	r.window = buffer.Grow(r.window[:0], size)[:size]
	n, err := r.readSegment(s, r.window, int64(from-s.base))
	r.window, r.windowAt = r.window[:n], from
	switch {
	case from+position(n) >= to:
		return nil
	case errors.Is(err, io.EOF):
		return errDamaged
	case errors.Is(err, fs.ErrNotExist):
		return errSegmentDeleted
	}
	return r.journal.store.reportReadError(err)
}

func (r *logReader) readSegment(s *segment, dst []byte, offset int64) (int, error) {
	if r.fileSegment == s {
		return r.file.ReadAt(dst, offset)
	}
	r.closeFile()
	file, err := openShared(r.journal.segmentPath(s), os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	if r.journal.store.files.tryAcquire() {
		r.file, r.fileSegment = file, s
	} else {
		defer file.Close()
	}
	return file.ReadAt(dst, offset)
}

// scanRecords calls visit with each intact record that starts in [from, to), and
// with its data unless it is an event. After damage it searches for the next
// record byte by byte.
func (r *logReader) scanRecords(from, to position, visit func(at position, r record, data []byte)) error {
	for at := from; at < to; {
		var data []byte
		p, err := r.readHeader(at)
		if err == nil && p.isEvent() {
			err = r.verifyData(&p)
		} else if err == nil {
			data, err = r.readData(&p, p.size)
		}
		if errors.Is(err, errDamaged) {
			at++
			continue
		} else if err != nil {
			return err
		}
		visit(at, p.record, data)
		at += position(p.encodedSize())
	}
	return nil
}

// findEvents returns the positions of a stream's events that follow after, oldest
// first. Tail is the stream's newest record. It verifies the checksum of each
// record whose data has at most maxVerifiedSize bytes.
func (r *logReader) findEvents(id StreamID, tail position, after Seq, maxVerifiedSize int) ([]position, error) {
	var positions []position
	for at := tail; ; {
		p, err := r.readHeader(at)
		if err == nil && p.size <= maxVerifiedSize {
			err = r.verifyData(&p)
		}
		switch {
		case err != nil:
			return nil, err
		case p.stream != id:
			return nil, errDamaged
		case p.seq < after:
			return nil, ErrGap // the client saw an event that a power failure lost
		case p.seq > after && p.isEvent():
			positions = append(positions, at)
		}
		if p.seq == after || p.prevSeq == after {
			slices.Reverse(positions)
			return positions, nil
		}
		at = p.prev
	}
}
