package redisstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"

	"github.com/agentbridge/agentbridge/eventstore"
)

// format is the version of all that this file describes; see docs/replicas.md.
const format = "1"

// The keys that belong to no journal.
const (
	headerKey  = "store"    // hash: format, secret
	catalogKey = "journals" // sorted set: names by expiry
	nodesKey   = "nodes"    // set: the nodes whose journals have not been adopted
)

func (s *Store) leaseKey(node string) string { return s.Key("node:" + node) }

func (s *Store) queueKey(name string) string { return s.Key("{" + name + "}:mail") }

// journalKeys returns the hash and the stream of a journal, which share a slot.
func (s *Store) journalKeys(name string) []string {
	return []string{s.Key("{" + name + "}:state"), s.Key("{" + name + "}:events")}
}

// The fields of a journal's hash. Those that end in a colon are prefixes.
const (
	fieldOwner    = "owner"   // empty once closed
	fieldAt       = "at"      // the position of the last write
	fieldTracker  = "tracker" // the node that counts it against its size limit
	fieldPartial  = "partial" // a split event whose last piece is not stored; see parsePartial
	fieldClass    = "class"
	fieldLost     = "lost" // set when Redis has, or may have, lost writes
	fieldRecord   = "r:"   // by key
	fieldMetadata = "n:"   // by unfinished stream; see appendMetadata
	fieldIndex    = "i:"   // by position: when it was written, then its marks
)

// position names a write, and is the id of the stream entry with its events.
// One counter numbers a journal's streams, events and writes. An epoch is where
// an owner started it, which is past Redis's clock, so that no number is
// reused even if Redis loses writes.
type position struct{ epoch, count uint64 }

// countsPerMicrosecond is far more than an owner can use.
const countsPerMicrosecond = 64

func (p position) String() string {
	var memory [41]byte
	return string(strconv.AppendUint(append(strconv.AppendUint(memory[:0], p.epoch, 10), '-'), p.count, 10))
}

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.epoch, q.epoch), cmp.Compare(p.count, q.count))
}

var errDamaged = errors.New("the journal is damaged")

func parsePosition(text string) (p position, err error) {
	epoch, count, _ := strings.Cut(text, "-")
	p.epoch, err = strconv.ParseUint(epoch, 10, 64)
	if err == nil {
		p.count, err = strconv.ParseUint(count, 10, 64)
	}
	return p, err
}

// mark describes an event of a write, or the end of a stream, or both.
type mark struct {
	stream        eventstore.StreamID
	seq, previous eventstore.Seq // the chain shows a missing event
	size          uint64         // 0 if there is no event
	last          bool
	split         bool // the event is in pieces; see pieceSize
}

// splitFlag is a bit of a mark's last number, above any size. A release without
// split events rejects such a mark as damaged.
const splitFlag = 1 << 40

func (m mark) appendTo(dst []byte) []byte {
	sizeAndLast := m.size << 1
	if m.last {
		sizeAndLast |= 1
	}
	if m.split {
		sizeAndLast |= splitFlag
	}
	for _, n := range [...]uint64{uint64(m.stream), uint64(m.seq) - uint64(m.stream), uint64(m.previous), sizeAndLast} {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// varintReader reads unsigned varints.
type varintReader struct {
	rest []byte
	err  error
}

func (r *varintReader) readUvarint() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.err = nil, errDamaged
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *varintReader) readMark() mark {
	stream, offset, previous, sizeAndLast := r.readUvarint(), r.readUvarint(), r.readUvarint(), r.readUvarint()
	return mark{eventstore.StreamID(stream), eventstore.Seq(stream + offset), eventstore.Seq(previous), sizeAndLast &^ splitFlag >> 1, sizeAndLast&1 == 1, sizeAndLast&splitFlag != 0}
}

// appendMetadata encodes an unfinished stream: its kind, its floor and its metadata.
func appendMetadata(dst []byte, s *stream) []byte {
	return append(binary.AppendUvarint(binary.AppendUvarint(dst, uint64(s.kind)), uint64(s.floor)), s.metadata...)
}
