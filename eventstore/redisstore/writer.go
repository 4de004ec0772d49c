package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// writer sends the journals' batches. A round is one pipeline with a batch from
// each journal that has one, and what is written meanwhile joins the next.
type writer struct {
	ready   chan struct{}
	failure atomic.Pointer[error] // of the last round
	unsent  atomic.Int64          // bytes of events

	mu    sync.Mutex
	queue []*journal

	// The latest entries stay in memory, so that live cursors need no round trip.
	cache     []*entry
	cacheSize int
}

const (
	maxCacheSize  = 16 << 20
	maxCachedSize = maxCacheSize / 4 // of one entry
	entryOverhead = 128
	retryDelay    = 50 * time.Millisecond
	// A round takes every batch of up to smallBatchSize, and larger ones up to
	// maxRoundSize in total. So on a slow link, small calls wait for about that
	// many bytes, and no round outlasts the connection's timeout.
	smallBatchSize = 16 << 10
	maxRoundSize   = 1 << 20
	// minBulkLimit is the lowest value of Redis's proto-max-bulk-len.
	minBulkLimit = 1 << 20
)

func (w *writer) enqueue(j *journal) {
	w.mu.Lock()
	w.queue = append(w.queue, j)
	w.mu.Unlock()
	trySignal(w.ready)
}

// trySignal wakes the receiver of ready, now or at its next wait.
func trySignal(ready chan<- struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}

func (s *Store) runWriter(ctx context.Context) {
	w := &s.writer
	var round []*journal
	for {
		select {
		case <-w.ready:
		case <-ctx.Done():
			return
		}
		w.trimCache()
		w.mu.Lock()
		round, w.queue = w.queue, round[:0]
		w.mu.Unlock()
		if s.writeRound(round) != nil {
			_ = wait.Sleep(ctx, retryDelay)
		}
		clear(round)
	}
}

func (s *Store) writeRound(journals []*journal) (failure error) {
	batches, commands := make([]*batch, 0, len(journals)), make(rueidis.Commands, 0, len(journals))
	var largeSize int
	journals = slices.DeleteFunc(journals, func(j *journal) bool {
		b := j.nextBatch()
		if b == nil {
			return true
		}
		if b.isOversized() {
			s.background.Go(func() { s.writeOversized(j, b) })
			return true
		}
		if len(b.data) > smallBatchSize {
			if largeSize >= maxRoundSize {
				s.writer.enqueue(j) // ahead of those in this round
				return true
			}
			largeSize += len(b.data)
		}
		batches = append(batches, b)
		commands = append(commands, s.client.B().Evalsha().Sha1(b.script().sha).Numkeys(2).Key(j.keys...).Arg(b.args...).Build())
		return false
	})
	replies := s.client.DoMulti(context.Background(), commands...)
	for i, reply := range replies {
		if redisErr, ok := rueidis.IsRedisErr(reply.Error()); ok && redisErr.IsNoScript() {
			replies[i] = s.runCommand(s.client.B().Eval().Script(batches[i].script().source).Numkeys(2).Key(journals[i].keys...).Arg(batches[i].args...).Build())
		}
		if err := replies[i].Error(); err != nil && !s.isRejectedForSize(batches[i], err) {
			failure = err
		}
	}
	s.reportRound(failure)
	for i, j := range journals {
		if result, err := replies[i].AsInt64(); err == nil && result == resultWritten {
			s.writer.cacheBatch(batches[i])
		}
		s.handleReply(j, batches[i], replies[i])
	}
	return failure
}

// writeOversized sends a batch on a connection of its own. If an argument exceeds
// proto-max-bulk-len, Redis closes that one, and no other journal's write fails.
func (s *Store) writeOversized(j *journal, b *batch) {
	client, _ := s.client.Dedicate() // Close takes the place of its release
	defer client.Close()
	reply := client.Do(context.Background(), client.B().Eval().Script(b.script().source).Numkeys(2).Key(j.keys...).Arg(b.args...).Build())
	if err := reply.Error(); err != nil && !s.isRejectedForSize(b, err) {
		s.reportRound(err)
		time.Sleep(retryDelay)
	}
	s.handleReply(j, b, reply)
}

func (s *Store) handleReply(j *journal, b *batch, reply rueidis.RedisResult) {
	result, err := reply.AsInt64()
	if b.isPiece() && isOutOfMemory(err) {
		s.pieceRejected.Store(true)
	}
	if cause := j.applyReply(b, result, err); cause != nil {
		s.options.Logger.Warn("this node no longer owns a journal", "error", cause)
		j.untrack()
		s.orphans.rescan.Store(true)
	}
}

func (s *Store) reportRound(failure error) {
	s.redialIfReadOnly(failure)
	s.recordOutOfMemory(isOutOfMemory(failure))
	if failure == nil {
		s.writer.failure.Store(nil)
		return
	}
	err := wrapUnavailable(failure)
	if isOutOfMemory(failure) {
		err = fmt.Errorf("%w: Redis is at its maxmemory", eventstore.ErrFull)
	}
	if s.writer.failure.Swap(&err) == nil {
		s.options.Logger.Error("cannot write to Redis; events wait in memory", "error", failure)
	}
}

