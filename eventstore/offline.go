package eventstore

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// runIfUnused calls do, with the lock held, if dir is a store that no process has
// open. A store takes its lock before it writes its meta file, so one that is
// just starting is skipped.
func runIfUnused(dir string, do func(meta)) {
	if _, err := readMeta(dir); err != nil {
		return
	}
	lock, err := lockDirectory(dir, 0)
	if err != nil {
		return
	}
	defer lock.Close()
	if m, err := readMeta(dir); err == nil { // again, as it may have been opened meanwhile
		do(m)
	}
}

// Unused reports whether dir is a [Disk] store that no process has open.
func Unused(dir string) (unused bool) {
	runIfUnused(dir, func(meta) { unused = true })
	return unused
}

// Expire deletes, from a [Disk] store that no process has open, the journals that
// have been unused for the MaxAge with which it was last opened. It ignores any
// other directory.
func Expire(dir string) error {
	m, err := readMeta(dir)
	if err != nil || !Unused(dir) {
		return nil //nolint:nilerr // it is not a store, or is open
	}
	trashDir := filepath.Join(dir, "expired")
	var errs []error
	for _, classDir := range classDirs {
		entries, err := os.ReadDir(filepath.Join(dir, classDir))
		errs = append(errs, err)
		for _, entry := range entries {
			// The lock is held to move one journal, so that the store can be opened meanwhile.
			journalDir, movedDir := filepath.Join(dir, classDir, entry.Name()), filepath.Join(trashDir, entry.Name())
			if m.isExpired(journalDir) {
				runIfUnused(dir, func(m meta) {
					if m.isExpired(journalDir) {
						errs = append(errs, moveToTrash(journalDir, movedDir))
					}
				})
				errs = append(errs, os.RemoveAll(movedDir))
			}
		}
	}
	return errors.Join(append(errs, os.RemoveAll(trashDir))...)
}

// moveToTrash renames a journal, or deletes it in place if the disk is too full for that.
func moveToTrash(journalDir, movedDir string) error {
	err := errors.Join(os.MkdirAll(filepath.Dir(movedDir), 0o700), os.Rename(journalDir, movedDir))
	if isNoSpace(err) {
		return os.RemoveAll(journalDir)
	}
	return err
}

func (m meta) isExpired(journalDir string) bool {
	info, err := os.Stat(journalDir)
	return err == nil && m.MaxAge > 0 && time.Since(info.ModTime()) > m.MaxAge
}
