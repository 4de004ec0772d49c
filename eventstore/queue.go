package eventstore

import (
	"io"
	"math"
	"slices"
	"sync"
)

// Queue is a stream that is held in memory and read once, for a reader that
// cannot resume. It is its own [Cursor]. One side appends and then calls
// Finish, the other reads and then calls Close; after both it returns to a pool.
type Queue struct {
	ready chan struct{}

	// Only the reader uses these.
	current batch
	parts   [][]byte // the unread part of a large event
	chunk   Event    // the position in that event of parts

	mu               sync.Mutex
	incoming         batch
	shared           [][]byte // the final event, which follows incoming
	owner            Releaser // of shared, until it has been read
	maxBacklog       int
	last             Seq
	finished, closed bool
}

// Releaser owns memory that a [Queue] refers to.
type Releaser interface{ Release() }

var queuePool = sync.Pool{New: func() any { return &Queue{ready: make(chan struct{}, 1)} }}

// NewQueue returns a queue that is full while more than maxBacklog bytes are unread.
func NewQueue(maxBacklog int) *Queue {
	q := queuePool.Get().(*Queue)
	q.maxBacklog, q.last, q.finished, q.closed = maxBacklog, 0, false, false
	return q
}

// Append adds a copy of the concatenation of parts as one event. It fails with
// [ErrFull], or with [ErrClosed] if the reader has closed the queue.
func (q *Queue) Append(parts ...[]byte) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return ErrClosed
	case len(q.incoming.buf) > q.maxBacklog:
		return ErrFull
	}
	q.pushEvent(parts)
	return nil
}

// Finish ends the stream with a last event as for Append, unless that is empty.
func (q *Queue) Finish(parts ...[]byte) {
	q.mu.Lock()
	q.pushEvent(parts)
	q.finished = true
	q.unlockAndRelease()
}

// FinishShared is Finish without the copy of a large event: the queue refers to
// the parts until the reader is done with them. It calls owner.Release exactly once.
func (q *Queue) FinishShared(parts [][]byte, owner Releaser) {
	q.mu.Lock()
	if q.closed || totalSize(parts) <= ChunkSize {
		q.pushEvent(parts)
		defer owner.Release()
	} else {
		q.shared, q.owner = slices.Clone(parts), owner
		trySignal(q.ready)
	}
	q.finished = true
	q.unlockAndRelease()
}

func (q *Queue) pushEvent(parts [][]byte) {
	if totalSize(parts) > 0 && !q.closed {
		q.last++
		q.incoming.push(q.last, parts)
	}
	trySignal(q.ready)
}

// Next implements [Cursor].
func (q *Queue) Next() (Event, error) { return q.readEvent(math.MaxInt) }

// NextChunk implements [Cursor].
func (q *Queue) NextChunk() (Event, error) { return q.readEvent(ChunkSize) }

func (q *Queue) readEvent(maxSize int) (Event, error) {
	if q.chunk.Remaining == 0 && q.current.isEmpty() {
		if err := q.refill(); err != nil {
			return Event{}, err
		}
	}
	if q.chunk.Remaining == 0 {
		e := q.current.pop()
		if len(e.Data) <= maxSize {
			return e, nil
		}
		q.parts, q.chunk = [][]byte{e.Data}, Event{Seq: e.Seq, Remaining: len(e.Data)}
	}
	if len(q.parts) > 1 && q.chunk.Remaining <= maxSize {
		q.parts = [][]byte{slices.Concat(q.parts...)}
	}
	for len(q.parts[0]) == 0 {
		q.parts = q.parts[1:]
	}
	e, size := q.chunk, min(len(q.parts[0]), maxSize)
	e.Data, e.Remaining, q.parts[0] = q.parts[0][:size], e.Remaining-size, q.parts[0][size:]
	q.chunk.Offset, q.chunk.Remaining = e.Offset+size, e.Remaining
	return e, nil
}

// refill takes the incoming events or, after them, the shared one.
func (q *Queue) refill() error {
	q.current.reset()
	q.parts = nil
	q.mu.Lock()
	defer q.mu.Unlock()
	clearSignal(q.ready)
	switch {
	case !q.incoming.isEmpty():
		q.current, q.incoming = q.incoming, q.current
	case q.shared != nil:
		q.parts, q.chunk, q.shared = q.shared, Event{Seq: q.last + 1, Remaining: totalSize(q.shared)}, nil
	case q.finished:
		q.releaseShared()
		return io.EOF
	default:
		return ErrPending
	}
	return nil
}

func (q *Queue) releaseShared() {
	if q.owner != nil {
		q.owner.Release()
	}
	q.shared, q.owner = nil, nil
}

// Ready implements [Cursor].
func (q *Queue) Ready() <-chan struct{} { return q.ready }

// Close implements [Cursor].
func (q *Queue) Close() {
	q.current.reset()
	q.parts, q.chunk = nil, Event{}
	q.mu.Lock()
	q.incoming.reset()
	q.releaseShared()
	q.closed = true
	q.unlockAndRelease()
}

func (q *Queue) unlockAndRelease() {
	done := q.finished && q.closed
	q.mu.Unlock()
	if done {
		queuePool.Put(q)
	}
}
