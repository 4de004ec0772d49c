//go:build peers

package redisstore

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

func openNodeWith(t *testing.T, address string, options Options) *Store {
	options.Logger = slog.New(slog.DiscardHandler)
	s := must(Open(address, options))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// storeResult writes a stream of one event to a journal, and waits until it is stored.
func storeResult(t *testing.T, j eventstore.Journal, result string) (eventstore.StreamID, error) {
	id, c, err := j.Begin(eventstore.Finite, nil)
	if err != nil {
		return 0, err
	}
	c.Close()
	return id, errors.Join(j.Finish(id, []byte(result)), j.Flush(t.Context()))
}

// waitForService waits until a new journal on s stores a result.
func waitForService(t *testing.T, s *Store) {
	t.Helper()
	attempt := 0
	bridgetest.WaitUntil(t, "a new session's call succeeds", func() bool {
		attempt++
		j, err := s.Create(fmt.Sprint("probe-", attempt), eventstore.Session)
		if err == nil {
			_, err = storeResult(t, j, "result")
		}
		return err == nil
	})
}

// assertServiceUntil makes small calls in another journal until isDone, and each must succeed.
func assertServiceUntil(t *testing.T, s *Store, other eventstore.Journal, what string, isDone func() bool) {
	t.Helper()
	bridgetest.WaitUntil(t, what, func() bool {
		if _, err := storeResult(t, other, "result"); err != nil || s.Err() != nil {
			t.Fatalf("another session's call returned %v, and the store's Err %v", err, s.Err())
		}
		return isDone()
	})
}

func countEntries(server *valkeytest.Server, name string) int64 {
	return must(server.Do("XLEN", "agentbridge:{"+name+"}:events").AsInt64())
}

func TestLargeEventOnSlowLinkBlocksNoOtherSession(t *testing.T) {
	t.Parallel()
	link, memory := valkeytest.StartProxy(t, valkeytest.Start(t)), budget.New(1<<30)
	link.BytesPerSecond.Store(100e6 / 8)
	s := openNodeWith(t, link.URL(), Options{Lease: longLease, Budget: memory})
	large, small := must(s.Create("large", eventstore.Session)), must(s.Create("small", eventstore.Session))
	id, c, err := large.Begin(eventstore.Finite, nil)
	check(err)
	defer c.Close()
	result := strings.Repeat("0123456789abcde", 4<<20)
	check(large.Finish(id, []byte(result)))

	for range 5 {
		must(storeResult(t, small, "result"))
	}
	if _, err := c.NextChunk(); !errors.Is(err, eventstore.ErrPending) || memory.Used() != len(result) {
		t.Errorf("after the small calls: the large event's cursor returned %v, with %d bytes charged", err, memory.Used())
	}
	if got := must(replayStream(large, id, 0)); got != result || memory.Used() != 0 {
		t.Errorf("read %d of %d bytes, with %d still charged", len(got), len(result), memory.Used())
	}
}

func TestBulkLimitFailsAtMostOneJournal(t *testing.T) {
	t.Parallel()
	s := openNodeWith(t, valkeytest.Start(t, "--proto-max-bulk-len", "1mb").URL(), Options{Lease: longLease})
	j, result := must(s.Create("s", eventstore.Session)), strings.Repeat("x", 3<<20)
	id := must(storeResult(t, j, result))

	other := must(s.Create("other", eventstore.Session))
	check(j.Put("record", []byte(result))) // only events are split
	assertServiceUntil(t, s, other, "the journal fails", func() bool { return j.Err() != nil })
	waitForService(t, s)
	if got := must(replayStream(waitForOwnership(t, s, "s"), id, 0)); got != result {
		t.Errorf("read %d bytes, want %d", len(got), len(result))
	}
}

func TestServiceResumesAfterOutageWithOversizedWrite(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, "--proto-max-bulk-len", "1mb")
	s := openNodeWith(t, server.URL(), Options{Lease: bridgetest.ShortTimeout})
	j := must(s.Create("s", eventstore.Session))
	check(j.Put("record", make([]byte, 3<<20)))
	server.Do("DEL", s.leaseKey(s.node)) // as when it expires: the node must write to each journal before it serves
	bridgetest.WaitUntil(t, "the journal fails", func() bool { return j.Err() != nil })
	waitForService(t, s)
}