func (j *journal) nextBatch() *batch {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.unsent) == 0 {
		return nil // the journal has failed
	}
	b := j.unsent[0]
	j.sealBatch(b)
	if b.isPiece() && b.data == nil {
		b.data = b.piece.readData()
		b.args[dataArgIndex] = rueidis.BinaryString(b.data)
	}
	return b
}

// applyReply applies Redis's reply to a batch. It returns an error if that has
// ended this node's ownership of the journal.
func (j *journal) applyReply(b *batch, result int64, err error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	defer j.progress.Broadcast()
	switch {
	case j.err != nil:
		return nil
	case err != nil && !j.store.isRejectedForSize(b, err):
		b.failingSince = time.Time{}
	case err != nil:
		b.failingSince = cmp.Or(b.failingSince, time.Now())
		if time.Since(b.failingSince) <= j.store.rejectionTimeout() {
			time.AfterFunc(retryDelay, func() { j.store.writer.enqueue(j) }) // the writer does not wait for it
			return nil
		}
		j.failWith(fmt.Errorf("%w: Redis rejects one of its writes: %w", eventstore.ErrClosed, err))
	case result == resultFenced:
		j.failWith(errFenced)
	case result == resultLost:
		j.failWith(errLost)
	default:
		j.stored = b.entry.at.count
		j.unsent[0], j.unsent = nil, j.unsent[1:]
		j.store.releaseBatch(b)
		for _, s := range b.streams {
			for _, c := range s.readers {
				trySignal(c.ready)
			}
		}
	}
	j.queued = len(j.unsent) > 0
	if j.queued {
		j.store.writer.enqueue(j)
	}
	return j.err
}

// isRejectedForSize reports whether a batch has failed because of its size, while Redis
// takes other writes. That is no outage: after rejectionTimeout, only its journal fails.
func (s *Store) isRejectedForSize(b *batch, err error) bool {
	return (b.isPiece() && isOutOfMemory(err) || b.isOversized()) && s.lease.isWritable.Load()
}

func (s *Store) rejectionTimeout() time.Duration { return min(s.options.Lease, DefaultLease) }

// releaseBatch stops counting a batch that is stored or dropped.
func (s *Store) releaseBatch(b *batch) {
	s.writer.unsent.Add(-int64(b.dataSize()))
	if b.piece.isLast() {
		b.piece.event.release(s.options.Budget)
	}
}

func (w *writer) cacheBatch(b *batch) {
	data := b.data
	if b.isPiece() {
		if !b.piece.isLast() || b.piece.event.size > maxCachedSize {
			return
		}
		data = b.piece.event.parts[0]
	}
	if len(data) > 0 {
		b.entry.cached.Store(&data)
		w.cache, w.cacheSize = append(w.cache, b.entry), w.cacheSize+cap(data)+entryOverhead
	}
}

func (w *writer) trimCache() {
	for w.cacheSize > maxCacheSize {
		w.cacheSize -= cap(*w.cache[0].cached.Swap(nil)) + entryOverhead
		w.cache[0], w.cache = nil, w.cache[1:]
	}
}

// renewJournals extends the lifetime of the open journals that were last renewed at
// least minAge ago. The write also reveals those that this node has lost.
func (s *Store) renewJournals(journals []*journal, minAge time.Duration) error {
	counts := map[*journal]uint64{}
	for _, j := range journals {
		j.mu.Lock()
		if j.checkWritable() == nil && time.Since(j.renewedAt) >= minAge {
			b := j.reserveNumber()
			b.setField(fieldTracker, []byte(s.node)) // another node took that role if this one's lease expired
			b.lifetime, j.renewedAt, counts[j] = s.openLifetime(), time.Now(), j.count
		}
		j.mu.Unlock()
	}
	var names []string
	deadline := time.Now().Add(s.renewInterval())
	for j, count := range counts {
		j.mu.Lock()
		err := j.awaitStored(context.Background(), count, time.Until(deadline))
		open := j.checkWritable() == nil
		j.mu.Unlock()
		if errors.Is(err, eventstore.ErrUnavailable) {
			return err
		}
		if open {
			names = append(names, j.name)
		}
	}
	return s.addToCatalog(context.Background(), s.openLifetime(), names...)
}

// journalRenewInterval is how often the lifetime of an open journal is extended.
func (s *Store) journalRenewInterval() time.Duration {
	return max(min(s.options.MaxAge, 5*time.Minute), time.Second)
}

// openLifetime is long enough that a journal is kept for MaxAge after its owner dies.
func (s *Store) openLifetime() time.Duration {
	return s.options.MaxAge + 2*s.journalRenewInterval() + s.options.Lease
}
