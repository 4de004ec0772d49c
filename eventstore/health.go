package eventstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

const (
	healthCheckInterval = time.Second
	// diskLimitLifetime is how long a size limit learned from a full disk applies.
	diskLimitLifetime = time.Hour
)

// health is a disk store's record of failed writes.
type health struct {
	err            atomic.Pointer[error]
	failedJournals atomic.Int64 // whose last flush failed
	lockLost       atomic.Bool  // the directory was deleted, and is not locked again yet
	diskLimit      atomic.Pointer[diskLimit]
}

// diskLimit is a size below the one at which the store last found the disk full.
// Eviction aims for it, but it rejects no write and evicts no latest result,
// since another program may have filled the disk.
type diskLimit struct {
	size    int64
	expires time.Time
}

var errLockLost = errors.New("its lock file was deleted")

// Err implements [Store].
func (d *Disk) Err() error {
	if err := d.health.err.Load(); err != nil {
		return *err
	}
	return nil
}

// withoutPath strips the path from a file system error, which may reach a client.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		return linkErr.Err
	}
	return err
}

// recordWriteError marks the store as not ready, and returns the error for clients.
func (d *Disk) recordWriteError(cause error) error {
	if isNoSpace(cause) {
		d.health.diskLimit.Store(&diskLimit{size: d.Size() / 8 * 7, expires: time.Now().Add(diskLimitLifetime)})
	}
	err := error(&writeError{withoutPath(cause)})
	if d.health.err.Swap(&err) == nil {
		d.options.Logger.Error("cannot write to the event store; calls fail until it is writable", "directory", d.dir, "error", cause)
	}
	return err
}

// writeError is a failed write. It matches [ErrFull] whatever its cause, because
// callers treat both alike: the stream stays open for a small final event.
type writeError struct{ cause error }

func (e *writeError) Error() string   { return "cannot write to --data-dir: " + e.cause.Error() }
func (e *writeError) Unwrap() []error { return []error{ErrFull, e.cause} }

// recordWriteSuccess marks the store as ready, unless a journal is still failing.
func (d *Disk) recordWriteSuccess() {
	if d.health.failedJournals.Load() == 0 && !d.health.lockLost.Load() && d.health.err.Swap(nil) != nil {
		d.options.Logger.Info("the event store is writable again", "directory", d.dir)
	}
}

// reportReadError logs a failed read, and returns the error for clients.
func (d *Disk) reportReadError(cause error) error {
	d.options.Logger.Error("cannot read the event store", "error", cause)
	return fmt.Errorf("%w: cannot read --data-dir: %w", ErrUnavailable, withoutPath(cause))
}

// checkHealth detects a deleted or read-only directory without writing, and
// tries to recover from any failure.
func (d *Disk) checkHealth() {
	if limit := d.health.diskLimit.Load(); limit != nil && time.Now().After(limit.expires) {
		d.health.diskLimit.CompareAndSwap(limit, nil)
	}
	if err := d.checkDirectory(); err != nil {
		_ = d.recordWriteError(err)
	}
	if d.Err() == nil {
		return
	}
	_ = d.makeRoom(nil, 0) // it frees space on a full disk; writes report a full store
	if err := d.repairDirectory(); err != nil {
		_ = d.recordWriteError(err)
		return
	}
	_ = d.syncDirty() // it retries the failed journals, which record their errors
	d.recordWriteSuccess()
}

func (d *Disk) checkDirectory() error {
	if !d.lock.isCurrent() {
		d.health.lockLost.Store(true)
		return errLockLost
	}
	file, err := os.OpenFile(filepath.Join(d.dir, metaFile), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

// repairDirectory recreates what was deleted, and verifies that journals can be created.
func (d *Disk) repairDirectory() error {
	lockLost := d.health.lockLost.Load()
	if lockLost && !d.lock.isCurrent() {
		lock, err := lockDirectory(d.dir, 0)
		if err != nil {
			return err
		}
		_ = d.lock.Close() // its file is deleted
		d.lock = lock
	}
	if err := d.writeLayout(); err != nil {
		return err
	}
	for _, name := range classDirs {
		probe := filepath.Join(d.dir, name, ".probe")
		if err := errors.Join(os.WriteFile(probe, []byte{0}, 0o600), os.RemoveAll(probe)); err != nil {
			return err
		}
	}
	d.health.lockLost.Store(false)
	if lockLost {
		for _, j := range d.catalog.openJournals() {
			j.restoreIfDeleted()
		}
	}
	return nil
}

func (j *journal) restoreIfDeleted() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, err := os.Stat(j.dir()); j.open && errors.Is(err, fs.ErrNotExist) {
		_ = j.restoreLog() // the next write tries again, and reports the error
	}
}

// restoreLog starts a new log after the old one's files were deleted. It keeps the
// pending records at their positions, and rewrites the keyed records and the state
// of unfinished streams from memory. A replay of a lost event fails with [ErrGap].
func (j *journal) restoreLog() error {
	if j.store.health.lockLost.Load() {
		return errLockLost
	}
	j.closeFile()
	if err := errors.Join(os.RemoveAll(j.dir()), os.Mkdir(j.dir(), 0o700)); err != nil {
		return err
	}
	j.store.options.Logger.Error("a journal's files were deleted; its earlier events cannot be replayed", "directory", j.dir())
	old := j.head()
	head := &segment{base: old.base, created: time.Now(), modified: time.Now()}
	for _, b := range old.blocks {
		if b.last >= j.written {
			b.first = max(b.first, j.written)
			head.blocks = append(head.blocks, b)
		}
	}
	if j.written > old.base {
		head.base = j.written - position(len(segmentMagic))
		j.pending = append([]byte(segmentMagic), j.pending...)
	}
	j.addSize(-j.size)
	j.segments, j.written, j.indexStale = []*segment{head}, head.base, true
	j.growSegment(head, int64(len(j.pending)))
	for key, r := range j.records {
		j.appendPut(key, r.value)
	}
	for _, s := range j.streams {
		s.first, s.eventBytes = head.end(), 0
		j.appendState(s)
	}
	return nil
}
