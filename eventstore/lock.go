package eventstore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// ErrLocked reports that another process has the directory open.
var ErrLocked = errors.New("in use by another process")

// lockTimeout is how long OpenDisk waits for the lock, which [Expire] and [Unused]
// hold briefly.
const lockTimeout = time.Second

// directoryLock is a process's exclusive lock on a store's directory.
type directoryLock struct {
	*flock.Flock
	file fs.FileInfo
}

// lockDirectory creates dir if necessary, and locks it or fails with [ErrLocked].
func lockDirectory(dir string, timeout time.Duration) (*directoryLock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := &directoryLock{Flock: flock.New(filepath.Join(dir, "lock"), flock.SetPermissions(0o600))}
	locked, err := lock.TryLock()
	if !locked && err == nil && timeout > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		locked, err = lock.TryLockContext(ctx, timeout/50)
	}
	if !locked && (err == nil || errors.Is(err, context.DeadlineExceeded)) {
		err = ErrLocked
	}
	if err == nil {
		lock.file, err = lock.Stat()
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// isCurrent reports whether the lock's path still names the locked file.
func (l *directoryLock) isCurrent() bool {
	file, err := os.Stat(l.Path())
	return err == nil && os.SameFile(file, l.file)
}
