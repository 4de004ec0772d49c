//go:build unix

package eventstore

import (
	"errors"
	"os"
	"syscall"
)

// maxCachedFiles returns an eighth of the descriptor limit, and at most 4096.
func maxCachedFiles() int64 {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // on failure no file is cached
	return int64(min(limit.Cur/8, 4096))
}

func isNoSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// openShared opens an existing file, which may be deleted while it is open.
func openShared(path string, mode int) (*os.File, error) { return os.OpenFile(path, mode, 0) }
