// Package eventstore keeps streams of events so that a reader can resume where
// it stopped, also after a restart.
//
// A [Store] holds journals. A [Journal] belongs to one session, or to one
// identity's tasks, and holds streams and a few keyed records. Journals are the
// unit of ownership, of fairness in retention, and of deletion.
package eventstore

import (
	"context"
	"errors"
	"iter"
)

// Store holds journals. It is safe for concurrent use.
type Store interface {
	// Create creates and opens a journal. The name must be new, of at most 100
	// ASCII letters, digits and hyphens that never differ from another's in
	// case alone.
	Create(name string, class Class) (Journal, error)
	// Open opens a journal that is not open already, and makes this process its
	// owner. Any name is safe to try. It fails with [ErrNotFound], or with an
	// [*NotOwnerError] if another node owns the journal.
	Open(ctx context.Context, name string) (Journal, error)
	// List returns the sorted names of the [Tasks] journals that start with
	// prefix. No [Session] journal's name may start with it.
	List(ctx context.Context, prefix string) ([]string, error)
	// Secret returns 32 random bytes that last as long as the stored data, from
	// which to derive keys.
	Secret() []byte
	// Shared returns the multi-node operations, or nil if only this process
	// can use the store.
	Shared() SharedStore
	// Size returns how many bytes are stored.
	Size() int64
	// Err returns the error that currently prevents writes, or nil.
	Err() error
	// Close stores what is buffered, and closes every journal.
	Close() error
}

// Class selects how a journal is treated at the store's size limit. There, data
// older than five minutes is evicted first, then the older results of the largest
// journals, then each journal's latest results, and last what a cursor is reading.
type Class uint8

const (
	// Session journals hold streams that matter only until they are delivered.
	Session Class = iota
	// Tasks journals hold results that are fetched later. They lose nothing to
	// the size limit while together they fill less than half of it.
	Tasks
)

// Journal is an open journal. It is safe for concurrent use. Writes do not wait
// for the disk or the network, and take effect in order; data is copied. A
// journal that stays closed for the store's retention time is deleted.
type Journal interface {
	// Put writes a small record, which retention never removes. A nil value
	// deletes the record. Like every write, it is stored before any later event.
	Put(key string, value []byte) error
	// Get returns a record, which must not be modified, or nil.
	Get(key string) []byte
	// Flush waits until every earlier write is stored.
	Flush(ctx context.Context) error

	// Begin starts a stream with its metadata, and returns a cursor at its start.
	Begin(kind StreamKind, metadata StreamMetadata) (StreamID, Cursor, error)
	// Append adds an event, which must not be empty, to an unfinished stream.
	Append(stream StreamID, event []byte) error
	// AppendParts is Append of the concatenation of parts.
	AppendParts(stream StreamID, parts [][]byte) error
	// SetMetadata replaces the metadata of an unfinished stream.
	SetMetadata(stream StreamID, metadata StreamMetadata) error
	// Finish ends a stream with a last event, unless that is empty. After
	// [ErrFull] the stream is unfinished, and an event of up to 4 KiB, such as
	// an error, is still accepted.
	Finish(stream StreamID, event []byte) error
	// FinishParts is Finish with the concatenation of parts.
	FinishParts(stream StreamID, parts [][]byte) error

	// Read returns a cursor on the events that follow the one numbered after,
	// or on all of them if after is 0. It fails with [ErrGap] unless the store
	// has every one of them.
	Read(stream StreamID, after Seq) (Cursor, error)
	// Unfinished lists the streams that have not been finished, oldest first.
	// Just after Open, these are the ones that the previous owner left interrupted.
	Unfinished() []Unfinished
	// Finished yields the finished streams, the last to finish first.
	Finished() iter.Seq[StreamID]

	// Err returns a non-nil error once this process no longer owns the journal.
	// Close it then, and open it again.
	Err() error
	// Close releases ownership. Cursors fail with [ErrClosed].
	Close() error
	// Delete closes the journal and removes all that it holds.
	Delete() error
}

// StreamID names a stream within its journal. It is never 0, nor reused.
type StreamID uint64

// Seq numbers an event within its stream. Numbers increase, though not always by
// one, and are never 0 or reused.
type Seq uint64

// StreamMetadata is opaque data that is kept with a stream until it finishes, so
// that the journal's next owner can resume or fail the call.
type StreamMetadata []byte

// StreamKind says how retention treats an unfinished stream.
type StreamKind uint8

const (
	// Finite streams keep every event until they are finished.
	Finite StreamKind = iota
	// Endless streams are never finished, so their old events expire.
	Endless
)

// Unfinished describes a stream that has not been finished.
type Unfinished struct {
	Stream   StreamID
	Kind     StreamKind
	Metadata StreamMetadata
	Last     Seq // 0 if there is no event yet
}

// ChunkSize is the most data that [Cursor.NextChunk] returns at once. A store
// does not buffer larger events for its cursors.
const ChunkSize = 256 << 10

// Event is one event of a stream or, from [Cursor.NextChunk], a part of one.
type Event struct {
	Seq  Seq
	Data []byte // valid until the cursor's next use
	// Offset and Remaining count the event's bytes before and after Data.
	Offset, Remaining int
}

// Cursor reads one stream: first what is stored, then what comes. A slow
// cursor never blocks a writer. It is for one goroutine at a time.
type Cursor interface {
	// Next returns the next event, which is stored by then. It does not wait
	// for a writer: it returns [ErrPending] if there is none yet, and [io.EOF]
	// after the last. Once it has returned ErrPending, the beginning of the
	// stream is stored too, so a position of 0 may be handed out.
	Next() (Event, error)
	// NextChunk is Next in bounded memory: it returns an event larger than
	// [ChunkSize] in consecutive chunks. It never returns ErrPending between
	// them; after any other error the event is incomplete and must be discarded.
	NextChunk() (Event, error)
	// Ready receives a value when Next is worth calling: after ErrPending or,
	// for a cursor from Begin, for the first time.
	Ready() <-chan struct{}
	// Close releases the cursor. Call it exactly once.
	Close()
}

// Errors of stores, journals and cursors.
var (
	ErrPending     = errors.New("no event yet")
	ErrNotFound    = errors.New("no such journal")
	ErrGap         = errors.New("the events are no longer stored")
	ErrFull        = errors.New("the event store is full")
	ErrClosed      = errors.New("the journal is closed")
	ErrUnavailable = errors.New("the event store is unavailable")
)
