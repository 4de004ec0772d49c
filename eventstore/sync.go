package eventstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	// maxIndividualSyncs is the number of journals above which one sync of the file
	// system replaces an fsync for each. That also writes other programs' data.
	maxIndividualSyncs = 64
	// syncConcurrency lets the file system commit several fsyncs together.
	syncConcurrency = 16
)

// syncTarget is a journal's log up to a written position.
type syncTarget struct {
	journal *journal
	upTo    position
}

func (d *Disk) syncInBackground() {
	if err := d.syncDirty(); err != nil && d.Err() == nil {
		d.options.Logger.Error("cannot sync the event log", "error", err)
	}
}

// syncDirty flushes and syncs the journals that were written since the last pass.
func (d *Disk) syncDirty() error {
	var firstErr error
	var targets []syncTarget
	for _, j := range d.catalog.takeDirty() {
		written, err := j.flushForSync()
		firstErr, targets = cmp.Or(firstErr, err), append(targets, syncTarget{j, written})
	}
	return cmp.Or(firstErr, d.syncJournals(targets))
}

// flushForSync also closes the file, so that an idle journal holds no descriptor.
func (j *journal) flushForSync() (written position, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.dirty = false
	err = j.flush()
	if err != nil {
		j.markDirty()
	}
	j.closeFile()
	j.unloadIfClosed()
	return j.written, err
}

func (j *journal) markDirty() {
	if !j.dirty {
		j.dirty = true
		j.store.catalog.addDirty(j)
	}
}

func (d *Disk) syncJournals(targets []syncTarget) error {
	targets = slices.DeleteFunc(targets, func(t syncTarget) bool { return t.journal.syncedTo() >= t.upTo })
	if len(targets) > maxIndividualSyncs && syncFileSystem(d.dir) == nil {
		for _, t := range targets {
			t.journal.syncing.Lock()
			t.journal.synced.Store(int64(max(t.journal.syncedTo(), t.upTo)))
			t.journal.syncing.Unlock()
		}
		return nil
	}
	var group errgroup.Group
	group.SetLimit(syncConcurrency)
	for _, t := range targets {
		group.Go(func() error { return t.journal.syncTo(t.upTo) })
	}
	return group.Wait()
}

func (j *journal) syncedTo() position { return position(j.synced.Load()) }

// syncTo returns once the log up to a written position is on the disk. Concurrent
// callers share the next fsync.
func (j *journal) syncTo(upTo position) error {
	j.syncing.Lock()
	defer j.syncing.Unlock()
	synced := j.syncedTo()
	if synced >= upTo {
		return nil
	}
	j.mu.Lock()
	segments, written := j.segments, j.written
	j.mu.Unlock()

	var errs []error
	for _, s := range segments[max(0, findSegment(segments, synced)):] {
		errs = append(errs, syncPath(j.segmentPath(s), os.O_WRONLY))
		if s.base >= synced {
			errs = append(errs, syncDir(j.dir()))
		}
	}
	if synced == 0 {
		errs = append(errs, syncDir(filepath.Dir(j.dir())))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w: cannot sync --data-dir: %w", ErrUnavailable, withoutPath(err))
	}
	j.synced.Store(int64(written))
	return nil
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a directory
	}
	return syncPath(dir, os.O_RDONLY)
}

func syncPath(path string, mode int) error {
	file, err := openShared(path, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // deleted meanwhile, or not yet created
	} else if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
