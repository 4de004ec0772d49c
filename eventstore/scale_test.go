package eventstore_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
)

// createClosedJournals stores count sessions of one small result each.
func createClosedJournals(dir string, count int) {
	store := must(eventstore.OpenDisk(dir, eventstore.DiskOptions{}))
	for i := range count {
		j := must(store.Create(fmt.Sprint("s-", i), eventstore.Session))
		writeStream(j, "result")
		check(errors.Join(j.Put("name", fmt.Append(nil, i)), j.Close()))
	}
	check(store.Close())
}

func TestJournalsOpenWhileDirectoryIsScanned(t *testing.T) {
	const count = 2500 // more than OpenDisk waits for
	dir := t.TempDir()
	createClosedJournals(dir, count)
	store := openStore(t, dir, eventstore.DiskOptions{})
	for i := range count {
		j := must(store.Open(t.Context(), fmt.Sprint("s-", i)))
		if got := string(j.Get("name")); got != fmt.Sprint(i) {
			t.Fatalf("journal %d has the record %q", i, got)
		}
		check(j.Delete())
	}
	check(store.Close())
	if store.Size() != 0 {
		t.Errorf("%d bytes are counted after every journal was deleted", store.Size())
	}
}

func TestLargeEventIsNotCopiedInMemory(t *testing.T) {
	const size = 32 << 20
	j := must(openStore(t, t.TempDir(), eventstore.DiskOptions{}).Create("s", eventstore.Session))
	event := make([]byte, size)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	id, live, err := j.Begin(eventstore.Finite, nil)
	check(errors.Join(err, j.Finish(id, event)))
	for _, c := range []eventstore.Cursor{live, must(j.Read(id, 0))} {
		read := 0
		e, err := c.NextChunk()
		for ; err == nil; e, err = c.NextChunk() {
			read += len(e.Data)
		}
		c.Close()
		if read != size || !errors.Is(err, io.EOF) {
			t.Errorf("read %d bytes, %v", read, err)
		}
	}
	finished := slices.Collect(j.Finished())
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/8 || len(finished) != 1 {
		t.Errorf("allocated %d bytes for an event of %d; %d streams are finished", allocated, size, len(finished))
	}
}

var sessionCount = flag.Int("sessions", 2000, "the stored sessions in BenchmarkManySessions")

// BenchmarkManySessions times start-up, 2,000 new sessions, opening as many stored ones, and
// shutdown with the sync pass of the new ones, in a store that already has -sessions others.
func BenchmarkManySessions(b *testing.B) {
	const usedCount = 2000
	dir := b.TempDir()
	createClosedJournals(dir, *sessionCount)
	durations := map[string]time.Duration{}
	measure := func(unit string, run func()) {
		start := time.Now()
		run()
		durations[unit] += time.Since(start)
	}
	for run := 0; b.Loop(); run++ {
		var store *eventstore.Disk
		measure("startup-ms", func() { store = must(eventstore.OpenDisk(dir, eventstore.DiskOptions{SyncInterval: time.Hour})) })
		measure("create-ms", func() {
			for i := range usedCount {
				writeStream(must(store.Create(fmt.Sprint("new-", run, "-", i), eventstore.Session)), "result")
			}
		})
		measure("open-ms", func() {
			for i := range usedCount {
				must(store.Open(b.Context(), fmt.Sprint("s-", i*max(1, *sessionCount/usedCount))))
			}
		})
		measure("shutdown-ms", func() { check(store.Close()) })
	}
	for unit, total := range durations {
		b.ReportMetric(total.Seconds()*1e3/float64(b.N), unit)
	}
}
