package eventstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/eventstore/internal/eviction"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// Defaults of [DiskOptions].
const (
	DefaultMaxAge       = 24 * time.Hour
	DefaultMaxSize      = 1 << 30
	DefaultSyncInterval = time.Second
)

// maxJournals bounds the directories on disk. Beyond it, the session journal that
// has been closed the longest is deleted.
const maxJournals = 250_000

// DiskOptions configures a [Disk]. The zero value gives the defaults.
type DiskOptions struct {
	// MaxAge is how long a finished stream, and a closed journal, is kept.
	MaxAge time.Duration
	// MaxSize is the size of the log in bytes; see [Class].
	MaxSize int64
	// SyncInterval is the period of fsync, and so what a power failure can lose.
	// A process kill loses nothing that a cursor has returned.
	SyncInterval time.Duration
	// SyncAlways makes cursors wait for fsync, so that a power failure loses
	// nothing that one has returned either.
	SyncAlways bool
	// Logger receives reports of damage and failed writes. The default is [slog.Default].
	Logger *slog.Logger
}

// Disk is a [Store] in a directory, for one process at a time. Its periodic work
// visits only the journals that are open, modified or due to expire.
//
// Locks are taken in this order: evicting, a journal's syncing, a journal's mu,
// and then one of the catalog's, an eviction index's or the health's.
type Disk struct {
	dir         string
	options     DiskOptions
	segmentSize int64
	meta        meta
	openedAt    time.Time
	lock        *directoryLock // after OpenDisk, only checkHealth and Close use it
	catalog     catalog
	health      health
	files       fileLimit
	sizes       [classCount]atomic.Int64
	stop        context.CancelFunc
	background  sync.WaitGroup

	evicting  sync.Mutex
	evictable [classCount]eviction.Index[*journal]
	exhausted atomic.Bool // the last eviction pass could not reach MaxSize
}

const classCount = 2

var classDirs = [classCount]string{Session: "sessions", Tasks: "tasks"}

// OpenDisk opens the store in dir, and creates it if it does not exist. It fails
// with [ErrLocked] if another process has it open.
func OpenDisk(dir string, options DiskOptions) (*Disk, error) {
	options.MaxAge = cmp.Or(options.MaxAge, DefaultMaxAge)
	options.MaxSize = cmp.Or(options.MaxSize, DefaultMaxSize)
	options.SyncInterval = cmp.Or(options.SyncInterval, DefaultSyncInterval)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.MaxAge < 0 || options.MaxSize < 0 || options.SyncInterval < 0 {
		return nil, fmt.Errorf("event store: MaxAge %v, MaxSize %d and SyncInterval %v must not be negative", options.MaxAge, options.MaxSize, options.SyncInterval)
	}
	d := &Disk{dir: dir, options: options, openedAt: time.Now(), segmentSize: min(max(options.MaxSize/64, minSegmentSize), maxSegmentSize)}
	d.catalog.init()
	d.files.max = maxCachedFiles()
	if err := d.openDirectory(); err != nil {
		return nil, fmt.Errorf("event store %s: %w", dir, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	d.stop = stop
	started := make(chan struct{})
	d.background.Go(func() {
		d.scanJournals(ctx, sync.OnceFunc(func() { close(started) }))
		d.expire()
		wait.Every(ctx, min(max(options.MaxAge/8, time.Millisecond), time.Minute), d.expire)
	})
	<-started
	d.background.Go(func() { wait.Every(ctx, options.SyncInterval, d.syncInBackground) })
	d.background.Go(func() { wait.Every(ctx, healthCheckInterval, d.checkHealth) })
	return d, nil
}

func (d *Disk) openDirectory() (err error) {
	d.lock, err = lockDirectory(d.dir, lockTimeout)
	if err != nil {
		return err
	}
	previous, err := readMeta(d.dir)
	existed := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		previous, err = newMeta(), nil
	}
	if err == nil {
		d.meta = previous.startEpoch(d.openedAt, d.options.MaxAge)
		err = d.writeLayout()
	}
	if existed && isNoSpace(err) {
		// Only a running store frees space. The clock keeps its ids unique meanwhile.
		_ = d.recordWriteError(err)
		return nil
	}
	if err != nil {
		return errors.Join(err, d.lock.Close())
	}
	return nil
}

// writeLayout creates the class directories and writes the meta file.
func (d *Disk) writeLayout() error {
	for _, name := range classDirs {
		if err := os.MkdirAll(filepath.Join(d.dir, name), 0o700); err != nil {
			return err
		}
	}
	return writeMeta(d.dir, d.meta)
}

// streamIDFloor returns a number above every stream id assigned so far, since
// streams begin less often than once a nanosecond.
func (d *Disk) streamIDFloor() StreamID {
	return StreamID(d.meta.FirstID + uint64(time.Since(d.openedAt)))
}

var isValidName = regexp.MustCompile(`^[0-9A-Za-z-]{1,100}$`).MatchString

// Create implements [Store].
func (d *Disk) Create(name string, class Class) (Journal, error) {
	if !isValidName(name) {
		return nil, fmt.Errorf("create journal: invalid name %.120q", name)
	}
	j := &journal{store: d, name: name, class: class}
	if err := j.create(); err != nil {
		return nil, err
	}
	if oldest := d.catalog.oldestClosedAbove(maxJournals); oldest != nil {
		oldest.deleteIfClosedBefore(time.Now())
	}
	return j, nil
}

// Open implements [Store].
func (d *Disk) Open(_ context.Context, name string) (Journal, error) {
	j, err := d.findJournal(name)
	if err != nil {
		return nil, err
	}
	if err := j.reopen(); err != nil {
		return nil, err
	}
	return j, nil
}

// List implements [Store].
func (d *Disk) List(ctx context.Context, prefix string) ([]string, error) {
	select {
	case <-d.catalog.scanned[Tasks]:
		return d.catalog.listTasks(prefix), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Secret implements [Store].
func (d *Disk) Secret() []byte { return d.meta.Secret }

// Dir returns the store's directory.
func (d *Disk) Dir() string { return d.dir }

// Shared implements [Store].
func (d *Disk) Shared() SharedStore { return nil }

// Size implements [Store].
func (d *Disk) Size() int64 { return d.sizes[Session].Load() + d.sizes[Tasks].Load() }

// Close implements [Store].
func (d *Disk) Close() error {
	d.stop()
	d.background.Wait()
	d.catalog.close()
	for _, j := range d.catalog.openJournals() {
		_ = j.Close() // syncDirty retries a failed write, and returns its error
	}
	return errors.Join(d.syncDirty(), d.lock.Close())
}
