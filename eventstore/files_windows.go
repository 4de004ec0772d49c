package eventstore

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

func maxCachedFiles() int64 { return 4096 }

func isNoSpace(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}

// openShared opens an existing file, which may be deleted while it is open.
// [os.Root] opens with FILE_SHARE_DELETE, and [os.OpenFile] does not.
func openShared(path string, mode int) (*os.File, error) {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenFile(filepath.Base(path), mode, 0)
}
