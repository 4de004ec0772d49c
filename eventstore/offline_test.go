package eventstore_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
)

func TestExpireTakesOnlyOldJournalsOfUnusedStores(t *testing.T) {
	dir, options := t.TempDir(), eventstore.DiskOptions{MaxAge: 100 * time.Hour}
	store := must(eventstore.OpenDisk(dir, options))
	ages := map[string]time.Duration{"old": 101 * time.Hour, "young": 99 * time.Hour}
	for name, age := range ages {
		j := must(store.Create(name, eventstore.Tasks))
		writeStream(j, name)
		check(j.Close())
		check(os.Chtimes(filepath.Join(dir, "tasks", name), time.Time{}, time.Now().Add(-age)))
	}
	check(eventstore.Expire(dir))
	if left := must(os.ReadDir(filepath.Join(dir, "tasks"))); len(left) != 2 || eventstore.Unused(dir) {
		t.Fatalf("an open store counts as unused, or is left with %v", left)
	}

	check(store.Close())
	check(eventstore.Expire(dir))
	if left := must(filepath.Glob(filepath.Join(dir, "*", "*"))); len(left) != 1 || !eventstore.Unused(dir) {
		t.Errorf("a closed store counts as used, or is left with %v", left)
	}
	store = must(eventstore.OpenDisk(dir, options))
	defer store.Close()
	if names := must(store.List(context.Background(), "")); !slices.Equal(names, []string{"young"}) {
		t.Errorf("the store has %v", names)
	}
}

func TestExpireLeavesOtherDirectoriesAlone(t *testing.T) {
	dir := t.TempDir()
	check(os.Mkdir(filepath.Join(dir, "expired"), 0o700))
	check(eventstore.Expire(dir))
	if left := must(os.ReadDir(dir)); len(left) != 1 || eventstore.Unused(dir) {
		t.Errorf("it counts as a store, or is left with %v", left)
	}
}