func TestOversizedRecordIsStoredWithinBulkLimit(t *testing.T) {
	t.Parallel()
	s := openNodeWith(t, valkeytest.Start(t).URL(), Options{Lease: longLease})
	j, record := must(s.Create("s", eventstore.Session)), strings.Repeat("x", 3<<20)
	for range 3 {
		check(j.Put("record", []byte(record)))
		must(storeResult(t, j, "result"))
	}
	if got := must(s.View(t.Context(), "s")).Get("record"); string(got) != record {
		t.Errorf("the stored record has %d bytes", len(got))
	}
}

func TestLargeEventSharesItsBuffer(t *testing.T) {
	t.Parallel()
	link, memory := valkeytest.StartProxy(t, valkeytest.Start(t)), budget.New(1<<30)
	j := must(openNodeWith(t, link.URL(), Options{Lease: longLease, Budget: memory}).Create("s", eventstore.Session))
	id, _ := beginStream(j)
	text := strings.Repeat("0123456789abcde", 1<<19)
	buffer := budget.Buffer{Budget: memory, Capacity: len(text)}
	buffer.Append([]byte(text))
	link.Paused.Lock()
	err := j.FinishParts(id, [][]byte{buffer.Bytes()[:10], []byte("id"), buffer.Bytes()[10:]})
	used := memory.Used()
	buffer.Reset()
	link.Paused.Unlock()
	check(err)
	if got := must(replayStream(j, id, 0)); got != text[:10]+"id"+text[10:] || used > len(text) || memory.Used() != 0 {
		t.Errorf("read %d of %d bytes; %d were counted, and %d still are", len(got), len(text)+2, used, memory.Used())
	}
}

func TestPiecesOfInterruptedEventAreDeleted(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	link := valkeytest.StartProxy(t, server)
	link.BytesPerSecond.Store(1 << 20)
	j := must(openNode(t, link.URL()).Create("s", eventstore.Session))
	id, _ := beginStream(j, "progress")
	check(j.Finish(id, make([]byte, 60<<20)))
	bridgetest.WaitUntil(t, "some pieces are stored", func() bool { return countEntries(server, "s") > 2 })
	server.Do("HSET", "agentbridge:{s}:state", fieldOwner, "a-node-with-no-lease")

	j = waitForOwnership(t, openNode(t, server.URL()), "s")
	check(j.Finish(id, []byte("error")))
	if got := must(replayStream(j, id, 0)); got != "progress error" {
		t.Errorf("read %.40q", got)
	}
	bridgetest.WaitUntil(t, "only the two events are left", func() bool { return countEntries(server, "s") == 2 })
}

func TestWritesDoNotWaitForRedis(t *testing.T) {
	t.Parallel()
	link := valkeytest.StartProxy(t, valkeytest.Start(t))
	s := openNode(t, link.URL())
	j := must(s.Create("s", eventstore.Session))
	id, _ := beginStream(j)
	link.Paused.Lock()
	err := errors.Join(j.Put("key", []byte("value")), j.SetMetadata(id, nil), j.Append(id, make([]byte, 1<<20)), j.Finish(id, nil))
	link.Paused.Unlock()
	check(errors.Join(err, j.Flush(t.Context())))
	if got := must(s.View(t.Context(), "s")).Get("key"); string(got) != "value" {
		t.Errorf("the stored record is %q", got)
	}
}

