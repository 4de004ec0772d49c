package redisstore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
)

// Each journal has one tracker: the node that counts it against MaxSize and evicts
// from it. That is its owner, and stays so after it is closed. A journal whose
// tracker is dead is an orphan, and a live node adopts it.

// adoptionDelay is how long a node that has run for longer than that leaves a dead
// node's journals to a replacement, which has room for them.
const adoptionDelay = time.Minute

// rescanInterval is how often the catalog is scanned although no registered node
// has died. Redis may have lost a registration, and earlier releases write none.
const rescanInterval = 10 * time.Minute

// orphans is the state of [Store.adoptOrphans].
type orphans struct {
	rescan               atomic.Bool // scan the catalog even if no node has died
	scanned              atomic.Bool // a scan has completed
	startedAt, scannedAt time.Time
	deadSince            map[string]time.Time // by node
}

func (s *Store) trackedJournals() []*journal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.journals))
}

func (s *Store) findTracked(name string) *journal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.journals[name]
}

// track starts to count a journal. One that is open replaces the tracked journal
// of the same name; an adopted one yields to it.
func (s *Store) track(j *journal) {
	j.mu.Lock()
	s.mu.Lock()
	previous := s.journals[j.name]
	j.counted = j.err == nil || previous == nil
	if j.counted {
		s.journals[j.name] = j
		s.sizes[j.class].Add(j.size)
	} else {
		previous = nil
	}
	s.mu.Unlock()
	j.reindex()
	j.scheduleDeletion()
	j.mu.Unlock()
	if previous != nil {
		previous.untrack()
	}
}

// untrack stops counting a journal that is not open, and leaves it to its next
// tracker or to its keys' expiry.
func (j *journal) untrack() {
	s := j.store
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.counted {
		s.sizes[j.class].Add(-j.size)
	}
	j.counted, j.unused = false, nil
	j.reindex()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.journals[j.name] == j {
		delete(s.journals, j.name)
	}
}

// adoptOrphans scans the catalog at start and after a node has died, so that
// MaxSize holds across restarts. After an error, the next call starts over.
func (s *Store) adoptOrphans(ctx context.Context) {
	deadNodes, err := s.listDeadNodes(ctx)
	o := &s.orphans
	if err != nil || !o.rescan.Swap(false) && len(deadNodes) == 0 && time.Since(o.scannedAt) < rescanInterval {
		return
	}
	names, err := s.scanCatalog(ctx, "")
	for page := range slices.Chunk(names, scanPage) {
		if err == nil {
			err = s.adoptFrom(ctx, page)
		}
	}
	if err != nil {
		o.rescan.Store(true)
		return
	}
	o.scannedAt = time.Now()
	o.scanned.Store(true)
	if len(deadNodes) > 0 {
		s.client.Do(ctx, s.client.B().Srem().Key(s.Key(nodesKey)).Member(deadNodes...).Build()) // else the scan is repeated
	}
}

// listDeadNodes returns the registered nodes whose journals this node may adopt now.
func (s *Store) listDeadNodes(ctx context.Context) (due []string, err error) {
	nodes, err := s.client.Do(ctx, s.client.B().Smembers().Key(s.Key(nodesKey)).Build()).AsStrSlice()
	if err != nil {
		return nil, err
	}
	o, deadSince := &s.orphans, map[string]time.Time{}
	for _, node := range nodes {
		if alive, err := s.IsAlive(node); alive || err != nil || node == s.node {
			continue
		}
		deadSince[node] = cmp.Or(o.deadSince[node], time.Now())
		if time.Since(o.startedAt) < adoptionDelay || time.Since(deadSince[node]) > adoptionDelay {
			due = append(due, node)
		}
	}
	o.deadSince = deadSince
	return due, nil
}

// adoptFrom adopts the orphans among the named journals, and adds those of class
// Tasks to the task index.
func (s *Store) adoptFrom(ctx context.Context, names []string) error {
	names = slices.DeleteFunc(names, func(name string) bool { return s.findTracked(name) != nil })
	commands := make(rueidis.Commands, len(names))
	for i, name := range names {
		commands[i] = s.client.B().Hmget().Key(s.journalKeys(name)[0]).Field(fieldAt, fieldTracker, fieldOwner, fieldClass).Build()
	}
	var taskNames []string
	for i, reply := range s.client.DoMulti(ctx, commands...) {
		fields, err := reply.AsStrSlice()
		if err != nil {
			return err
		}
		at, tracker, owner := fields[0], fields[1], fields[2]
		if fields[3] == strconv.Itoa(int(eventstore.Tasks)) {
			taskNames = append(taskNames, names[i])
		}
		if at == "" || s.isOtherLiveNode(tracker) || s.isOtherLiveNode(owner) {
			continue
		}
		if err := s.adoptJournal(ctx, names[i], at, tracker); err != nil {
			return err
		}
	}
	return s.runCatalogScript(ctx, indexTasksScript, taskNames)
}

func (s *Store) isOtherLiveNode(node string) bool {
	if node == "" || node == s.node {
		return false
	}
	alive, err := s.IsAlive(node)
	return alive || err != nil
}

// adoptJournal tracks a journal as closed, unless it has changed since it had the
// given position and tracker. It does not claim it.
func (s *Store) adoptJournal(ctx context.Context, name, at, tracker string) error {
	j := s.newJournal(name)
	adopted, err := trackScript.Exec(ctx, s.client, j.keys[:1], []string{at, tracker, s.node}).AsBool()
	if err != nil || !adopted {
		return err
	}
	j.view = true
	switch err := j.load(ctx); {
	case errors.Is(err, eventstore.ErrUnavailable):
		return err
	case err != nil: // it is deleted, or damaged and left to expire
		return nil
	}
	if j.partial != nil && tracker == s.node { // another node may only have stalled, and yet complete it
		j.unused = append(j.unused, j.partial)
	}
	j.err, j.failedAt, j.records = eventstore.ErrClosed, time.Now(), nil
	s.track(j)
	return nil
}
