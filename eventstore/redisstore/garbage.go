package redisstore

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/agentbridge/agentbridge/internal/wait"
)

// garbage lists the journals with entries to delete from Redis.
type garbage struct {
	ready chan struct{}

	mu       sync.Mutex
	journals []*journal
}

const (
	// maxDeletedIDs bounds one script call: Lua can unpack 8000 values at once.
	maxDeletedIDs     = 1000
	deleteConcurrency = 32
)

func (j *journal) releaseEntry(e *entry, deleteAfter uint64) {
	e.deleteAfter = max(e.deleteAfter, deleteAfter)
	e.refCount--
	if e.refCount == 0 {
		j.unused = append(j.unused, e)
		j.scheduleDeletion()
	}
}

// scheduleDeletion requires j.mu.
func (j *journal) scheduleDeletion() {
	if !j.counted || j.deletionQueued || len(j.unused) == 0 {
		return
	}
	g := &j.store.garbage
	g.mu.Lock()
	j.deletionQueued, g.journals = true, append(g.journals, j)
	g.mu.Unlock()
	trySignal(g.ready)
}

// runDeleter deletes entries soon after they are evicted, so that Redis holds
// little more than MaxSize.
func (s *Store) runDeleter(ctx context.Context) {
	for {
		select {
		case <-s.garbage.ready:
			s.deleteUnusedEntries()
			_ = wait.Sleep(ctx, retryDelay)
		case <-ctx.Done():
			return
		}
	}
}

// deleteUnusedEntries deletes the entries that no stream refers to.
func (s *Store) deleteUnusedEntries() {
	s.garbage.mu.Lock()
	journals := s.garbage.journals
	s.garbage.journals = nil
	s.garbage.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(deleteConcurrency)
	for _, j := range journals {
		group.Go(func() error {
			j.deleteUnused()
			return nil
		})
	}
	_ = group.Wait() // a journal whose deletion failed is scheduled again
}

func (j *journal) deleteUnused() {
	entries := j.takeUnused()
	isTracker, err := j.deleteEntries(entries)
	j.mu.Lock()
	// If another node has opened it since, that node counts and evicts it.
	superseded := err == nil && !isTracker && j.err != nil
	if err != nil || !isTracker {
		j.unused = append(j.unused, entries...)
	}
	j.deletionQueued = false
	j.scheduleDeletion()
	j.mu.Unlock()
	if superseded {
		j.untrack()
	}
}

// takeUnused removes from j.unused the entries that may be deleted now.
func (j *journal) takeUnused() (taken []*entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unused = slices.DeleteFunc(j.unused, func(e *entry) bool {
		// An entry that was still being written may have gained a reference again.
		stored := e.at.count != 0 && max(e.at.count, e.deleteAfter) <= j.stored
		if stored && e.refCount == 0 {
			taken = append(taken, e)
		}
		return stored
	})
	return taken
}

// deleteEntries reports false if this node is not the journal's tracker.
func (j *journal) deleteEntries(entries []*entry) (isTracker bool, err error) {
	// The pieces without an index field go first, so that none outlives it.
	var pieces, indexed []string
	for _, e := range entries {
		for i := range e.pieceCount() - 1 {
			pieces = append(pieces, e.piecePosition(i).String())
		}
		indexed = append(indexed, e.at.String())
	}
	for hasIndex, ids := range [][]string{pieces, indexed} {
		for chunk := range slices.Chunk(ids, maxDeletedIDs) {
			args := append([]string{j.store.node, strconv.Itoa(hasIndex * len(chunk))}, chunk...)
			isTracker, err := deleteEntriesScript.Exec(context.Background(), j.store.client, j.keys, args).AsBool()
			if err != nil || !isTracker {
				return false, err
			}
		}
	}
	return true, nil
}
