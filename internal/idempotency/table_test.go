package idempotency

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agentbridge/agentbridge/eventstore"
)

// fakeJournal has records, and streams that a test declares stored or removed.
type fakeJournal struct {
	eventstore.Journal
	records  sync.Map
	putErr   error
	isStored func(eventstore.StreamID) bool
}

type nopCursor struct{ eventstore.Cursor }

func (nopCursor) Close() {}

func (j *fakeJournal) Put(key string, value []byte) error {
	if j.putErr == nil {
		j.records.Store(key, bytes.Clone(value))
	}
	return j.putErr
}

func (*fakeJournal) Flush(context.Context) error { return nil }

func (j *fakeJournal) Get(key string) []byte {
	value, _ := j.records.Load(key)
	data, _ := value.([]byte)
	return data
}

func (j *fakeJournal) Read(stream eventstore.StreamID, _ eventstore.Seq) (eventstore.Cursor, error) {
	if !j.isStored(stream) {
		return nil, eventstore.ErrGap
	}
	return nopCursor{}, nil
}

func newTestRequest(key string) Request {
	parsed, _ := ParseKey([]byte(key))
	return NewRequest(parsed, []byte("body"), 0)
}

// commitKeys commits count new keys, with the streams 1 to count.
func commitKeys(t *testing.T, table *Table, count int, newKey func(index int) string) []Request {
	t.Helper()
	requests := make([]Request, count)
	for i := range requests {
		requests[i] = newTestRequest(newKey(i))
		if _, repeat, err := table.Claim(requests[i]); repeat || err != nil {
			t.Fatalf("new key %d: repeat %v, error %v", i, repeat, err)
		}
		if err := table.Commit(requests[i], eventstore.StreamID(i+1)); err != nil {
			t.Fatal(err)
		}
	}
	return requests
}

func TestConcurrentClaimsHaveOneWinner(t *testing.T) {
	const keyCount, claimsPerKey = 200, 8
	journal := new(fakeJournal)
	table := LoadTable(journal)
	var winners atomic.Int64
	var claims sync.WaitGroup
	for i := range keyCount * claimsPerKey {
		claims.Go(func() {
			request, want := newTestRequest(fmt.Sprint(i/claimsPerKey)), eventstore.StreamID(i/claimsPerKey+1)
			switch stream, repeat, err := table.Claim(request); {
			case err != nil || repeat && stream != want:
				t.Errorf("stream %d, error %v; want stream %d", stream, err, want)
			case !repeat && i%claimsPerKey == 0:
				table.Abort(request)
			case !repeat:
				winners.Add(1)
				_ = table.Commit(request, want)
				if _, stored, _ := LoadTable(journal).Claim(request); !stored {
					t.Error("Commit returned before the key was stored")
				}
			}
		})
	}
	claims.Wait()
	if winners.Load() != keyCount {
		t.Errorf("%d requests ran, want %d", winners.Load(), keyCount)
	}
}

func TestKeyWithOtherContentIsRejected(t *testing.T) {
	table := LoadTable(new(fakeJournal))
	commitKeys(t, table, 1, func(int) string { return "k" })
	for _, request := range []Request{NewRequest([]byte("k"), []byte("other"), 0), NewRequest([]byte("k"), []byte("body"), 1)} {
		if _, _, err := table.Claim(request); !errors.Is(err, ErrKeyReused) {
			t.Errorf("got %v", err)
		}
	}
}

func TestFailedWriteLeavesNoGap(t *testing.T) {
	journal := &fakeJournal{putErr: eventstore.ErrUnavailable}
	table := LoadTable(journal)
	for i := range 3 * blockEntries {
		if err := table.Commit(newTestRequest(fmt.Sprint(i)), 1); err == nil {
			t.Fatal("Commit hid the error")
		}
	}
	journal.putErr = nil
	request := commitKeys(t, table, 1, func(int) string { return "last" })[0]
	if _, repeat, _ := LoadTable(journal).Claim(request); !repeat {
		t.Error("the key after the failure was lost")
	}
}

func TestEvictedKeysNeverRunAgain(t *testing.T) {
	const keyCount, longCall = 20_000, 5
	newest := 0
	isStored := func(stream eventstore.StreamID) bool { return stream == longCall || int(stream) > newest-3000 }
	journal := &fakeJournal{isStored: isStored}
	table := LoadTable(journal)
	requests := commitKeys(t, table, keyCount, func(index int) string { newest = index; return NewKey() })
	for _, table := range []*Table{table, LoadTable(journal)} {
		if len(table.accepted) > keyCount/3 {
			t.Errorf("the table holds %d keys", len(table.accepted))
		}
		for i, request := range requests {
			want := eventstore.StreamID(i + 1)
			if stream, _, err := table.Claim(request); stream != want && (isStored(want) || !errors.Is(err, ErrKeyExpired)) {
				t.Fatalf("key %d: stream %d, error %v", i, stream, err)
			}
		}
	}
}

func TestOpaqueKeysOutliveTheirStreams(t *testing.T) {
	table := LoadTable(&fakeJournal{isStored: func(eventstore.StreamID) bool { return false }})
	requests := commitKeys(t, table, minOpaqueKeys+10_000, func(index int) string { return fmt.Sprint("key-", index) })
	if got := len(table.accepted); got > minOpaqueKeys+2*evictionBlocks*blockEntries {
		t.Errorf("the table holds %d keys", got)
	}
	if _, repeat, _ := table.Claim(requests[len(requests)-minOpaqueKeys]); !repeat {
		t.Errorf("one of the last %d keys was evicted", minOpaqueKeys)
	}
}
