package app

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/eventstore/redisstore"
	"github.com/agentbridge/agentbridge/internal/cluster"
)

// ReplicaConfig puts the event store in Redis, for replicas to share.
type ReplicaConfig struct {
	// URL is that of Redis, or empty for the disk store.
	URL    string
	Prefix string
	Lease  time.Duration
}

// DefaultReplicaConfig returns the defaults.
func DefaultReplicaConfig() ReplicaConfig {
	return ReplicaConfig{Prefix: redisstore.DefaultPrefix, Lease: redisstore.DefaultLease}
}

// Validate returns a [*UsageError] for an invalid field.
func (c *ReplicaConfig) Validate() error {
	if c.URL != "" && (c.Lease < redisstore.MinLease || strings.ContainsAny(c.Prefix, "{}")) {
		return UsageErrorf("--store-lease must be at least %v, and --store-prefix cannot hold braces", redisstore.MinLease)
	}
	return nil
}

// joinReplicas makes s one of the replicas that have the same storeKey.
func (s *Service) joinReplicas(storeKey []string) error {
	config := s.config.Replicas
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", storeKey))
	prefix := fmt.Sprintf("%s:%x", config.Prefix, sum[:6])
	store, err := redisstore.Open(config.URL, redisstore.Options{Prefix: prefix, MaxAge: s.Retention, MaxSize: s.config.Store.MaxSize, Lease: config.Lease, Budget: s.Budget})
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	node, err := cluster.Join(store, slog.Default())
	if err != nil {
		return errors.Join(fmt.Errorf("--store: %w", err), store.Close())
	}
	slog.Info("joined the replicas", "node", store.Node(), "prefix", prefix)
	s.Store, s.replica = store, node
	s.httpOptions.Forward, s.httpOptions.Peers = node.Forward, node
	s.OnClose(store.Close)
	s.OnClose(func() error {
		node.Leave()
		return nil
	})
	return nil
}
