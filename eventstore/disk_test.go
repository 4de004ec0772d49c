package eventstore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/eventstore/storetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestDiskContract(t *testing.T) {
	for _, always := range []bool{false, true} {
		t.Run(fmt.Sprint("SyncAlways=", always), func(t *testing.T) {
			storetest.Run(t, func(t *testing.T, limits storetest.Limits) func() eventstore.Store {
				dir := t.TempDir()
				return func() eventstore.Store {
					return must(eventstore.OpenDisk(dir, eventstore.DiskOptions{MaxAge: limits.MaxAge, MaxSize: limits.MaxSize, SyncAlways: always}))
				}
			})
		})
	}
}

func TestMain(m *testing.M) { mcptest.Main(m) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func writeStream(j eventstore.Journal, events ...string) eventstore.StreamID {
	id, c, err := j.Begin(eventstore.Finite, []byte("note"))
	check(err)
	c.Close()
	for _, e := range events[:len(events)-1] {
		check(j.Append(id, []byte(e)))
	}
	check(j.Finish(id, []byte(events[len(events)-1])))
	return id
}

// replayStream returns the events that a stream has now, and why there are no more.
func replayStream(j eventstore.Journal, id eventstore.StreamID, after eventstore.Seq) (events []string, last eventstore.Seq, err error) {
	c, err := j.Read(id, after)
	if err != nil {
		return nil, 0, err
	}
	defer c.Close()
	for {
		e, err := c.Next()
		if err != nil {
			return events, last, err
		}
		events, last = append(events, string(e.Data)), e.Seq
	}
}

// sample is a closed store of one journal with three finished streams.
type sample struct {
	dir, segment string
	ids          []eventstore.StreamID
	lastSeq      eventstore.Seq
	logged       bytes.Buffer
}

var sampleEvents = [][]string{{"a-one", "a-two"}, {"b-one", "b-two"}, {"c-one", "c-two"}}

func newSample(t testing.TB) *sample {
	s := &sample{dir: t.TempDir()}
	store := must(eventstore.OpenDisk(s.dir, eventstore.DiskOptions{}))
	j := must(store.Create("s", eventstore.Session))
	for _, events := range sampleEvents {
		s.ids = append(s.ids, writeStream(j, events...))
	}
	_, s.lastSeq, _ = replayStream(j, s.ids[2], 0)
	check(store.Close())
	s.segment = must(filepath.Glob(filepath.Join(s.dir, "sessions", "s", "*.log")))[0]
	return s
}

func (s *sample) reopen(t testing.TB, alter func([]byte) []byte) eventstore.Journal {
	check(os.WriteFile(s.segment, alter(must(os.ReadFile(s.segment))), 0o600))
	store := must(eventstore.OpenDisk(s.dir, eventstore.DiskOptions{Logger: slog.New(slog.NewTextHandler(&s.logged, nil))}))
	t.Cleanup(func() { check(store.Close()) })
	return must(store.Open(context.Background(), "s"))
}

func TestDamageAffectsOnlyItsStream(t *testing.T) {
	for name, offset := range map[string]int{"data": 2, "link": -3, "kind": -33, "length": -35, "checksum": -40} {
		t.Run(name, func(t *testing.T) {
			s := newSample(t)
			j := s.reopen(t, func(log []byte) []byte {
				log[bytes.Index(log, []byte("b-one"))+offset] ^= 0x55
				return log
			})
			for i, want := range []error{io.EOF, eventstore.ErrGap, io.EOF} {
				if got, _, err := replayStream(j, s.ids[i], 0); !errors.Is(err, want) || (i != 1) != slices.Equal(got, sampleEvents[i]) {
					t.Errorf("stream %d: %q, %v", i, got, err)
				}
			}
			if !strings.Contains(s.logged.String(), "damaged") {
				t.Errorf("not reported: %s", &s.logged)
			}
		})
	}
}

func TestTornTailIsDroppedAndItsNumbersAreNotReused(t *testing.T) {
	s := newSample(t)
	j := s.reopen(t, func(log []byte) []byte { return log[:len(log)-2] })
	if open := j.Unfinished(); len(open) != 1 || open[0].Stream != s.ids[2] {
		t.Fatalf("unfinished: %+v", open)
	}
	check(j.Finish(s.ids[2], []byte("error")))
	if got, last, _ := replayStream(j, s.ids[2], 0); !slices.Equal(got, []string{"c-one", "error"}) || last <= s.lastSeq {
		t.Errorf("replayed %q up to %d; the lost event was %d", got, last, s.lastSeq)
	}
	if _, _, err := replayStream(j, s.ids[2], s.lastSeq); !errors.Is(err, eventstore.ErrGap) {
		t.Errorf("resuming after the lost event: %v", err)
	}
}

// Whatever happens to a log, it opens, takes writes, and replays nothing but a
// stream's own events from their start; a stream that ends is whole.
func FuzzRecovery(f *testing.F) {
	f.Add(uint16(0), uint16(0), []byte("garbage"))
	f.Add(uint16(100), uint16(9999), make([]byte, 200))
	f.Add(uint16(12), uint16(3), []byte{0xff})
	f.Fuzz(func(t *testing.T, at, length uint16, junk []byte) {
		s := newSample(t)
		j := s.reopen(t, func(log []byte) []byte {
			copy(log[int(at)%len(log):], junk)
			return log[:min(len(log), int(length))]
		})
		for i, id := range s.ids {
			got, _, err := replayStream(j, id, 0)
			if !slices.Equal(got, sampleEvents[i][:len(got)]) || errors.Is(err, io.EOF) && len(got) != 2 {
				t.Errorf("stream %d: %q, %v", i, got, err)
			}
		}
		if got, _, err := replayStream(j, writeStream(j, "new"), 0); !slices.Equal(got, []string{"new"}) {
			t.Errorf("a new stream: %q, %v", got, err)
		}
	})
}

// testdata/format1 was written by the first release. It must open in every later one.
func TestFormat1Opens(t *testing.T) {
	dir := t.TempDir()
	check(os.CopyFS(dir, os.DirFS("testdata/format1")))
	store := must(eventstore.OpenDisk(dir, eventstore.DiskOptions{MaxAge: 1 << 62}))
	defer store.Close()
	j := must(store.Open(context.Background(), "s"))
	open := j.Unfinished()
	got, _, _ := replayStream(j, slices.Collect(j.Finished())[0], 0)
	if !slices.Equal(got, []string{"progress", "result"}) || string(j.Get("key")) != "value" || len(open) != 1 || string(open[0].Metadata) != "note" {
		t.Errorf("events %q, record %q, unfinished %+v", got, j.Get("key"), open)
	}
}

func TestOpenRejectsLockedOrInvalidDirectory(t *testing.T) {
	dir := t.TempDir()
	store := must(eventstore.OpenDisk(dir, eventstore.DiskOptions{}))
	if _, err := eventstore.OpenDisk(dir, eventstore.DiskOptions{}); !errors.Is(err, eventstore.ErrLocked) {
		t.Errorf("a locked directory: %v", err)
	}
	check(store.Close())
	for content, want := range map[string]string{`{"format":2}`: "newer release", `{"form`: "damaged"} {
		check(os.WriteFile(filepath.Join(dir, "store.json"), []byte(content), 0o600))
		if _, err := eventstore.OpenDisk(dir, eventstore.DiskOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", content, err)
		}
	}
}

func TestFilesArePrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	dir := newSample(t).dir
	check(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != dir && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestSlowCursorFollowsAMovedStream(t *testing.T) {
	store := must(eventstore.OpenDisk(t.TempDir(), eventstore.DiskOptions{MaxSize: 1 << 20}))
	defer store.Close()
	j := must(store.Create("s", eventstore.Session))
	id, c, err := j.Begin(eventstore.Finite, nil)
	check(err)
	c.Close()
	filler := strings.Repeat("x", 40<<10)
	for _, event := range []string{"one", "two"} {
		check(j.Append(id, []byte(event)))
		writeStream(j, filler)
	}
	c = must(j.Read(id, 0))
	defer c.Close()
	for range 100 {
		writeStream(j, filler)
	}
	for _, want := range []string{"one", "two"} {
		if e, err := c.Next(); string(e.Data) != want {
			t.Fatalf("read %q, %v; want %q", e.Data, err, want)
		}
	}
}

func TestStoreFullOfSmallSessionsServesALargerOne(t *testing.T) {
	store := must(eventstore.OpenDisk(t.TempDir(), eventstore.DiskOptions{MaxSize: 4 << 20}))
	defer store.Close()
	for i := range 100 {
		j := must(store.Create(fmt.Sprint("old-", i), eventstore.Session))
		writeStream(j, strings.Repeat("x", 45<<10))
		check(j.Close())
	}
	j, events := must(store.Create("live", eventstore.Session)), slices.Repeat([]string{strings.Repeat("y", 200)}, 1000)
	if got, _, err := replayStream(j, writeStream(j, events...), 0); !slices.Equal(got, events) {
		t.Errorf("%d events, %v", len(got), err)
	}
}

func ExampleOpenDisk() {
	dir := must(os.MkdirTemp("", "events"))
	defer os.RemoveAll(dir)
	store := must(eventstore.OpenDisk(dir, eventstore.DiskOptions{}))
	defer store.Close()

	journal := must(store.Create("session-1", eventstore.Session))
	stream, live, err := journal.Begin(eventstore.Finite, nil)
	check(err)
	check(journal.Append(stream, []byte("seen")))
	seen := must(live.Next())
	live.Close() // the client's connection breaks
	check(journal.Finish(stream, []byte("missed")))

	resumed := must(journal.Read(stream, seen.Seq))
	defer resumed.Close()
	fmt.Printf("%s\n", must(resumed.Next()).Data)
	// Output: missed
}
