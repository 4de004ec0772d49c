package redisstore

import (
	"bytes"
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
)

// pack is the index of a run of finished streams, at a few bytes an event. It
// exists only in memory, and is never modified.
type pack struct {
	low, high eventstore.StreamID // the range of its ids
	first     eventstore.StreamID // the stream that finished first
	oldest    int64               // when its first stream finished, in Unix milliseconds
	cost      int
	ids, data []byte   // varints, most of them differences
	shared    []*entry // the entries that are split, or that streams outside it use too; data describes the rest
}

// maxPackCost bounds the work of unpacking, unless one stream costs more.
const maxPackCost = 256

func (s *stream) indexCost() int { return 1 + len(s.events) }

// How a pack refers to an entry. Higher numbers count back through the entries
// that it has named so far.
const (
	ownEntry = iota // its position and time follow
	nextSharedEntry
	lastEntry
)

// compactIndex packs the finished streams that are stored. Writes proceed between packs.
func (j *journal) compactIndex() {
	if !j.packNext() {
		return
	}
	for j.packNext() {
		continue
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	// Neither a map nor a slice shrinks by itself.
	j.streams, j.finished = maps.Collect(maps.All(j.streams)), append([]*stream(nil), j.finished...)
}

// packNext adds to the last pack, or starts one. It reports false if no stream was ready.
func (j *journal) packNext() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	ready := func() bool { return len(j.finished) > 0 && uint64(j.finished[0].endSeq) <= j.stored }
	if !ready() {
		return false
	}
	var streams []*stream
	var cost int
	if last := len(j.packs) - 1; last >= 0 && j.packs[last].cost < maxPackCost {
		streams, cost = j.packs[last].unpackStreams(), j.packs[last].cost
		j.packs = j.packs[:last]
	}
	for cost < maxPackCost && ready() {
		s := j.finished[0]
		streams, cost, j.finished = append(streams, s), cost+s.indexCost(), j.finished[1:]
		delete(j.streams, s.id)
	}
	j.packs = append(j.packs, j.packStreams(streams))
	return true
}

// packStreams takes over the streams' references to their entries. It modifies neither, so
// their cursors stay valid.
func (j *journal) packStreams(streams []*stream) *pack {
	uses := make(map[*entry]int, len(streams))
	for _, s := range streams {
		uses[s.end]++
		for _, e := range s.events {
			uses[e.entry]++
		}
	}
	p := &pack{first: streams[0].id, low: streams[0].id, oldest: streams[0].end.written.UnixMilli()}
	put := func(varintReader ...uint64) {
		for _, n := range varintReader {
			p.data = binary.AppendUvarint(p.data, n)
		}
	}
	named, epoch, written := make(map[*entry]int, len(uses)), uint64(0), p.oldest
	putEntry := func(e *entry, seq eventstore.Seq) {
		if i, ok := named[e]; ok {
			put(lastEntry + uint64(len(named)-1-i))
			return
		}
		named[e] = len(named)
		if uses[e] < e.refCount || e.deleteAfter > j.stored || e.split {
			put(nextSharedEntry)
			p.shared = append(p.shared, e)
			return
		}
		put(ownEntry, e.at.epoch^epoch, e.at.count-uint64(seq), uint64(e.written.UnixMilli()^written))
		epoch, written = e.at.epoch, e.written.UnixMilli()
	}
	var id eventstore.StreamID
	for _, s := range streams {
		p.ids, id = binary.AppendUvarint(p.ids, uint64(s.id^id)), s.id
		p.low, p.high, p.cost = min(p.low, id), max(p.high, id), p.cost+s.indexCost()
		put(uint64(s.floor), uint64(len(s.events)))
		seq := eventstore.Seq(id)
		for _, e := range s.events {
			put(uint64(e.seq-seq), uint64(e.offset), uint64(e.size))
			seq = e.seq
			putEntry(e.entry, seq)
		}
		put(uint64(s.endSeq - seq))
		putEntry(s.end, s.endSeq)
	}
	p.ids, p.data = bytes.Clone(p.ids), bytes.Clone(p.data)
	return p
}

// streamIDs yields the ids of p's streams, the first to finish first.
func (p *pack) streamIDs() iter.Seq[eventstore.StreamID] {
	return func(yield func(eventstore.StreamID) bool) {
		var id eventstore.StreamID
		for r := (varintReader{rest: p.ids}); len(r.rest) > 0; {
			id ^= eventstore.StreamID(r.readUvarint())
			if !yield(id) {
				return
			}
		}
	}
}

// unpackStreams returns a copy of p's streams, to read or to replace p.
func (p *pack) unpackStreams() (streams []*stream) {
	r, shared, epoch, written := varintReader{rest: p.data}, p.shared, uint64(0), p.oldest
	var named []*entry
	own := map[*entry]bool{}
	nextEntry := func(seq eventstore.Seq, size uint32) (e *entry) {
		switch reference := r.readUvarint(); reference {
		case ownEntry:
			epoch ^= r.readUvarint()
			e = &entry{at: position{epoch, uint64(seq) + r.readUvarint()}}
			written ^= int64(r.readUvarint())
			e.written, own[e], named = time.UnixMilli(written), true, append(named, e)
		case nextSharedEntry:
			e, shared, named = shared[0], shared[1:], append(named, shared[0])
		default:
			e = named[len(named)-1-int(reference-lastEntry)]
		}
		if own[e] {
			e.refCount, e.size = e.refCount+1, max(e.size, uint64(size))
		}
		return e
	}
	for id := range p.streamIDs() {
		s, seq := &stream{id: id, floor: eventstore.Seq(r.readUvarint())}, eventstore.Seq(id)
		s.events = make([]event, r.readUvarint())
		for i := range s.events {
			seq += eventstore.Seq(r.readUvarint())
			offset, size := uint32(r.readUvarint()), uint32(r.readUvarint())
			s.events[i] = event{seq, nextEntry(seq, offset+size), offset, size}
		}
		s.endSeq = seq + eventstore.Seq(r.readUvarint())
		s.end = nextEntry(s.endSeq, 0)
		streams = append(streams, s)
	}
	return streams
}

// findStream returns a stream to read, or nil.
func (j *journal) findStream(id eventstore.StreamID) *stream {
	if s := j.streams[id]; s != nil {
		return s
	}
	for _, p := range j.packs {
		if id < p.low || id > p.high {
			continue
		}
		if i := slices.Index(slices.Collect(p.streamIDs()), id); i >= 0 {
			return p.unpackStreams()[i]
		}
	}
	return nil
}
