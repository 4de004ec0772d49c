package redisstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/eventstore/internal/eviction"
)

// journal is an [eventstore.Journal]: an index in memory, and the writes that
// Redis has yet to acknowledge.
type journal struct {
	store         *Store
	name          string
	keys          []string
	class         eventstore.Class
	view          bool
	rolledBack    bool
	partial       *entry // a split event that a previous owner did not complete
	evictionEntry eviction.Entry[*journal]

	mu        sync.Mutex
	progress  sync.Cond // a write has succeeded or failed, or the journal has failed
	err       error
	closing   bool
	failedAt  time.Time
	renewedAt time.Time // when the keys' lifetime was last extended

	count, stored uint64   // the last number assigned, and the last that Redis has
	sealed        position // of the last batch that was sealed
	unsent        []*batch // only the last can be unsealed
	queued        bool     // it is in the writer's queue
	expiring      bool     // the stream of events has been given a lifetime

	records        map[string][]byte
	streams        map[eventstore.StreamID]*stream
	unfinished     map[eventstore.StreamID]*stream
	packs          []*pack   // finished streams, the first to finish first
	finished       []*stream // those that finished later, and are still in streams
	cursors        map[*cursor]struct{}
	size           int64
	counted        bool     // size is part of the store's
	unused         []*entry // to be deleted from Redis
	deletionQueued bool     // it is in store.garbage

	// Parts of size: the unfinished streams without the events of endless ones,
	// the latest results, and the results that will replace those.
	liveSize, latestSize, nextLatestSize int64
	indexStale                           bool // the next result must call reindex
}

type stream struct {
	id             eventstore.StreamID
	kind           eventstore.StreamKind
	metadata       []byte
	liveSize       int64          // its part of journal.liveSize
	floor          eventstore.Seq // the events up to this one are gone
	events         []event
	end            *entry // the write that finished it
	endSeq         eventstore.Seq
	metadataStored bool   // Redis has, or is being sent, its metadata
	lastBatch      *batch // the last batch that lists it
	metadataBatch  *batch // the last batch that changes its metadata
	readers        []*cursor
}

type event struct {
	seq          eventstore.Seq
	entry        *entry
	offset, size uint32
}

// entry is the events of one write. It stays in Redis while a stream refers to it.
type entry struct {
	at          position // zero until its batch is sealed
	written     time.Time
	size        uint64
	split       bool // it is one event in pieces, of which the last is at the position at
	refCount    int
	deleteAfter uint64                 // once unused, it may go when this number is stored
	cached      atomic.Pointer[[]byte] // never modified
}

// What a stream and an event cost in Redis beside their data, at most.
const (
	streamOverhead = 320
	eventOverhead  = 64
)

func (s *Store) newJournal(name string) *journal {
	j := &journal{
		store: s, name: name, keys: s.journalKeys(name), records: map[string][]byte{},
		streams: map[eventstore.StreamID]*stream{}, unfinished: map[eventstore.StreamID]*stream{}, cursors: map[*cursor]struct{}{},
	}
	j.progress.L = &j.mu
	return j
}

// lastSeq returns the number of the stream's last event, or 0.
func (s *stream) lastSeq() eventstore.Seq {
	if len(s.events) == 0 {
		return s.floor
	}
	return s.events[len(s.events)-1].seq
}

// indexAfter returns the index of the first event after seq.
func (s *stream) indexAfter(seq eventstore.Seq) (i int, exact bool) {
	i, exact = slices.BinarySearchFunc(s.events, seq, func(e event, seq eventstore.Seq) int { return cmp.Compare(e.seq, seq) })
	if exact {
		i++
	}
	return i, exact
}

var (
	errFenced = fmt.Errorf("%w: another node has taken it over", eventstore.ErrClosed)
	errLost   = fmt.Errorf("%w: Redis has lost some of it", eventstore.ErrClosed)
)

func (j *journal) Err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.err
}

func (j *journal) checkWritable() error {
	if j.err == nil && (j.closing || j.view) {
		return eventstore.ErrClosed
	}
	return j.err
}

// failWith makes every later operation fail, and drops the unsent writes.
func (j *journal) failWith(cause error) {
	if j.err != nil {
		return
	}
	j.err, j.failedAt = cause, time.Now()
	for _, b := range j.unsent {
		j.store.releaseBatch(b)
	}
	j.unsent = nil
	j.progress.Broadcast()
	for c := range j.cursors {
		trySignal(c.ready)
	}
}

// awaitStored waits until Redis has every write numbered up to count, or ctx ends.
// It returns the writer's error at the first failed round after outageTimeout.
func (j *journal) awaitStored(ctx context.Context, count uint64, outageTimeout time.Duration) error {
	if j.stored >= count {
		return nil
	}
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.progress.Broadcast()
		})()
	}
	for start := time.Now(); j.stored < count; j.progress.Wait() {
		if err := cmp.Or(j.err, ctx.Err()); err != nil {
			return err
		}
		if err := j.store.writer.failure.Load(); err != nil && time.Since(start) >= outageTimeout {
			return *err
		}
	}
	return nil
}

func (j *journal) Put(key string, value []byte) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.checkWritable(); err != nil {
		return err
	}
	value = bytes.Clone(value)
	if value == nil {
		delete(j.records, key)
	} else {
		j.records[key] = value
	}
	j.reserveNumber().setField(fieldRecord+key, value)
	return nil
}

func (j *journal) Flush(ctx context.Context) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.awaitStored(ctx, j.count, j.store.options.Lease)
}

func (j *journal) Get(key string) []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.records[key]
}

