package eventstore

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/agentbridge/agentbridge/internal/buffer"
)

// The layout of a segment, which docs/event-store.md describes.
const (
	segmentMagic = "agbrlog1"
	headerSize   = 41
)

// position is a byte offset in a journal's log, counted across its segments
// since the journal began. No record is at 0.
type position int64

type recordKind uint8

const (
	recordState  recordKind = iota + 1 // an unfinished stream's state and metadata
	recordEvent                        // an event
	recordFinal                        // a stream's end, with its last event if it has data
	recordCopy                         // a moved event, whose move a state record commits; for stream 0, a checkpoint
	recordPut                          // a keyed record: a length, the key, the value
	recordDelete                       // the key of a deleted record
)

// record is the header of one entry of the log. Those of a stream form a chain, newest
// first, so that reading the end of one stream touches no other.
type record struct {
	kind    recordKind
	stream  StreamID
	seq     Seq // the stream's last event, this record included
	prevSeq Seq // the stream's last event before this record
	prev    position
	size    int // of its data
}

func (r record) isEvent() bool { return r.seq != r.prevSeq }

func (r record) encodedSize() int64 { return headerSize + int64(r.size) }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// beginChecksum returns the checksum of the start of a record, which is at least its
// header. The seed is the record's position, so that a record is valid only where it was written.
func beginChecksum(at position, start []byte) uint32 {
	return crc32.Update(uint32(at), castagnoli, start[crc32.Size:])
}

// appendHeader appends a record's header, whose checksum [setChecksum] then fills in.
func (r record) appendHeader(dst []byte) []byte {
	dst = append(buffer.Grow(dst, headerSize), 0, 0, 0, 0)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(r.size))
	dst = append(dst, byte(r.kind))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.stream))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.seq))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.prevSeq))
	return binary.LittleEndian.AppendUint64(dst, uint64(r.prev))
}

// setChecksum completes the header of a record that consists of start and then rest.
func setChecksum(at position, start []byte, rest ...[]byte) {
	sum := beginChecksum(at, start)
	for _, part := range rest {
		sum = crc32.Update(sum, castagnoli, part)
	}
	binary.LittleEndian.PutUint32(start, sum)
}

func totalSize(parts [][]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}

func appendParts(dst []byte, parts [][]byte) []byte {
	dst = buffer.Grow(dst, totalSize(parts))
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return dst
}

// decodeHeader reports false for bytes that cannot be the header of a record at
// this position.
func decodeHeader(header []byte, at position) (r record, valid bool) {
	r = record{
		kind:    recordKind(header[8]),
		stream:  StreamID(binary.LittleEndian.Uint64(header[9:])),
		seq:     Seq(binary.LittleEndian.Uint64(header[17:])),
		prevSeq: Seq(binary.LittleEndian.Uint64(header[25:])),
		prev:    position(binary.LittleEndian.Uint64(header[33:])),
		size:    int(binary.LittleEndian.Uint32(header[4:])),
	}
	return r, r.size >= 0 && recordState <= r.kind && r.kind <= recordDelete && 0 <= r.prev && r.prev < at && r.prevSeq <= r.seq
}

// stateSize is the part of a state record's data that precedes the metadata.
const stateSize = 17

func (s *stream) encodeState(dst []byte) []byte {
	dst = append(dst, byte(s.kind))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(s.first))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(s.eventBytes))
	return append(dst, s.metadata...)
}

func (s *stream) decodeState(data []byte) {
	if len(data) < stateSize {
		return
	}
	s.kind = StreamKind(data[0])
	s.first = position(binary.LittleEndian.Uint64(data[1:]))
	s.eventBytes = int64(binary.LittleEndian.Uint64(data[9:]))
	s.metadata = append(s.metadata[:0], data[stateSize:]...)
}

// appendPutKey appends what precedes the value in a put record's data.
func appendPutKey(dst []byte, key string) []byte {
	return append(binary.LittleEndian.AppendUint32(dst, uint32(len(key))), key...)
}

func decodePut(data []byte) (key string, value []byte, ok bool) {
	if len(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return "", nil, false
	}
	end := 4 + binary.LittleEndian.Uint32(data)
	return string(data[4:end]), data[end:], true
}
