package eventstore

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"
)

var (
	writerCount = flag.Int("writers", 10_000, "the sessions that write in BenchmarkSyncPass")
	idleCount   = flag.Int("idle-sessions", 0, "the open sessions that do not write in BenchmarkSyncPass")
)

// BenchmarkSyncPass times one sync pass after -writers sessions have each stored a result, and
// then the shutdown of a store in which all sessions are open.
func BenchmarkSyncPass(b *testing.B) {
	d, err := OpenDisk(b.TempDir(), DiskOptions{SyncInterval: time.Hour})
	requireNoError(b, err)
	journals := make([]Journal, *writerCount+*idleCount)
	for i := range journals {
		journals[i], err = d.Create(fmt.Sprint("s-", i), Session)
		requireNoError(b, err)
		requireNoError(b, journals[i].Put("key", []byte("value")))
	}
	requireNoError(b, d.syncDirty())
	for b.Loop() {
		b.StopTimer()
		for _, j := range journals[:*writerCount] {
			id, cursor, err := j.Begin(Finite, nil)
			requireNoError(b, err)
			requireNoError(b, errors.Join(j.Finish(id, []byte("result")), j.Flush(b.Context())))
			cursor.Close()
		}
		b.StartTimer()
		requireNoError(b, d.syncDirty())
	}
	start := time.Now()
	requireNoError(b, d.Close())
	b.ReportMetric(time.Since(start).Seconds()*1e3, "shutdown-ms")
}
