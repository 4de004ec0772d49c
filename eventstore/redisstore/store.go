// Package redisstore is an [eventstore.Store] in Redis or Valkey, 7.0 or later,
// that several nodes share.
//
// A journal has one owner, which alone writes it and keeps its index in memory.
// A node owns its journals for as long as it renews its lease. Every write names
// the one before it, and a new owner starts a new epoch, so a write from a past
// owner, a repeated write and a write that Redis has lost can all be distinguished.
package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/eventstore/internal/eviction"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// Defaults of [Options].
const (
	DefaultPrefix = "agentbridge"
	DefaultLease  = 5 * time.Second
)

// MinLease is the shortest [Options.Lease].
const MinLease = 500 * time.Millisecond

// Options configures a [Store]. The zero value is ready.
type Options struct {
	// Prefix starts every key. Nodes with one database and prefix share a store.
	Prefix string
	// MaxAge is how long a finished stream, and a closed journal, is kept. The
	// default is [eventstore.DefaultMaxAge].
	MaxAge time.Duration
	// MaxSize bounds, in bytes, the events of the journals that this node owns,
	// has closed, or has adopted from a dead node. The default is [eventstore.DefaultMaxSize].
	MaxSize int64
	// Lease is how long a node may be silent before others take its journals.
	Lease time.Duration
	// Budget, if not nil, is charged for large events until Redis has them.
	Budget *budget.Budget
	// Logger receives reports of outages and lost journals. The default is [slog.Default].
	Logger *slog.Logger
}

// Store is one node's handle on a shared store.
type Store struct {
	client      rueidis.Client
	leaseClient rueidis.Client // so that no renewal waits behind events
	conns       connSet
	options     Options
	node        string
	secret      atomic.Pointer[[]byte]
	lease       lease
	writer      writer
	garbage     garbage
	orphans     orphans
	fullSince   atomic.Pointer[time.Time] // while Redis rejects writes at maxmemory
	sizes       [2]atomic.Int64           // by Class
	// pieceRejected is set if a large event has found no room in Redis since the last maintenance.
	pieceRejected atomic.Bool
	stop          context.CancelFunc
	background    sync.WaitGroup

	// Locks are taken in this order: evicting, a journal's, and then any other.
	evicting  sync.Mutex
	evictable [2]eviction.Index[*journal] // by Class
	mu        sync.Mutex
	journals  map[string]*journal // those that this node tracks
}

// Open joins the store at a redis://, rediss:// or unix:// address as a new
// node. Sentinel is named by ?master_set=, and Cluster is detected.
func Open(address string, options Options) (*Store, error) {
	options.Prefix = cmp.Or(options.Prefix, DefaultPrefix)
	options.MaxAge = cmp.Or(options.MaxAge, eventstore.DefaultMaxAge)
	options.MaxSize = cmp.Or(options.MaxSize, eventstore.DefaultMaxSize)
	options.Lease = cmp.Or(options.Lease, DefaultLease)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	switch {
	case options.MaxAge < time.Millisecond || options.MaxSize < 0 || options.Lease < MinLease:
		return nil, fmt.Errorf("event store: MaxAge %v must be at least 1ms, MaxSize %d not negative, and Lease %v at least %v", options.MaxAge, options.MaxSize, options.Lease, MinLease)
	case strings.ContainsAny(options.Prefix, "{}"):
		return nil, errors.New("event store: the prefix cannot hold braces, which Redis Cluster reads as a hash tag")
	}
	s := &Store{options: options, node: strings.ToLower(rand.Text()[:16]), journals: map[string]*journal{}}
	s.writer.ready, s.garbage.ready = make(chan struct{}, 1), make(chan struct{}, 1)
	s.lease.seen, s.conns.open, s.orphans.startedAt = map[string]time.Time{}, map[*trackedConn]struct{}{}, time.Now()
	if err := s.connect(address); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.background.Go(func() { s.runWriter(ctx) })
	s.background.Go(func() { wait.Every(ctx, s.renewInterval(), s.maintainLease) })
	s.background.Go(func() { wait.Every(ctx, min(time.Second, options.MaxAge), s.runMaintenance) })
	s.background.Go(func() { s.runDeleter(ctx) })
	s.background.Go(func() {
		s.adoptOrphans(ctx)
		wait.Every(ctx, 2*s.renewInterval(), func() { s.adoptOrphans(ctx) })
	})
	return s, nil
}

