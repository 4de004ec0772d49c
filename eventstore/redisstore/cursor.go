package redisstore

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
)

// cursor holds no connection: the writer wakes it, and it fetches only
// entries that have left the cache.
type cursor struct {
	journal *journal
	stream  *stream
	after   eventstore.Seq
	offset  int // in the event that follows after
	ready   chan struct{}
	fetched map[position][]byte // nil for an entry that Redis no longer has
}

const (
	// One fetch reads ahead up to either limit.
	maxFetchEntries = 128
	maxFetchSize    = 1 << 20
	// beginTimeout is how long an outage may keep a stream's first reader waiting.
	beginTimeout = time.Minute
)

func (j *journal) newCursor(s *stream, after eventstore.Seq) *cursor {
	c := &cursor{journal: j, stream: s, after: after, ready: make(chan struct{}, 1)}
	s.readers, j.cursors[c] = append(s.readers, c), struct{}{}
	return c
}

func (j *journal) Read(id eventstore.StreamID, after eventstore.Seq) (eventstore.Cursor, error) {
	ctx := context.Background() // the connection's timeout bounds each command
	c, err := j.openCursor(ctx, id, after)
	if err != nil {
		return nil, err
	}
	// Redis trims the oldest first, so the first event stands for the rest.
	if _, err := c.readEvent(ctx, 1); err != nil && !errors.Is(err, eventstore.ErrPending) && !errors.Is(err, io.EOF) {
		c.Close()
		return nil, err
	}
	c.after, c.offset = after, 0
	return c, nil
}

func (j *journal) openCursor(ctx context.Context, id eventstore.StreamID, after eventstore.Seq) (*cursor, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := j.findStream(id)
	switch {
	case j.err != nil:
		return nil, j.err
	case s == nil:
		return nil, eventstore.ErrGap
	}
	if _, known := s.indexAfter(after); !known && after != s.floor {
		return nil, eventstore.ErrGap
	}
	// A reader finds what was written before it was opened, unless Redis is down.
	_ = j.awaitStored(ctx, uint64(max(s.lastSeq(), s.endSeq)), 0)
	return j.newCursor(s, after), nil
}

func (c *cursor) Next() (eventstore.Event, error) {
	return c.readEvent(context.Background(), math.MaxInt)
}

func (c *cursor) NextChunk() (eventstore.Event, error) {
	return c.readEvent(context.Background(), eventstore.ChunkSize)
}

// readEvent returns up to maxSize bytes of the next event.
func (c *cursor) readEvent(ctx context.Context, maxSize int) (eventstore.Event, error) {
	e, err := c.peekEvent()
	if err != nil {
		return eventstore.Event{}, err
	}
	size := min(int(e.size)-c.offset, maxSize)
	var data []byte
	for len(data) < size { // once, unless the range spans pieces
		part, err := c.readEntry(ctx, e.entry, int(e.offset)+c.offset+len(data))
		if err != nil {
			return eventstore.Event{}, err
		}
		part = part[:min(len(part), size-len(data))]
		if len(part) == size {
			data = slices.Clip(part)
		} else {
			data = append(slices.Grow(data, size-len(data)), part...)
		}
	}
	chunk := eventstore.Event{Seq: e.seq, Data: data, Offset: c.offset, Remaining: int(e.size) - c.offset - size}
	c.offset += size
	if chunk.Remaining == 0 {
		c.after, c.offset = e.seq, 0
	}
	return chunk, nil
}

// peekEvent finds the next event that is stored.
func (c *cursor) peekEvent() (event, error) {
	j, s := c.journal, c.stream
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.awaitStored(context.Background(), uint64(s.id), beginTimeout); err != nil {
		return event{}, err
	}
	i, _ := s.indexAfter(c.after)
	switch {
	case j.err != nil:
		return event{}, j.err
	case c.after < s.floor:
		return event{}, eventstore.ErrGap
	case i < len(s.events) && uint64(s.events[i].seq) <= j.stored:
		return s.events[i], nil
	case s.end != nil && uint64(s.endSeq) <= j.stored:
		return event{}, io.EOF
	}
	c.fetched = nil
	return event{}, eventstore.ErrPending
}

// readEntry returns at least one byte of an entry from offset on: the rest of the
// entry or, if it is split, of one piece.
func (c *cursor) readEntry(ctx context.Context, e *entry, offset int) ([]byte, error) {
	var data []byte
	if cached := e.cached.Load(); cached != nil {
		data = *cached
	} else {
		at := e.at
		if e.split {
			at, offset = e.piecePosition(uint64(offset/pieceSize)), offset%pieceSize
		}
		if _, ok := c.fetched[at]; !ok {
			if err := c.fetchEntries(ctx, c.listPositionsToFetch(e, at)); err != nil {
				return nil, err
			}
		}
		data = c.fetched[at]
	}
	if offset >= len(data) {
		return nil, eventstore.ErrGap
	}
	return data[offset:], nil
}

func (c *cursor) fetchEntries(ctx context.Context, positions []position) error {
	client := c.journal.store.client
	commands := make(rueidis.Commands, len(positions))
	for i, at := range positions {
		commands[i] = client.B().Xrange().Key(c.journal.keys[1]).Start(at.String()).End(at.String()).Build()
	}
	c.fetched = make(map[position][]byte, len(positions))
	for i, reply := range client.DoMulti(ctx, commands...) {
		found, err := reply.AsXRange()
		if err != nil {
			return wrapUnavailable(err)
		}
		c.fetched[positions[i]] = nil
		if len(found) == 1 {
			c.fetched[positions[i]] = []byte(found[0].FieldValues["e"])
		}
	}
	return nil
}

// listPositionsToFetch returns at, which belongs to first, and the stored entries
// that the cursor needs after it. The pieces of a split event are fetched singly.
func (c *cursor) listPositionsToFetch(first *entry, at position) []position {
	j := c.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	positions, size := []position{at}, first.size
	i, _ := c.stream.indexAfter(c.after)
	for _, e := range c.stream.events[i:] {
		if len(positions) == maxFetchEntries || size >= maxFetchSize || uint64(e.seq) > j.stored || e.entry.split || e.entry.cached.Load() != nil {
			break
		}
		if e.entry.at != positions[len(positions)-1] {
			positions, size = append(positions, e.entry.at), size+e.entry.size
		}
	}
	return positions
}

func (c *cursor) Ready() <-chan struct{} { return c.ready }

func (c *cursor) Close() {
	j, s := c.journal, c.stream
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.cursors, c)
	s.readers = slices.DeleteFunc(s.readers, func(r *cursor) bool { return r == c })
	if len(s.readers) == 0 {
		s.readers = nil
	}
}
