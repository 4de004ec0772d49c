package eventstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/eventstore/internal/eviction"
	"github.com/agentbridge/agentbridge/internal/buffer"
)

// journal is a [Journal] of the disk store: a directory of log segments. Its log
// is loaded only while it is open or being compacted.
type journal struct {
	store *Disk
	name  string
	class Class
	catalogEntry
	evictionEntry eviction.Entry[*journal]

	syncing sync.Mutex   // held to advance synced
	synced  atomic.Int64 // a position

	mu         sync.Mutex
	open       bool
	deleted    bool
	markedAt   time.Time // when the directory's modification time was last set
	size       int64
	lastStream StreamID
	segments   []*segment // oldest first; readers share it, so no element is replaced
	streams    map[StreamID]*stream
	records    map[string]keyedRecord // nil unless the log is loaded

	file       *os.File // the last segment, while it counts against store.files
	pending    []byte
	written    position // where pending starts
	failed     bool     // the last flush failed
	dirty      bool     // it is in catalog.dirty
	flushArmed bool
	flushTimer *time.Timer
	scratch    []byte

	// latest is where the latest results start. nextLatest replaces it once the
	// results from there on reach eviction.MinLatestSize.
	latest, nextLatest position
	movedUpTo          position  // the end of what compaction last copied
	compacted          bool      // eviction would free nothing until the next write
	indexStale         bool      // the next flush must call reindex
	logCursors         []*cursor // those with a pinned position
}

type keyedRecord struct {
	value []byte
	at    position
}

func (j *journal) dir() string { return filepath.Join(j.store.dir, classDirs[j.class], j.name) }

func (j *journal) segmentPath(s *segment) string { return filepath.Join(j.dir(), s.fileName()) }

func (j *journal) addSize(delta int64) {
	j.size += delta
	j.store.sizes[j.class].Add(delta)
}

func (j *journal) create() error {
	d := j.store
	j.mu.Lock()
	defer j.mu.Unlock()
	// It enters the catalog before its directory exists, so the scan cannot add a duplicate.
	if d.catalog.add(j) != j {
		return fmt.Errorf("create journal %s: it exists", j.name)
	}
	err := d.catalog.markOpen(j)
	if err == nil {
		err = j.makeDirectory()
	}
	if err != nil {
		j.deleted = true
		d.catalog.remove(j)
		return err
	}
	j.open, j.markedAt = true, time.Now()
	return j.load()
}

func (j *journal) makeDirectory() error {
	if j.store.health.lockLost.Load() {
		return j.store.recordWriteError(errLockLost)
	}
	switch err := os.Mkdir(j.dir(), 0o700); {
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("create journal %s: it exists", j.name)
	case err != nil:
		return j.store.recordWriteError(err)
	}
	return nil
}

func (j *journal) reopen() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.deleted:
		return ErrNotFound
	case j.open:
		return fmt.Errorf("open journal %s: it is already open", j.name)
	}
	if err := j.load(); err != nil {
		return err
	}
	if err := j.store.catalog.markOpen(j); err != nil {
		return err
	}
	j.open = true
	j.markUsed(time.Now())
	return nil
}

// Put implements [Journal]. The record reaches the kernel before it returns.
func (j *journal) Put(key string, value []byte) error {
	if err := j.lockForWrite(len(value), true); err != nil {
		return err
	}
	defer j.mu.Unlock()
	if value == nil {
		j.appendRecord(record{kind: recordDelete}, []byte(key))
		delete(j.records, key)
	} else {
		j.appendPut(key, bytes.Clone(value))
	}
	return j.flush()
}

func (j *journal) appendPut(key string, value []byte) {
	j.scratch = appendPutKey(j.scratch, key)
	j.records[key] = keyedRecord{value, j.appendRecord(record{kind: recordPut}, j.scratch, value)}
	j.scratch = buffer.Reset(j.scratch)
}

func (j *journal) Get(key string) []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.records[key].value
}

func (j *journal) Flush(context.Context) error {
	j.mu.Lock()
	err := j.flush()
	written := j.written
	j.mu.Unlock()
	if err == nil && j.store.options.SyncAlways {
		return j.syncTo(written)
	}
	return err
}

func (j *journal) Unfinished() []Unfinished {
	j.mu.Lock()
	defer j.mu.Unlock()
	list := make([]Unfinished, 0, len(j.streams))
	for _, s := range j.streams {
		list = append(list, Unfinished{Stream: s.id, Kind: s.kind, Metadata: bytes.Clone(s.metadata), Last: s.last})
	}
	slices.SortFunc(list, func(a, b Unfinished) int { return cmp.Compare(a.Stream, b.Stream) })
	return list
}

func (j *journal) Err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.open {
		return ErrClosed
	}
	return nil
}

func (j *journal) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	err := j.flush()
	if j.open {
		j.markUsed(time.Now())
		j.store.catalog.markClosed(j)
	}
	j.closeCursors()
	j.unloadIfClosed()
	return err
}

// markUsed sets the directory's modification time, from which the next process
// counts the journal's age.
func (j *journal) markUsed(now time.Time) {
	j.markedAt = now
	_ = os.Chtimes(j.dir(), now, now) // at worst its age counts from its last segment's creation
}

// closeCursors marks the journal as closed, and wakes its cursors.
func (j *journal) closeCursors() {
	j.open = false
	for _, s := range j.streams {
		for _, c := range s.cursors {
			c.closed = true
			trySignal(c.ready)
		}
		s.cursors = nil
	}
}

// unloadIfClosed frees a closed journal's memory, unless a failed write is pending.
func (j *journal) unloadIfClosed() {
	if !j.open && len(j.pending) == 0 {
		j.unload()
	}
}

func (j *journal) unload() {
	j.closeFile()
	if j.flushTimer != nil {
		j.flushTimer.Stop()
	}
	j.streams, j.records, j.pending, j.scratch, j.flushTimer, j.flushArmed = nil, nil, nil, nil, nil, false
	for _, s := range j.segments {
		s.blocks = nil
	}
}

func (j *journal) Delete() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return withoutPath(j.removeAll())
}

func (j *journal) deleteIfClosedBefore(cutoff time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.store.catalog.isClosedBefore(j, cutoff) {
		return
	}
	if err := j.removeAll(); err != nil {
		j.store.options.Logger.Warn("cannot delete an expired journal", "error", err)
	}
}

func (j *journal) removeAll() error {
	if j.deleted {
		return nil
	}
	j.closeCursors()
	j.unload()
	j.deleted, j.segments = true, nil
	j.addSize(-j.size)
	j.reindex()
	j.setFailed(false)
	defer j.store.catalog.remove(j)
	return os.RemoveAll(j.dir())
}