func TestSizeLimitHoldsAcrossRestarts(t *testing.T) {
	t.Parallel()
	const maxSize, resultSize = 4 << 20, 128 << 10
	server, result := valkeytest.Start(t), strings.Repeat("x", resultSize)
	var names []string
	for run := range 5 {
		s := openNodeWith(t, server.URL(), Options{MaxSize: maxSize, Lease: longLease})
		name := fmt.Sprint("s-", run)
		j := must(s.Create(name, eventstore.Session))
		names = append(names, name)
		for range maxSize / resultSize {
			must(storeResult(t, j, result))
		}
		bridgetest.WaitUntil(t, "Redis holds at most MaxSize", func() bool {
			var entries int64
			for _, name := range names {
				entries += countEntries(server, name)
			}
			return entries*resultSize <= maxSize
		})
		check(s.Close())
	}
	if countEntries(server, names[0]) == 0 {
		t.Error("the first session lost its latest result to later sessions' older ones")
	}
}

func TestLiveNodeKeepsItsClosedJournals(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	a := openNode(t, server.URL())
	j := must(a.Create("s", eventstore.Session))
	must(storeResult(t, j, "result"))
	check(j.Close())
	b := openNode(t, server.URL())
	check(b.adoptFrom(t.Context(), []string{"s"}))
	if b.Size() != 0 {
		t.Errorf("a second node counts %d bytes of a live node's journal", b.Size())
	}
	size := a.Size()
	check(a.Close())
	bridgetest.WaitUntil(t, "the journal is adopted", func() bool { return b.Size() == size })
}

func TestFullRedisRecovers(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	s := openNode(t, server.URL())
	busy, other := must(s.Create("busy", eventstore.Session)), must(s.Create("deleted", eventstore.Session))
	result := strings.Repeat("x", 128<<10)
	for range 128 {
		must(storeResult(t, busy, result))
	}
	id, _ := beginStream(busy)
	check(other.Close())
	server.Do("CONFIG", "SET", "maxmemory", "1")
	check(busy.Finish(id, []byte("blocked")))
	bridgetest.WaitUntil(t, "the store reports that it is full", func() bool { return errors.Is(s.Err(), eventstore.ErrFull) })
	check(must(s.Open(t.Context(), "deleted")).Delete())

	server.Do("CONFIG", "SET", "maxmemory", "12mb")
	waitForService(t, s)
	if got := must(replayStream(busy, id, 0)); got != "blocked" {
		t.Errorf("read %q", got)
	}
}

func TestEventThatCannotFitFailsOnlyItsJournal(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	s := openNodeWith(t, server.URL(), Options{Lease: longLease})
	server.Do("CONFIG", "SET", "maxmemory", "32mb")
	j, other := must(s.Create("s", eventstore.Session)), must(s.Create("other", eventstore.Session))
	id, _ := beginStream(j)
	check(j.Finish(id, make([]byte, 48<<20)))
	assertServiceUntil(t, s, other, "the journal fails", func() bool { return j.Err() != nil })
	bridgetest.WaitUntil(t, "its pieces are deleted", func() bool { return countEntries(server, "s") == 0 })
	waitForService(t, s)
}

func TestListReadsOnlyTaskIndexOnceItIsComplete(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	earlier := openNode(t, server.URL())
	must(earlier.Create("tasks-1", eventstore.Tasks))
	must(earlier.Create("session", eventstore.Session))
	server.Do("DEL", earlier.catalogKeys()[1]) // as a release without the index leaves it

	s := openNode(t, server.URL())
	must(s.Create("tasks-2", eventstore.Tasks))
	check(must(s.Create("tasks-3", eventstore.Tasks)).Delete())
	must(s.Create("tasksx", eventstore.Tasks))
	for _, scanned := range []bool{false, true} {
		if scanned {
			bridgetest.WaitUntil(t, "both nodes have scanned the catalog", func() bool { return s.orphans.scanned.Load() && earlier.orphans.scanned.Load() })
			server.Do("ACL", "SETUSER", "default", "-zscan")
		}
		if names, err := s.List(t.Context(), "tasks-"); !slices.Equal(names, []string{"tasks-1", "tasks-2"}) {
			t.Errorf("scanned=%v: listed %q, %v", scanned, names, err)
		}
	}
}