func (j *journal) Begin(kind eventstore.StreamKind, metadata eventstore.StreamMetadata) (eventstore.StreamID, eventstore.Cursor, error) {
	roomErr := j.makeRoom(streamOverhead)
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := cmp.Or(j.checkWritable(), j.store.Err(), roomErr); err != nil {
		return 0, nil, err
	}
	b := j.reserveNumber()
	s := j.addStream(eventstore.StreamID(j.count))
	s.kind, s.metadata = kind, bytes.Clone(metadata)
	b.markMetadataChanged(s)
	return s.id, j.newCursor(s, 0), nil
}

func (j *journal) addStream(id eventstore.StreamID) *stream {
	s := &stream{id: id, liveSize: streamOverhead}
	j.liveSize += streamOverhead
	j.streams[id], j.unfinished[id] = s, s
	j.addSize(streamOverhead)
	return s
}

func (j *journal) addSize(size int64) {
	j.size += size
	if j.counted {
		j.store.sizes[j.class].Add(size)
	}
}

func (j *journal) writableStream(id eventstore.StreamID) (*stream, error) {
	s, err := j.unfinished[id], j.checkWritable()
	if s == nil && err == nil {
		err = fmt.Errorf("write to stream %d: it is finished or unknown", id)
	}
	return s, err
}

func (j *journal) SetMetadata(id eventstore.StreamID, metadata eventstore.StreamMetadata) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	s, err := j.writableStream(id)
	if err == nil {
		s.metadata = bytes.Clone(metadata)
		j.reserveNumber().markMetadataChanged(s)
	}
	return err
}

func (j *journal) Append(id eventstore.StreamID, event []byte) error {
	return j.writeEvent(id, [][]byte{event}, false)
}

func (j *journal) AppendParts(id eventstore.StreamID, parts [][]byte) error {
	return j.writeEvent(id, parts, false)
}

func (j *journal) FinishParts(id eventstore.StreamID, parts [][]byte) error {
	return j.writeEvent(id, parts, true)
}

func (j *journal) Finish(id eventstore.StreamID, event []byte) error {
	return j.writeEvent(id, [][]byte{event}, true)
}

// maxForcedSize is the size of a last event that even a full store accepts.
const maxForcedSize = 4 << 10

func (j *journal) writeEvent(id eventstore.StreamID, parts [][]byte, last bool) error {
	var size int
	for _, part := range parts {
		size += len(part)
	}
	if size == 0 && !last {
		return fmt.Errorf("append to stream %d: the event is empty", id)
	}
	if err := j.makeRoom(int64(size)); err != nil && (!last || size > maxForcedSize) {
		return err
	}
	var large *splitEvent
	if size > pieceSize {
		large = newSplitEvent(parts, size, j.store.options.Budget) // without j.mu, which the writer needs
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	s, err := j.writableStream(id)
	if err != nil {
		if large != nil {
			large.release(j.store.options.Budget)
		}
		return err
	}
	var b *batch
	var offset int
	if large != nil {
		b = j.queuePieces(large)
	} else {
		b = j.reserveNumber()
		offset, b.data = len(b.data), slices.Grow(b.data, size)
		for _, part := range parts {
			b.data = append(b.data, part...)
		}
	}
	m := mark{stream: id, seq: eventstore.Seq(j.count), previous: s.lastSeq(), size: uint64(size), last: last, split: b.isPiece()}
	j.applyMark(s, m, b.entry, uint64(offset))
	b.index = m.appendTo(b.index)
	b.addStream(s)
	if m.split {
		j.sealBatch(b)
	}
	if j.indexStale && (last || s.kind == eventstore.Endless) {
		j.reindex()
	}
	j.store.writer.unsent.Add(int64(size))
	return nil
}

// applyMark adds a mark to the index.
func (j *journal) applyMark(s *stream, m mark, e *entry, offset uint64) {
	if m.size > 0 {
		s.events = append(s.events, event{m.seq, e, uint32(offset), uint32(m.size)})
		e.size = offset + m.size
		e.refCount++
		size := int64(m.size) + eventOverhead
		j.addSize(size)
		if s.kind == eventstore.Endless {
			j.recordResult(size)
		} else {
			s.liveSize, j.liveSize = s.liveSize+size, j.liveSize+size
		}
	}
	if m.last {
		j.liveSize -= s.liveSize
		j.recordResult(s.liveSize)
		s.end, s.endSeq, s.metadata = e, m.seq, nil
		e.refCount++
		delete(j.unfinished, s.id)
		j.finished = append(j.finished, s)
	}
}

func (j *journal) Unfinished() []eventstore.Unfinished {
	j.mu.Lock()
	defer j.mu.Unlock()
	var list []eventstore.Unfinished
	for _, s := range j.unfinished {
		list = append(list, eventstore.Unfinished{Stream: s.id, Kind: s.kind, Metadata: s.metadata, Last: s.lastSeq()})
	}
	slices.SortFunc(list, func(a, b eventstore.Unfinished) int { return cmp.Compare(a.Stream, b.Stream) })
	return list
}

func (j *journal) Finished() iter.Seq[eventstore.StreamID] {
	return func(yield func(eventstore.StreamID) bool) {
		j.mu.Lock()
		var ids []eventstore.StreamID
		for _, p := range j.packs {
			ids = slices.AppendSeq(ids, p.streamIDs())
		}
		for _, s := range j.finished {
			ids = append(ids, s.id)
		}
		j.mu.Unlock()
		slices.Reverse(ids)
		slices.Values(ids)(yield)
	}
}
