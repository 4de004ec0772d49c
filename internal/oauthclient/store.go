package oauthclient

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/agentbridge/agentbridge/internal/atomicfile"
)

const tokenFileVersion = 1

// DefaultTokenDir returns the user's token directory, or "" if there is no home
// directory.
func DefaultTokenDir() string {
	base, err := os.UserConfigDir()
	if err != nil {
		return ""
	}
	dir := filepath.Join(base, "agentbridge", "tokens")
	// On Windows that is the roaming profile, which is copied to other machines.
	if local, err := os.UserCacheDir(); err == nil && runtime.GOOS == "windows" {
		return migrateDir(dir, filepath.Join(local, "agentbridge", "tokens"))
	}
	return dir
}

// migrateDir moves the directory source to target, unless that exists, and
// returns the one to use. If the move fails, source stays in use.
func migrateDir(source, target string) string {
	if _, err := os.Stat(target); err == nil {
		return target
	}
	if _, err := os.Stat(source); err != nil {
		return target
	}
	if os.MkdirAll(filepath.Dir(target), 0o700) != nil || os.Rename(source, target) != nil {
		return source
	}
	return target
}

// tokenFile holds the grants of one resource and client. Only the holder of its
// lock writes it, or uses its tokens.
type tokenFile struct {
	Version  int               `json:"version"`
	Resource string            `json:"resource"`
	Issuer   string            `json:"issuer"` // the last one used
	Grants   map[string]*grant `json:"grants"` // by issuer
	// IsLogin is set by [Transport.Login]. A listening process acts for all its
	// callers, so it never uses a sign-in that a user made for one stdio host.
	IsLogin bool `json:"login,omitempty"`

	path string
	lock *flock.Flock
}

// formatTokenPath returns the path of a token file, or "" if dir is.
func formatTokenPath(dir, resource, clientID string) string {
	if dir == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(resource + "\n" + clientID))
	return filepath.Join(dir, hex.EncodeToString(sum[:16])+".json")
}

// readTokenFile reads a file with no lock. One that is missing or damaged counts
// as empty: a sign-in replaces it.
func readTokenFile(path string) (*tokenFile, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("--token-dir: %w", err)
	}
	f := new(tokenFile)
	isDamaged := json.Unmarshal(data, f) != nil || f.Grants == nil
	if f.Version > tokenFileVersion {
		return nil, fmt.Errorf("%s is from a newer version of bridge; remove it, or use another --token-dir", path)
	}
	if isDamaged {
		*f = tokenFile{Grants: map[string]*grant{}}
	}
	f.Version, f.path = tokenFileVersion, path
	return f, nil
}

// lockTokenFile waits for the lock, which ends with its process, and then reads
// the file.
func lockTokenFile(ctx context.Context, path string) (*tokenFile, error) {
	if path == "" {
		return nil, errors.New("there is no home directory to keep tokens in; give --token-dir")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("--token-dir: %w", err)
	}
	lock := flock.New(strings.TrimSuffix(path, ".json") + ".lock")
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, fmt.Errorf("wait for another process's sign-in (--token-dir): %w", err)
	}
	f, err := readTokenFile(path)
	if err != nil {
		_ = lock.Unlock()
		return nil, err
	}
	f.lock = lock
	return f, nil
}

func (f *tokenFile) unlock() { _ = f.lock.Unlock() }

func (f *tokenFile) saveGrant(a *authServer, g *grant) error {
	f.Resource, f.Issuer, f.Grants[a.Issuer] = a.resource, a.Issuer, g
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	return atomicfile.Write(f.path, data)
}
