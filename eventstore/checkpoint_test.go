package eventstore

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// describeLoaded loads a closed journal, and returns all that this has rebuilt.
func describeLoaded(t *testing.T, j *journal, usesCheckpoints bool) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	requireNoError(t, j.loadLog(usesCheckpoints))
	defer j.unload()
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(j.records)) {
		fmt.Fprintf(&text, "%q %q %d\n", key, j.records[key].value, j.records[key].at)
	}
	for _, id := range slices.Sorted(maps.Keys(j.streams)) {
		s := j.streams[id]
		fmt.Fprintln(&text, s.id, s.kind, string(s.metadata), s.last, s.first, s.tail, s.eventBytes)
	}
	for _, s := range j.segments {
		fmt.Fprintln(&text, s.base, s.blocks)
	}
	return text.String()
}

// writeRandomly makes count random writes, which continue the journal's unfinished streams.
func writeRandomly(t *testing.T, j Journal, random *rand.Rand, count int) {
	for range count {
		unfinished := j.Unfinished()
		key, event := fmt.Sprint("key-\xff", random.IntN(20)), make([]byte, 1+random.IntN(2<<random.IntN(19)))
		var s Unfinished
		if len(unfinished) > 0 {
			s = unfinished[len(unfinished)-1-random.IntN(1+random.IntN(len(unfinished)))] // the oldest stay long
		}
		switch choice := random.IntN(20); {
		case choice == 0:
			requireNoError(t, j.Put(key, nil))
		case choice == 1:
			requireNoError(t, j.Put(key, event[:len(event)%10]))
		case len(unfinished) < 8:
			kind := Finite
			if len(unfinished) == 0 {
				kind = Endless
			}
			_, cursor, err := j.Begin(kind, []byte(key))
			requireNoError(t, err)
			cursor.Close()
		case choice == 2:
			requireNoError(t, j.SetMetadata(s.Stream, []byte(key)))
		case choice < 12 && s.Kind == Finite:
			requireNoError(t, j.Finish(s.Stream, event))
		default:
			requireNoError(t, j.Append(s.Stream, event[:min(len(event), 10_000)]))
		}
	}
}

func TestCheckpointsYieldWhatTheWholeLogDoes(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	for run := range 12 { // it writes the store's size several times, so segments are evicted too
		d, err := OpenDisk(dir, DiskOptions{MaxSize: 24 << 20, SyncInterval: time.Hour})
		requireNoError(t, err)
		opened, err := d.Open(t.Context(), "s")
		if run == 0 {
			opened, err = d.Create("s", Session)
		}
		requireNoError(t, err)
		writeRandomly(t, opened, random, 600)
		requireNoError(t, opened.Close())
		j := opened.(*journal)
		if got, want := describeLoaded(t, j, true), describeLoaded(t, j, false); got != want {
			t.Fatalf("run %d: checkpoints yield\n%s\nand the whole log\n%s", run, got, want)
		}
		requireNoError(t, d.Close())
	}
}

func TestLoadSkipsCheckpointedSegmentsUnlessARecordIsDamaged(t *testing.T) {
	var log bytes.Buffer
	d, err := OpenDisk(t.TempDir(), DiskOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	requireNoError(t, err)
	defer d.Close()
	opened, err := d.Create("s", Session)
	requireNoError(t, err)
	for _, value := range []string{"old value", "new value"} {
		requireNoError(t, opened.Put("key", []byte(value)))
		id, cursor, err := opened.Begin(Finite, nil)
		requireNoError(t, err)
		cursor.Close()
		requireNoError(t, opened.Finish(id, bytes.Repeat([]byte("event"), minCheckpointedSize)))
	}
	requireNoError(t, opened.Put("other", []byte("value")))
	j := opened.(*journal)
	for _, c := range []struct {
		damagedText, wantValue string
		isRead                 bool
	}{{"event", "new value", false}, {"new value", "old value", true}} {
		requireNoError(t, j.Close())
		path := j.segmentPath(j.segments[1])
		data, err := os.ReadFile(path)
		requireNoError(t, err)
		data[bytes.Index(data, []byte(c.damagedText))]++
		requireNoError(t, os.WriteFile(path, data, 0o600))
		requireNoError(t, j.reopen())
		if got := string(j.Get("key")); got != c.wantValue || strings.Contains(log.String(), "damaged") != c.isRead {
			t.Errorf("with %q damaged, the record is %q, and the log has: %s", c.damagedText, got, &log)
		}
	}
}
