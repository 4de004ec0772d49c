package idempotency

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"strconv"
	"sync"

	"github.com/agentbridge/agentbridge/eventstore"
)

// Errors of [Table.Claim]. The request must not run.
var (
	ErrKeyReused  = errors.New("the " + Header + " was first used with a different request")
	ErrKeyExpired = errors.New("the " + Header + " is older than the stored responses; the request was not run now, but may have run before")
)

// The table is stored as records of its journal: consecutive blocks of entries,
// oldest first, and a head that is absent until the first eviction.
const (
	headRecord        = "keys"  // firstBlock and expiredThrough
	blockRecordPrefix = "keys:" // followed by the block's index
	// blockEntries is when a block is full. Each commit rewrites the last block.
	blockEntries = 16
)

func blockRecord(index uint64) string { return blockRecordPrefix + strconv.FormatUint(index, 10) }

// Table maps the keys of one journal to the streams of their responses. A key is
// stored before its request runs, so no restart or takeover runs it again. It is
// safe for concurrent use, by the journal's owner.
type Table struct {
	journal eventstore.Journal

	mu       sync.Mutex
	resolved sync.Cond // a claim was committed or aborted
	accepted map[keyDigest]acceptedRequest
	claimed  map[keyDigest]struct{}
	unsaved  []entry // accepted, and not yet in lastBlockData
	// expiredThrough is the newest timestamp of an evicted key.
	expiredThrough uint64

	// storeMu is taken before mu, and held while writing to the journal. Commits
	// that wait for it share the next write.
	storeMu               sync.Mutex
	firstBlock, lastBlock uint64
	lastBlockData         []byte
	dirty                 bool // lastBlockData has entries that the journal lacks
}

type acceptedRequest struct {
	fingerprint uint64
	stream      eventstore.StreamID
}

// LoadTable returns the table that is stored in journal, which may be empty.
func LoadTable(journal eventstore.Journal) *Table {
	t := &Table{journal: journal, accepted: map[keyDigest]acceptedRequest{}, claimed: map[keyDigest]struct{}{}}
	t.resolved.L = &t.mu
	if head := journal.Get(headRecord); len(head) == 16 {
		t.firstBlock, t.expiredThrough = binary.BigEndian.Uint64(head), binary.BigEndian.Uint64(head[8:])
	}
	t.lastBlock = t.firstBlock
	var entries []entry
	for index := t.firstBlock; ; index++ {
		block := journal.Get(blockRecord(index))
		if block == nil {
			return t
		}
		t.lastBlock, t.lastBlockData = index, append(t.lastBlockData[:0], block...)
		entries = appendDecoded(entries[:0], block)
		for _, e := range entries {
			t.accepted[e.key] = acceptedRequest{e.fingerprint, e.stream}
		}
	}
}

// Claim returns the stream of an earlier request with the same key, and reports
// that this one is a repeat. If there was none, the caller holds the key until it
// calls [Table.Commit] or [Table.Abort], and other claims of the key wait.
func (t *Table) Claim(request Request) (stream eventstore.StreamID, repeat bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.isClaimed(request.key) {
		t.resolved.Wait()
	}
	earlier, repeat := t.accepted[request.key]
	switch timestamp := request.key.timestamp(); {
	case repeat && earlier.fingerprint != request.fingerprint:
		return 0, false, ErrKeyReused
	case repeat:
		return earlier.stream, true, nil
	case timestamp != 0 && timestamp <= t.expiredThrough:
		return 0, false, ErrKeyExpired
	}
	t.claimed[request.key] = struct{}{}
	return 0, false, nil
}

func (t *Table) isClaimed(key keyDigest) bool {
	_, claimed := t.claimed[key]
	return claimed
}

// Abort releases the key of a request that has not run and will not.
func (t *Table) Abort(request Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.claimed, request.key)
	t.resolved.Broadcast()
}

// Commit binds a claimed key to a stream that has begun, or to 0 for no stream,
// and returns once both are stored. After an error the request must not run, and
// the stream should say so: repeats are still directed to it.
func (t *Table) Commit(request Request, stream eventstore.StreamID) error {
	t.mu.Lock()
	delete(t.claimed, request.key)
	t.accepted[request.key] = acceptedRequest{request.fingerprint, stream}
	t.unsaved = append(t.unsaved, entry{request, stream})
	t.resolved.Broadcast()
	t.mu.Unlock()

	runtime.Gosched() // lets requests that are ready to run join this write
	t.storeMu.Lock()
	defer t.storeMu.Unlock()
	previousBlock := t.lastBlock
	if err := t.saveEntries(); err != nil {
		return err
	}
	if t.lastBlock != previousBlock && t.lastBlock%evictionBlocks == 0 {
		t.evictExpired()
	}
	return nil
}

// saveEntries stores every accepted entry. The caller holds storeMu.
func (t *Table) saveEntries() error {
	t.mu.Lock()
	if len(t.unsaved) > 0 && !t.dirty && len(t.lastBlockData) >= blockEntries*entrySize {
		t.lastBlock, t.lastBlockData = t.lastBlock+1, t.lastBlockData[:0]
	}
	for _, e := range t.unsaved {
		t.lastBlockData, t.dirty = e.appendTo(t.lastBlockData), true
	}
	t.unsaved = t.unsaved[:0]
	t.mu.Unlock()
	if !t.dirty {
		return nil
	}
	err := t.journal.Put(blockRecord(t.lastBlock), t.lastBlockData)
	if err == nil {
		err = t.journal.Flush(context.Background())
	}
	t.dirty = err != nil
	return err
}
