// Package atomicfile replaces small private files.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
)

// Write replaces the file at path in one step, with one that only its owner can
// read. After a crash the file has either its old content or data.
func Write(path string, data []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "new-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	_ = dir.Sync() // not supported on Windows, nor by every file system
	return dir.Close()
}
