package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
)

// lease is what a node knows of its own lease and of the others'.
type lease struct {
	state      atomic.Pointer[leaseState]
	isWritable atomic.Bool // Redis took the last renewal, even if this node is not in service again yet

	mu   sync.Mutex
	seen map[string]time.Time // when other nodes were last found alive
}

type leaseState struct {
	until time.Time // by our monotonic clock, no later than by Redis's
	// graceUntil is when other nodes have had time to renew their leases after
	// the outage that this one last recovered from.
	graceUntil time.Time
	err        error
}

func (l *lease) invalidate(cause error) { l.state.Store(&leaseState{err: cause}) }

var errLeaseExpired = fmt.Errorf("%w: this node's lease has expired", eventstore.ErrUnavailable)

func (st *leaseState) check() error {
	if st.err == nil && time.Until(st.until) <= 0 {
		return errLeaseExpired
	}
	return st.err
}

// Err implements [eventstore.Store]. It matches [eventstore.ErrFull] while Redis
// is at maxmemory. It matches [eventstore.ErrUnavailable] during an outage, and
// after a stall until this node knows which journals it still owns.
func (s *Store) Err() error {
	if err := s.lease.state.Load().check(); err != nil {
		return err
	}
	if err := s.writer.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// renewInterval is short even under a long lease, as a renewal also
// detects the start and the end of an outage.
func (s *Store) renewInterval() time.Duration { return min(s.options.Lease, DefaultLease) / 10 }

func (s *Store) maintainLease() {
	wasDown := s.lease.state.Load().err != nil
	switch err := s.renewLease(); {
	case err != nil:
		s.lease.invalidate(wrapUnavailable(err))
		if !wasDown {
			s.options.Logger.Error("Redis is unavailable; requests get 503 until it recovers", "error", err)
		}
	case wasDown:
		s.options.Logger.Info("Redis is available again")
	}
}

// renewLease extends the lease. If that had expired, the node is in service again
// only when each open journal is known to be still its own, or lost.
func (s *Store) renewLease() error {
	until := time.Now().Add(s.options.Lease)
	err := setScript.Exec(context.Background(), s.leaseClient, []string{s.leaseKey(s.node)}, []string{format, "GET", "PX", formatMilliseconds(s.options.Lease)}).Error()
	s.redialIfReadOnly(err)
	s.lease.isWritable.Store(err == nil || rueidis.IsRedisNil(err))
	if !s.lease.isWritable.Load() {
		return wrapUnavailable(err)
	}
	before := s.lease.state.Load()
	if before != nil && before.check() == nil && err == nil {
		s.lease.state.Store(&leaseState{until: until, graceUntil: before.graceUntil})
		return nil
	}
	if before != nil && before.err == nil {
		s.lease.invalidate(errLeaseExpired)
	}
	if err := errors.Join(s.loadHeader(), s.registerNode(), s.renewJournals(s.trackedJournals(), 0)); err != nil {
		return err
	}
	state := &leaseState{until: until}
	if before != nil {
		state.graceUntil = time.Now().Add(s.options.Lease / 2)
	}
	s.lease.state.Store(state)
	return nil
}

// loadHeader reads the store's header. If Redis has lost that, this node's is restored.
func (s *Store) loadHeader() error {
	secret := make([]byte, 32)
	if known := s.secret.Load(); known != nil {
		secret = *known
	} else {
		rand.Read(secret)
	}
	header, err := headerScript.Exec(context.Background(), s.client, []string{s.Key(headerKey)}, []string{format, string(secret)}).AsStrSlice()
	switch {
	case err != nil:
		s.redialIfReadOnly(err)
		return wrapUnavailable(err)
	case header[0] != format || len(header[1]) != len(secret):
		return fmt.Errorf("the store under %q is in format %.20q, and this version reads format %s; use another prefix", s.options.Prefix, header[0], format)
	}
	secret = []byte(header[1])
	s.secret.Store(&secret)
	return nil
}

func (s *Store) registerNode() error {
	return wrapUnavailable(saddScript.Exec(context.Background(), s.client, []string{s.Key(nodesKey)}, []string{s.node}).Error())
}

// IsAlive reports whether a node holds its lease, or did at a very recent check.
func (s *Store) IsAlive(node string) (bool, error) {
	l := &s.lease
	recent := func(t time.Time) bool { return time.Since(t) < s.renewInterval()/5 }
	l.mu.Lock()
	seen := l.seen[node]
	l.mu.Unlock()
	if recent(seen) {
		return true, nil
	}
	alive, err := s.leaseClient.Do(context.Background(), s.leaseClient.B().Exists().Key(s.leaseKey(node)).Build()).AsBool()
	if alive {
		l.mu.Lock()
		defer l.mu.Unlock()
		maps.DeleteFunc(l.seen, func(_ string, t time.Time) bool { return !recent(t) })
		l.seen[node] = time.Now()
	}
	return alive || time.Now().Before(l.state.Load().graceUntil), wrapUnavailable(err)
}
