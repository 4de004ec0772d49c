package eventstore

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/goccy/go-json"
)

const (
	formatVersion = 1
	metaFile      = "store.json"
	secretSize    = 32
	// idsPerEpoch is the distance between two runs' ids when the clock is no use.
	idsPerEpoch = 1 << 40
)

// meta is the content of a disk store's meta file.
type meta struct {
	Format int    `json:"format"`
	Secret []byte `json:"secret"`
	// Epoch counts the times that the store was opened.
	Epoch uint64 `json:"epoch"`
	// FirstID is a lower bound of the stream ids and event numbers of this epoch.
	// It is the start time in Unix nanoseconds, so no number is reused after a
	// power failure, nor after this file is deleted or restored from a backup.
	FirstID uint64 `json:"firstId"`
	// MaxAge is that of the latest epoch, for [Expire].
	MaxAge time.Duration `json:"maxAge"`
}

func newMeta() meta {
	m := meta{Format: formatVersion, Secret: make([]byte, secretSize)}
	rand.Read(m.Secret)
	return m
}

// startEpoch returns the meta of the epoch after m's. Its ids exceed m's even if
// the clock was set back.
func (m meta) startEpoch(now time.Time, maxAge time.Duration) meta {
	previous := max(m.FirstID, m.Epoch*idsPerEpoch)
	m.Epoch, m.MaxAge, m.FirstID = m.Epoch+1, maxAge, uint64(max(now.UnixNano(), 0))
	if m.FirstID <= previous {
		m.FirstID = previous + idsPerEpoch
	}
	return m
}

func readMeta(dir string) (m meta, err error) {
	path := filepath.Join(dir, metaFile)
	switch data, err := os.ReadFile(path); {
	case err != nil:
		return m, err
	case json.Unmarshal(data, &m) == nil && m.Format > formatVersion:
		return m, fmt.Errorf("%s has format %d, from a newer release; this one reads format %d", path, m.Format, formatVersion)
	case m.Format != formatVersion || len(m.Secret) != secretSize || m.Epoch == 0:
		return m, fmt.Errorf("%s is damaged; restore it, or remove its directory to start with an empty store", path)
	}
	return m, nil
}

// writeMeta replaces the meta file atomically and durably.
func writeMeta(dir string, m meta) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, metaFile)
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	if err := syncPath(path+".new", os.O_WRONLY); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	return syncDir(dir)
}
