package eventstore_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
)

// openStore opens a store that logs nothing by default, and is closed with its test.
func openStore(t testing.TB, dir string, options eventstore.DiskOptions) *eventstore.Disk {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	store := must(eventstore.OpenDisk(dir, options))
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func isStored(j eventstore.Journal, id eventstore.StreamID) bool {
	_, _, err := replayStream(j, id, 0)
	return errors.Is(err, io.EOF)
}

func TestOldResultsAreEvictedBeforeRecentOnes(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		store, result := openStore(t, t.TempDir(), eventstore.DiskOptions{MaxSize: 4 << 20}), strings.Repeat("x", 64<<10)
		var old []func() bool
		for i := range 56 {
			j := must(store.Create(fmt.Sprint("old-", i), eventstore.Session))
			id := writeStream(j, result)
			old = append(old, func() bool { return isStored(j, id) })
			time.Sleep(time.Second)
		}
		time.Sleep(10 * time.Minute)
		busy := must(store.Create("busy", eventstore.Session))
		first := writeStream(busy, result)
		for range 24 {
			writeStream(busy, result)
		}
		if !isStored(busy, first) || old[0]() || !old[len(old)-1]() {
			t.Errorf("stored: the busy session's first result %v, the oldest result %v, the newest old result %v", isStored(busy, first), old[0](), old[len(old)-1]())
		}
	})
}

func TestResultLargerThanStoreIsDeliveredAndEvictsNoOther(t *testing.T) {
	store := openStore(t, t.TempDir(), eventstore.DiskOptions{MaxSize: 1 << 20})
	large, quiet := must(store.Create("large", eventstore.Session)), must(store.Create("quiet", eventstore.Session))
	first := writeStream(quiet, "result")
	id, c, err := large.Begin(eventstore.Finite, nil)
	check(err)
	check(large.Finish(id, make([]byte, 3<<20)))
	writeStream(quiet, "meanwhile")
	if e, err := c.Next(); len(e.Data) != 3<<20 {
		t.Errorf("read %d bytes, %v", len(e.Data), err)
	}
	c.Close()
	writeStream(quiet, "afterwards")
	if !isStored(quiet, first) || store.Size() > 1<<20 {
		t.Errorf("the quiet session's result is stored: %v; size %d", isStored(quiet, first), store.Size())
	}
}

func TestStalledCursorOfBusySessionEvictsNoQuietResult(t *testing.T) {
	store, result := openStore(t, t.TempDir(), eventstore.DiskOptions{MaxSize: 1 << 20}), strings.Repeat("x", 20<<10)
	quiet, busy := must(store.Create("quiet", eventstore.Session)), must(store.Create("busy", eventstore.Session))
	id := writeStream(quiet, result)
	defer must(busy.Read(writeStream(busy, result), 0)).Close()
	for range 200 {
		writeStream(busy, result)
	}
	if !isStored(quiet, id) {
		t.Error("the quiet session's result was evicted")
	}
}

// runInBubble is [synctest.Test] between two purges of the pools, whose cursors
// hold channels that must not cross a bubble's boundary.
func runInBubble(t *testing.T, test func(*testing.T)) {
	emptyPools := func() {
		runtime.GC()
		runtime.GC() // the first only moves them to the victim cache
	}
	emptyPools()
	defer emptyPools()
	synctest.Test(t, test)
}

func TestLongCallIsRecentOnceItFinishes(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		store, filler := openStore(t, t.TempDir(), eventstore.DiskOptions{MaxSize: 1 << 20}), strings.Repeat("x", 20<<10)
		slow, busy := must(store.Create("slow", eventstore.Session)), must(store.Create("busy", eventstore.Session))
		id, c, err := slow.Begin(eventstore.Finite, nil)
		check(err)
		c.Close()
		check(errors.Join(slow.Append(id, []byte(filler)), slow.Append(id, []byte("in the second segment"))))
		time.Sleep(10 * time.Minute)
		check(slow.Finish(id, []byte("result")))
		for range 100 {
			writeStream(busy, filler)
		}
		if !isStored(slow, id) {
			t.Error("the call's first event was evicted as old")
		}
	})
}
