package taskjournal

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/agentbridge/agentbridge/eventstore"
)

// index knows each task of a journal: as unfinished, in the tail, or in a stored
// chunk. Chunks are loaded only by a query, so without one a finished task costs
// no memory.
type index struct {
	// queryMu is held across reads of the store, and is taken before mu.
	queryMu    sync.Mutex
	chunks     []*chunk            // loaded and not expired, oldest first
	loadedHead eventstore.StreamID // the newest chunk that was loaded

	mu         sync.Mutex
	unfinished map[eventstore.StreamID]Entry
	tail       []Entry             // finished after head, in that order
	head       eventstore.StreamID // the newest stored chunk, or 0
	isComplete bool                // tail has the tasks of earlier owners too
}

func newIndex() *index { return &index{unfinished: map[eventstore.StreamID]Entry{}} }

// mapTail returns the tail's entries by stream. The caller holds x.mu or, for a view, x.queryMu.
func (x *index) mapTail() map[eventstore.StreamID]Entry {
	entries := make(map[eventstore.StreamID]Entry, len(x.tail))
	for _, entry := range x.tail {
		entries[entry.Stream] = entry
	}
	return entries
}

// writeChunks moves the tail to the store. After a failure the tail stays, for a
// later attempt or for the next owner to recover. The caller holds x.mu.
func (x *index) writeChunks(j eventstore.Journal) {
	if !x.isComplete || len(x.tail) == 0 {
		return
	}
	head := x.head
	for entries := range slices.Chunk(x.tail, chunkSize) {
		var err error
		head, err = writeChunk(j, head, entries)
		if err != nil {
			return
		}
	}
	if j.Put(headKey, binary.BigEndian.AppendUint64(nil, uint64(head))) == nil {
		x.head, x.tail = head, make([]Entry, 0, min(len(x.tail), chunkSize))
	}
}

// loadChunks loads the chunks up to head. The caller holds queryMu.
func (j *Journal) loadChunks(ctx context.Context, head eventstore.StreamID) error {
	x := j.index
	var loaded []*chunk
	for stream := head; stream > x.loadedHead; {
		c, err := readChunk(ctx, j.Journal, stream)
		if errors.Is(err, eventstore.ErrGap) {
			break
		} else if err != nil {
			return err
		}
		loaded, stream = append(loaded, c), c.previous
	}
	slices.Reverse(loaded)
	x.chunks, x.loadedHead = append(x.chunks, loaded...), max(head, x.loadedHead)
	return nil
}

func (j *Journal) hasExpired(stream eventstore.StreamID) (bool, error) {
	cursor, err := j.Read(stream, 0)
	if err == nil {
		cursor.Close()
	} else if errors.Is(err, eventstore.ErrGap) {
		return true, nil
	}
	return false, err
}

// removeExpiredChunks drops the chunks that retention has removed, and with them
// all their tasks. The caller holds queryMu.
func (j *Journal) removeExpiredChunks() error {
	x := j.index
	for len(x.chunks) > 0 {
		if expired, err := j.hasExpired(x.chunks[0].stream); !expired {
			return err
		}
		x.chunks[0] = nil
		x.chunks = x.chunks[1:]
	}
	return nil
}

// removeExpiredEntries probes the oldest tasks until it finds one that is still
// stored, since retention removes tasks in the order in which they finished. The
// caller holds queryMu.
func (j *Journal) removeExpiredEntries() error {
	x := j.index
	for _, c := range x.chunks {
		for i, entry := range c.entries {
			if entry.State == 0 {
				continue
			}
			if expired, err := j.hasExpired(entry.Stream); !expired {
				return err
			}
			c.markExpired(i)
		}
	}
	x.mu.Lock()
	tail := slices.Clone(x.tail)
	x.mu.Unlock()
	for _, entry := range tail {
		if entry.State == 0 {
			continue
		}
		if expired, err := j.hasExpired(entry.Stream); !expired {
			return err
		}
		x.removeFromTail(entry.Stream)
	}
	return nil
}

func (x *index) removeFromTail(stream eventstore.StreamID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.tail = slices.DeleteFunc(x.tail, func(e Entry) bool { return e.Stream == stream })
}

// RemoveExpired takes a listed task that could not be read out of the index. A
// long task can expire before tasks that finished earlier, so that no probe finds it.
func (j *Journal) RemoveExpired(entry Entry) {
	x := j.index
	x.queryMu.Lock()
	defer x.queryMu.Unlock()
	x.removeFromTail(entry.Stream)
	for _, c := range x.chunks {
		if c.lowest.Compare(entry.Rank) > 0 || c.highest.Compare(entry.Rank) < 0 {
			continue
		}
		if i := slices.Index(c.entries, entry); i >= 0 {
			c.markExpired(i)
		}
	}
}
