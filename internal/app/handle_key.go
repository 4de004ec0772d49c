package app

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// handleKeyFile, in the state directory, holds the secret that signs the handles
// of agents' tools on stdio. A host keeps handles in its conversations, which
// outlive the process.
const handleKeyFile = "handle.key"

// loadHandleKey returns the user's key, and creates it if there is none. Any
// number of processes may do so at once.
func loadHandleKey() ([]byte, error) {
	dir, err := findStateDir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, handleKeyFile)
	key, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createHandleKey(path); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		key, err = os.ReadFile(path)
	}
	if err == nil && len(key) == 0 {
		err = fmt.Errorf("%s is empty; delete it", path)
	}
	return key, err
}

// createHandleKey links a complete file to path, so that no process reads part of one.
func createHandleKey(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), handleKeyFile)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(rand.Text())
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Link(file.Name(), path)
}
