package idempotency

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/agentbridge/agentbridge/eventstore"
)

const (
	// evictionBlocks is how many blocks are evicted together, and how often.
	evictionBlocks = 64
	// minOpaqueKeys is how many newer keys there must be before a key that has no
	// timestamp is evicted. Nothing recognizes that key afterwards.
	minOpaqueKeys = 100_000
	// maxTimestampedKeys is how many keys a table holds before it evicts those
	// with a timestamp even if their streams are stored.
	maxTimestampedKeys = 1 << 20
)

// evictExpired drops the oldest keys whose streams retention has removed. The
// caller holds storeMu. After a failure, the next call tries again.
func (t *Table) evictExpired() {
	// Two batches for each one written, so that the table can shrink.
	for range 2 {
		if t.lastBlock < t.firstBlock+2*evictionBlocks || !t.evictOldestBatch() {
			return
		}
	}
}

func (t *Table) evictOldestBatch() bool {
	t.mu.Lock()
	keyCount, expiredThrough := len(t.accepted), t.expiredThrough
	t.mu.Unlock()
	end, overLimit := t.firstBlock+evictionBlocks, keyCount > maxTimestampedKeys
	// Retention removes the oldest streams first, so one sample from the next batch
	// saves a read for each stream of this one. A random one is rarely a long call.
	if !overLimit && slices.ContainsFunc(t.readBlocks(end+rand.Uint64N(evictionBlocks), 1), t.isStreamStored) {
		return false
	}
	var kept, evicted []entry
	oldest := t.readBlocks(t.firstBlock, evictionBlocks)
	for _, e := range oldest {
		switch timestamp := e.key.timestamp(); {
		case timestamp == 0 && keyCount-len(oldest) < minOpaqueKeys:
			return false
		case timestamp != 0 && overLimit, !t.isStreamStored(e):
			evicted, expiredThrough = append(evicted, e), max(expiredThrough, timestamp)
		default:
			kept = append(kept, e)
		}
	}

	// In this order, a crash at any point leaves every key stored or expired.
	t.mu.Lock()
	t.unsaved = append(t.unsaved, kept...)
	t.mu.Unlock()
	head := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, end), expiredThrough)
	if t.saveEntries() != nil || t.journal.Put(headRecord, head) != nil || t.journal.Flush(context.Background()) != nil {
		return false
	}
	t.mu.Lock()
	t.expiredThrough = expiredThrough
	for _, e := range evicted {
		delete(t.accepted, e.key)
	}
	t.mu.Unlock()
	for ; t.firstBlock < end; t.firstBlock++ {
		_ = t.journal.Put(blockRecord(t.firstBlock), nil) // a leftover is never read, and goes with the journal
	}
	return true
}

func (t *Table) readBlocks(first, count uint64) []entry {
	var entries []entry
	for i := range count {
		entries = appendDecoded(entries, t.journal.Get(blockRecord(first+i)))
	}
	return entries
}

func (t *Table) isStreamStored(e entry) bool {
	if e.stream == 0 {
		return false
	}
	cursor, err := t.journal.Read(e.stream, 0)
	if err == nil {
		cursor.Close()
	}
	return !errors.Is(err, eventstore.ErrGap)
}
