package app

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
)

// StoreConfig configures the event store.
type StoreConfig struct {
	// Dir is the store's directory. If empty, one in the user's state directory is derived.
	Dir       string
	Retention time.Duration
	MaxSize   int64
	// Fsync is an interval, or "always".
	Fsync string
}

// DefaultStoreConfig returns the defaults.
func DefaultStoreConfig() StoreConfig {
	return StoreConfig{Retention: eventstore.DefaultMaxAge, MaxSize: eventstore.DefaultMaxSize, Fsync: eventstore.DefaultSyncInterval.String()}
}

// Validate returns a [*UsageError] for an invalid field.
func (c *StoreConfig) Validate() error {
	switch options := c.buildDiskOptions(); {
	case c.Retention <= 0:
		return UsageErrorf("--retention must be above 0")
	case options.SyncInterval <= 0 && !options.SyncAlways:
		return UsageErrorf("--fsync takes an interval such as 1s, or \"always\", not %q", c.Fsync)
	}
	return nil
}

func (c *StoreConfig) buildDiskOptions() eventstore.DiskOptions {
	options := eventstore.DiskOptions{MaxAge: c.Retention, MaxSize: c.MaxSize, SyncAlways: c.Fsync == "always"}
	options.SyncInterval, _ = time.ParseDuration(c.Fsync) // Validate rejects 0
	return options
}

// openDisk opens the store in Dir, or else in the default directory.
func (c *StoreConfig) openDisk(address string, storeKey []string) (eventstore.Store, error) {
	dir := c.Dir
	if dir == "" && strings.HasSuffix(address, ":0") {
		return openTemporaryStore(c.buildDiskOptions()) // no client could find the port after a restart
	}
	if dir == "" {
		var err error
		dir, err = deriveStoreDir(address, storeKey)
		if err != nil {
			return nil, fmt.Errorf("no directory for the event store: %w; give one with --data-dir", err)
		}
		go expireOtherStores(dir)
	}
	store, err := eventstore.OpenDisk(dir, c.buildDiskOptions())
	switch {
	case errors.Is(err, eventstore.ErrLocked):
		return nil, fmt.Errorf("%w; each bridge needs its own --listen address and --data-dir", err)
	case err != nil:
		return nil, fmt.Errorf("%w; see --data-dir", err)
	}
	return store, nil
}

// deriveStoreDir returns the default directory for address, storeKey and the working
// directory. The hash's input must not change, or existing stores would be orphaned.
func deriveStoreDir(address string, storeKey []string) (string, error) {
	stateDir, stateErr := findStateDir()
	cwd, cwdErr := os.Getwd()
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", address, storeKey, cwd))
	return filepath.Join(stateDir, fmt.Sprintf("%x", sum[:8])), errors.Join(stateErr, cwdErr)
}

// expireOtherStores applies their retention to the sibling directories of ownDir.
// A change of command or address orphans a store, which nothing else would open.
func expireOtherStores(ownDir string) {
	stateDir := filepath.Dir(ownDir)
	entries, _ := os.ReadDir(stateDir) // it does not exist at the first start
	for _, entry := range entries {
		if dir := filepath.Join(stateDir, entry.Name()); entry.IsDir() && dir != ownDir {
			if err := eventstore.Expire(dir); err != nil {
				slog.Warn("cannot expire an unused event store", "directory", dir, "error", err)
			}
		}
	}
}

// findStateDir returns the bridge's directory in the user's state directory.
func findStateDir() (string, error) {
	base, err := os.Getenv("XDG_STATE_HOME"), error(nil)
	switch {
	case filepath.IsAbs(base):
	case runtime.GOOS == "windows":
		base, err = os.UserCacheDir() // %LocalAppData%, which does not roam
	case runtime.GOOS == "darwin":
		base, err = os.UserConfigDir()
	default:
		base, err = os.UserHomeDir()
		base = filepath.Join(base, ".local", "state")
	}
	return filepath.Join(base, "agentbridge"), err
}
