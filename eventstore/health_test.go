package eventstore_test

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
)

func TestIDsAreNotReusedAfterMetaFileIsLost(t *testing.T) {
	for name, loseMeta := range map[string]func(path string, older []byte) error{
		"restored": func(path string, older []byte) error { return os.WriteFile(path, older, 0o600) },
		"deleted":  func(path string, _ []byte) error { return os.Remove(path) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "store.json")
			var older []byte
			var ids []eventstore.StreamID
			var seqs []eventstore.Seq
			for run := range 3 {
				store := must(eventstore.OpenDisk(dir, eventstore.DiskOptions{}))
				j := must(store.Create("s", eventstore.Session))
				id := writeStream(j, "result")
				_, seq, _ := replayStream(j, id, 0)
				if slices.Contains(ids, id) || slices.Contains(seqs, seq) {
					t.Errorf("run %d reuses stream %d or event %d of %d and %d", run, id, seq, ids, seqs)
				}
				ids, seqs = append(ids, id), append(seqs, seq)
				check(errors.Join(j.Delete(), store.Close())) // so that the log cannot tell which ids were used
				if run == 0 {
					older = must(os.ReadFile(path))
				} else {
					check(loseMeta(path, older))
				}
			}
		})
	}
}

func TestIDsIncreaseWhenClockIsSetBack(t *testing.T) {
	dir := t.TempDir()
	writeRun := func(name string) eventstore.StreamID {
		store := must(eventstore.OpenDisk(dir, eventstore.DiskOptions{}))
		defer store.Close()
		return writeStream(must(store.Create(name, eventstore.Session)), "result")
	}
	before := writeRun("before")
	runInBubble(t, func(t *testing.T) { // its clock starts in 2000
		if after := writeRun("after"); after <= before {
			t.Errorf("stream %d follows %d", after, before)
		}
	})
}

func skipOnWindows(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot delete the locked directory")
	}
}

func TestDeletedDirectoryIsRecreated(t *testing.T) {
	skipOnWindows(t)
	runInBubble(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "store")
		var log bytes.Buffer
		store := openStore(t, dir, eventstore.DiskOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		live, closed := must(store.Create("live", eventstore.Session)), must(store.Create("closed", eventstore.Session))
		check(errors.Join(live.Put("key", []byte("value")), closed.Put("key", []byte("value")), closed.Close()))
		lost := writeStream(live, "lost")
		check(live.Flush(t.Context()))

		check(os.RemoveAll(dir))
		_, err := store.Create("new", eventstore.Session)
		if err == nil || strings.Contains(err.Error(), dir) || store.Err() == nil || strings.Contains(store.Err().Error(), dir) {
			t.Fatalf("Create returned %v and Err %v; want errors without the path", err, store.Err())
		}
		time.Sleep(2 * time.Second)
		check(store.Err())
		must(store.Create("new", eventstore.Session))
		if _, err := store.Open(t.Context(), "closed"); !errors.Is(err, eventstore.ErrNotFound) {
			t.Errorf("open a deleted journal: %v", err)
		}
		if _, err := eventstore.OpenDisk(dir, eventstore.DiskOptions{}); !errors.Is(err, eventstore.ErrLocked) {
			t.Errorf("open the recreated directory a second time: %v", err)
		}
		kept, secret := writeStream(live, "kept"), store.Secret()
		check(store.Close())
		if !strings.Contains(log.String(), dir) || !strings.Contains(log.String(), "writable again") {
			t.Errorf("the log lacks the failure or the recovery:\n%s", &log)
		}

		store = openStore(t, dir, eventstore.DiskOptions{})
		live = must(store.Open(t.Context(), "live"))
		if _, _, err := replayStream(live, lost, 0); !errors.Is(err, eventstore.ErrGap) || !isStored(live, kept) || string(live.Get("key")) != "value" || !bytes.Equal(secret, store.Secret()) {
			t.Errorf("after a restart: lost stream %v, kept stream %v, record %q", err, isStored(live, kept), live.Get("key"))
		}
	})
}

func TestDeletedJournalKeepsItsCallsInFlight(t *testing.T) {
	skipOnWindows(t)
	for name, size := range map[string]int{"small": 10, "large": 2 * eventstore.ChunkSize} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				dir := t.TempDir()
				j := must(openStore(t, dir, eventstore.DiskOptions{}).Create("s", eventstore.Session))
				id, c, err := j.Begin(eventstore.Finite, nil)
				check(err)
				defer c.Close()
				check(j.Append(id, []byte("progress")))
				seen := must(c.Next()).Seq
				time.Sleep(2 * time.Second) // the sync pass closes its file

				check(os.RemoveAll(filepath.Join(dir, "sessions", "s")))
				result := strings.Repeat("x", size)
				check(j.Finish(id, []byte(result)))
				if e, err := c.Next(); string(e.Data) != result {
					t.Errorf("the live cursor read %d bytes, %v", len(e.Data), err)
				}
				if got, _, err := replayStream(j, id, seen); !slices.Equal(got, []string{result}) {
					t.Errorf("a resume read %d events, %v", len(got), err)
				}
				if _, _, err := replayStream(j, id, 0); !errors.Is(err, eventstore.ErrGap) {
					t.Errorf("a replay of the deleted event: %v", err)
				}
			})
		})
	}
}
