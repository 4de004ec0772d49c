package app

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/agentbridge/agentbridge/eventstore"
)

const temporaryPrefix = "agentbridge-store-"

// temporaryStore is a store that is deleted when it is closed or, if its process
// is killed, when the next one is opened.
type temporaryStore struct{ *eventstore.Disk }

func openTemporaryStore(options eventstore.DiskOptions) (eventstore.Store, error) {
	entries, _ := os.ReadDir(os.TempDir()) // it need not be readable
	for _, entry := range entries {
		dir := filepath.Join(os.TempDir(), entry.Name())
		if entry.IsDir() && strings.HasPrefix(entry.Name(), temporaryPrefix) && eventstore.Unused(dir) {
			_ = os.RemoveAll(dir) // else a later start tries again
		}
	}
	dir, err := os.MkdirTemp("", temporaryPrefix)
	if err != nil {
		return nil, err
	}
	store, err := eventstore.OpenDisk(dir, options)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return temporaryStore{store}, nil
}

func (s temporaryStore) Close() error { return errors.Join(s.Disk.Close(), os.RemoveAll(s.Dir())) }
