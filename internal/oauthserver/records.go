package oauthserver

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/internal/atomicfile"
)

// Records stores small named values. Unlike the event store's journals they have
// no owner node and no retention time. It is safe for concurrent use.
type Records interface {
	// Load returns a value, which is empty if there is none.
	Load(ctx context.Context, name string) ([]byte, error)
	// CompareAndSwap durably stores value, if the present one equals old.
	CompareAndSwap(ctx context.Context, name string, old, value []byte) (swapped bool, err error)
	// Locate tells the operator where a value is.
	Locate(name string) string
	// IsShared reports whether other processes write the records too.
	IsShared() bool
}

const tokenRecord, keyRecord = "token", "key"

// LoadGeneratedToken returns the static token of a bridge that was given none,
// and where it is stored. It reports whether this call generated it.
func LoadGeneratedToken(ctx context.Context, records Records) (secret, location string, isNew bool, err error) {
	secret, isNew, err = loadOrCreateSecret(ctx, records, tokenRecord)
	return secret, records.Locate(tokenRecord), isNew, err
}

// loadOrCreateSecret returns 256 random bits as text, the same to every replica.
func loadOrCreateSecret(ctx context.Context, records Records, name string) (secret string, isNew bool, err error) {
	for {
		stored, err := records.Load(ctx, name)
		if secret := string(bytes.TrimSpace(stored)); err != nil || secret != "" {
			return secret, false, err
		}
		secret := rand.Text() + rand.Text()
		if swapped, err := records.CompareAndSwap(ctx, name, stored, []byte(secret+"\n")); swapped || err != nil {
			return secret, swapped, err
		}
	}
}

// FileRecords keeps each value in a private file of Dir, which one process uses.
type FileRecords struct {
	Dir string
	mu  sync.Mutex // serializes writes
}

// Load implements [Records].
func (r *FileRecords) Load(_ context.Context, name string) ([]byte, error) {
	value, err := os.ReadFile(r.Locate(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return value, err
}

// CompareAndSwap implements [Records].
func (r *FileRecords) CompareAndSwap(ctx context.Context, name string, old, value []byte) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if present, err := r.Load(ctx, name); err != nil || !bytes.Equal(present, old) {
		return false, err
	}
	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return false, err
	}
	err := atomicfile.Write(r.Locate(name), value)
	return err == nil, err
}

// Locate implements [Records].
func (r *FileRecords) Locate(name string) string { return filepath.Join(r.Dir, name) }

// IsShared implements [Records].
func (*FileRecords) IsShared() bool { return false }

// RedisRecords keeps each value in the Redis key that is Prefix and its name.
type RedisRecords struct {
	Client rueidis.Client
	Prefix string
}

// Load implements [Records].
func (r RedisRecords) Load(ctx context.Context, name string) ([]byte, error) {
	value, err := r.Client.Do(ctx, r.Client.B().Get().Key(r.Prefix+name).Build()).AsBytes()
	if err != nil && !rueidis.IsRedisNil(err) {
		return nil, fmt.Errorf("read %s: %w", r.Locate(name), err)
	}
	return value, nil
}

var compareAndSwapScript = rueidis.NewLuaScript(`
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
return 1`)

// CompareAndSwap implements [Records].
func (r RedisRecords) CompareAndSwap(ctx context.Context, name string, old, value []byte) (bool, error) {
	swapped, err := compareAndSwapScript.Exec(ctx, r.Client, []string{r.Prefix + name}, []string{string(old), string(value)}).AsBool()
	if err != nil {
		return false, fmt.Errorf("write %s: %w", r.Locate(name), err)
	}
	return swapped, nil
}

// Locate implements [Records].
func (r RedisRecords) Locate(name string) string { return "the Redis key " + r.Prefix + name }

// IsShared implements [Records].
func (RedisRecords) IsShared() bool { return true }
