package eventstore

import (
	"io"
	"math"
	"slices"
	"sync"
)

// maxIncoming is how many bytes a cursor buffers before it falls behind and must
// read from the log.
const maxIncoming = 256 << 10

// cursor is a [Cursor] of the disk store. In order, its events are those of
// current or backlog, those of incoming and then, if it is behind, the rest of the
// stream's chain.
type cursor struct {
	journal *journal
	stream  StreamID
	ready   chan struct{}

	// Only the reader uses these.
	after   Seq // the last event returned
	current batch
	backlog []position    // of events to read from the log
	partial partialRecord // backlog[0], if its offset is above 0
	log     logReader
	ended   bool // nothing follows current and backlog

	// The journal's lock guards these.
	incoming batch
	behind   bool
	pinned   position // the oldest that it has yet to read from the log, or 0
	tail     position // the stream's newest record
	moved    bool     // the chain has been moved since backlog was built
	finished bool
	closed   bool
}

var cursorPool = sync.Pool{New: func() any { return &cursor{ready: make(chan struct{}, 1)} }}

func acquireCursor(j *journal, id StreamID, after Seq, tail position) *cursor {
	c := cursorPool.Get().(*cursor)
	*c = cursor{journal: j, stream: id, after: after, tail: tail, ready: c.ready, current: c.current, incoming: c.incoming}
	return c
}

// subscribe returns a cursor that is notified of the stream's new records.
func (j *journal) subscribe(s *stream, after Seq) *cursor {
	c := acquireCursor(j, s.id, after, s.tail)
	c.behind = after != s.last
	s.cursors = append(s.cursors, c)
	return c
}

// notify passes a new record to the cursor, which buffers a small event and will
// read a large one from the log.
func (c *cursor) notify(r record, at position, parts [][]byte) {
	c.tail, c.finished = at, r.kind == recordFinal
	if r.isEvent() {
		c.behind = c.behind || r.size > ChunkSize || len(c.incoming.buf) > maxIncoming
		if !c.behind {
			c.incoming.push(r.seq, parts)
		} else if c.pinned == 0 {
			c.setPinned(at)
		}
	}
	trySignal(c.ready)
}

// setPinned protects the log from a position on against eviction, or nothing if
// at is 0. The caller holds the journal's lock.
func (c *cursor) setPinned(at position) {
	j := c.journal
	if c.pinned == 0 && at != 0 {
		j.logCursors = append(j.logCursors, c)
	} else if c.pinned != 0 && at == 0 {
		j.logCursors = deleteCursor(j.logCursors, c)
	}
	c.pinned = at
}

func deleteCursor(cursors []*cursor, c *cursor) []*cursor {
	return slices.DeleteFunc(cursors, func(other *cursor) bool { return other == c })
}

func (c *cursor) Ready() <-chan struct{} { return c.ready }

func (c *cursor) Next() (Event, error) { return c.readEvent(math.MaxInt) }

func (c *cursor) NextChunk() (Event, error) { return c.readEvent(ChunkSize) }

// readEvent returns up to maxSize bytes of the next event.
func (c *cursor) readEvent(maxSize int) (Event, error) {
	for {
		switch {
		case !c.current.isEmpty():
			e := c.current.pop()
			c.after = e.Seq
			return e, nil
		case len(c.backlog) > 0:
			e, err := c.readBacklog(maxSize)
			if err == nil || c.partial.offset > 0 || !c.resetBacklog() {
				return e, err
			}
		case c.ended:
			return Event{}, io.EOF
		default:
			if err := c.refill(ChunkSize); err != nil {
				return Event{}, err
			}
			if c.current.isEmpty() && len(c.backlog) == 0 && !c.ended {
				return Event{}, ErrPending
			}
		}
	}
}

func (c *cursor) readBacklog(maxSize int) (e Event, err error) {
	p := &c.partial
	if p.offset == 0 {
		*p, err = c.log.readHeader(c.backlog[0])
		if err != nil {
			return Event{}, err
		}
	}
	e.Seq, e.Offset = p.seq, p.offset
	e.Data, err = c.log.readData(p, maxSize)
	if err != nil {
		return Event{}, err
	}
	e.Remaining = p.size - p.offset
	if e.Remaining == 0 {
		c.after, c.backlog, p.offset = p.seq, c.backlog[1:], 0
	}
	return e, nil
}

// refill stores the stream's records so far, and takes the next events: those that
// are buffered, or else a backlog from the log; see [logReader.findEvents].
func (c *cursor) refill(maxVerifiedSize int) error {
	c.current.reset()
	c.log.release()
	j := c.journal
	if err := c.lockFlushed(); err != nil {
		return err
	}
	c.current, c.incoming = c.incoming, c.current
	fromLog, tail := c.behind && c.current.isEmpty(), c.tail
	if fromLog {
		c.behind, c.moved, c.log = false, false, j.newLogReader()
	} else if !c.behind {
		c.setPinned(0)
	}
	ended := c.finished && !c.behind
	j.mu.Unlock()

	if j.store.options.SyncAlways {
		if err := j.syncTo(tail + 1); err != nil {
			c.current.reset()
			c.resetBacklog()
			return err
		}
	}
	if fromLog {
		var err error
		c.backlog, err = c.log.findEvents(c.stream, tail, c.after, maxVerifiedSize)
		if err != nil {
			if c.resetBacklog() {
				return c.refill(maxVerifiedSize)
			}
			return err
		}
		if len(c.backlog) > 0 {
			j.mu.Lock()
			c.setPinned(c.backlog[0])
			j.mu.Unlock()
		}
	}
	c.ended = ended
	return nil
}

// lockFlushed takes the journal's lock, unless it fails, with the stream's records
// written. If the disk is full it evicts, and tries once more.
func (c *cursor) lockFlushed() (err error) {
	j := c.journal
	for retried := false; ; retried = true {
		j.mu.Lock()
		clearSignal(c.ready)
		switch {
		case c.closed:
			err = ErrClosed
		case c.tail >= j.written:
			err = j.flush()
		default:
			err = nil
		}
		if err == nil {
			return nil
		}
		j.mu.Unlock()
		if retried || !isNoSpace(err) {
			return err
		}
		_ = j.store.makeRoom(nil, 0) // the flush reports the outcome
	}
}

// resetBacklog makes the cursor fall behind after a failed read. It reports whether
// compaction has moved the events meanwhile, so that another attempt may find them.
func (c *cursor) resetBacklog() (moved bool) {
	c.backlog, c.ended = nil, false
	c.journal.mu.Lock()
	defer c.journal.mu.Unlock()
	c.incoming.reset()
	c.behind = true
	return c.moved
}

func (c *cursor) Close() {
	// Once it has ended, no writer refers to it, so pinned needs no lock.
	if !c.ended || c.pinned != 0 {
		j := c.journal
		j.mu.Lock()
		if s := j.streams[c.stream]; s != nil {
			s.cursors = deleteCursor(s.cursors, c)
		}
		c.setPinned(0)
		j.mu.Unlock()
	}
	c.current.reset()
	c.incoming.reset()
	c.log.release()
	c.journal, c.backlog, c.log = nil, nil, logReader{}
	cursorPool.Put(c)
}
