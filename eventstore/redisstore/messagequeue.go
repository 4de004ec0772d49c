package redisstore

import (
	"context"
	"strconv"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
)

// maxQueueSize is the size in bytes at which a journal's queue rejects messages.
const maxQueueSize = 1 << 20

// Enqueue implements [eventstore.MessageQueue]. The queue expires after two
// leases: an owner that has not dequeued it by then is dead.
func (s *Store) Enqueue(ctx context.Context, name string, message []byte) error {
	args := []string{string(message), strconv.Itoa(maxQueueSize), formatMilliseconds(2 * max(s.options.Lease, DefaultLease))}
	accepted, err := enqueueScript.Exec(ctx, s.client, []string{s.queueKey(name)}, args).AsBool()
	if err == nil && !accepted {
		return eventstore.ErrFull
	}
	return wrapUnavailable(err)
}

// Dequeue implements [eventstore.MessageQueue].
func (s *Store) Dequeue(ctx context.Context, name string) ([]byte, error) {
	messages, err := s.client.Do(ctx, s.client.B().Getdel().Key(s.queueKey(name)).Build()).AsBytes()
	if rueidis.IsRedisNil(err) {
		return nil, nil
	}
	return messages, wrapUnavailable(err)
}