func (s *Store) connect(address string) error {
	clientOptions, err := parseAddress(address, s.options.Lease, &s.conns)
	if err != nil {
		return err
	}
	s.client, err = newClient(clientOptions)
	if err != nil {
		return err
	}
	err = s.checkServer()
	if err == nil {
		s.leaseClient, err = newClient(clientOptions)
	}
	if err == nil {
		err = s.renewLease()
	}
	if err != nil {
		s.closeClients()
	}
	return err
}

// Key returns the name of a key or channel of this store.
func (s *Store) Key(name string) string { return s.options.Prefix + ":" + name }

// Client returns the store's connection to Redis, which lives until Close.
func (s *Store) Client() rueidis.Client { return s.client }

// Lease returns [Options.Lease].
func (s *Store) Lease() time.Duration { return s.options.Lease }

// Secret implements [eventstore.Store].
func (s *Store) Secret() []byte { return *s.secret.Load() }

// Shared implements [eventstore.Store].
func (s *Store) Shared() eventstore.SharedStore { return s }

// Node implements [eventstore.SharedStore].
func (s *Store) Node() string { return s.node }

// Size returns the size of the events that count against [Options.MaxSize].
func (s *Store) Size() int64 {
	return s.sizes[eventstore.Session].Load() + s.sizes[eventstore.Tasks].Load()
}

var isValidName = regexp.MustCompile(`^[A-Za-z0-9-]{1,100}$`).MatchString

const scanPage = 5000

// scanPairs visits the pairs of a hash or a sorted set, some perhaps twice.
func (s *Store) scanPairs(ctx context.Context, page func(cursor uint64) rueidis.Completed, visit func(key, value string)) error {
	for cursor := uint64(0); ; {
		reply, err := s.client.Do(ctx, page(cursor)).AsScanEntry()
		if err != nil {
			return wrapUnavailable(err)
		}
		for pair := range slices.Chunk(reply.Elements, 2) {
			visit(pair[0], pair[1])
		}
		cursor = reply.Cursor
		if cursor == 0 {
			return nil
		}
	}
}

// runCommand runs a command without a context: the connection's own timeout bounds it.
func (s *Store) runCommand(command rueidis.Completed) rueidis.RedisResult {
	return s.client.Do(context.Background(), command)
}

func wrapUnavailable(cause error) error {
	if cause == nil || errors.Is(cause, eventstore.ErrUnavailable) {
		return cause
	}
	return fmt.Errorf("%w: Redis: %w", eventstore.ErrUnavailable, cause)
}

// Close stores what is buffered and releases the lease, so that other nodes can
// take over at once.
func (s *Store) Close() error {
	journals := slices.DeleteFunc(s.trackedJournals(), func(j *journal) bool { return j.Err() != nil })
	errs := make([]error, len(journals))
	var closing sync.WaitGroup
	for i, j := range journals {
		closing.Go(func() { errs[i] = j.Close() })
	}
	closing.Wait()
	s.stop()
	s.background.Wait()
	s.deleteUnusedEntries()
	s.lease.invalidate(eventstore.ErrClosed)
	s.runCommand(s.client.B().Del().Key(s.leaseKey(s.node)).Build()) // else it expires
	s.closeClients()
	return cmp.Or(errs...)
}

func (s *Store) closeClients() {
	s.client.Close()
	if s.leaseClient != nil {
		s.leaseClient.Close()
	}
}
