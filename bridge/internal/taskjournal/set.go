// Package taskjournal is the journal lifecycle that MCP and A2A tasks share.
//
// A task is one stream of a journal. The tasks of one scope, such as an
// identity, are in a [Set] of journals: one for each slot, so that each replica
// writes its own. A [Pool] keeps a scope open while it is in use. Each [Journal]
// has an index, from which tasks are listed and counted without being read.
package taskjournal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
)

// ErrShuttingDown is the error of a closed [Pool] or [Set].
var ErrShuttingDown = fmt.Errorf("%w: the bridge is shutting down", core.ErrBusy)

// IsNotOwner reports whether err is an [*eventstore.NotOwnerError].
func IsNotOwner(err error) bool {
	_, ok := errors.AsType[*eventstore.NotOwnerError](err)
	return ok
}

// Options describes a [Set].
type Options struct {
	Store eventstore.Store
	// Prefix and a slot number make a journal's name. It ends with a hyphen.
	Prefix    string
	SlotCount int
	Summarize SummarizeFunc
	Logger    *slog.Logger
}

// Handle is an owned [Journal], with the state that its user attaches to it.
type Handle interface {
	// Err returns why the journal must be closed and opened again, or nil.
	Err() error
	// Close closes the journal.
	Close() error
}

// AttachFunc takes over a journal that has just been opened, and recovers the
// streams that its last owner left unfinished. It must not use the journal's
// [Set]. After an error the journal is closed for it.
type AttachFunc[H Handle] func(context.Context, *Journal) (H, error)

// Set is the journals of one scope. It is safe for concurrent use.
type Set[H Handle] struct {
	options Options

	mu          sync.Mutex // held while a journal is opened, so never taken by a sink
	owned       map[uint16]ownedJournal[H]
	viewIndexes map[uint16]*index
	writeSlot   uint16
	closed      bool
}

type ownedJournal[H Handle] struct {
	handle  H
	journal *Journal
}

// NewSet returns a set with no journal open.
func NewSet[H Handle](options Options) *Set[H] {
	return &Set[H]{options: options, owned: map[uint16]ownedJournal[H]{}, viewIndexes: map[uint16]*index{}}
}

func (o *Options) formatName(slot uint16) string { return o.Prefix + strconv.Itoa(int(slot)) }

// SplitName returns the prefix and the slot of a journal's name.
func SplitName(name string) (prefix string, slot uint16) {
	end := strings.LastIndexByte(name, '-') + 1
	number, _ := strconv.ParseUint(name[end:], 10, 16)
	return name[:end], uint16(number)
}

// Open returns the journal in a slot, which this node then owns. It fails with
// [eventstore.ErrNotFound], or with an [*eventstore.NotOwnerError].
func (s *Set[H]) Open(ctx context.Context, slot uint16, attach AttachFunc[H]) (H, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owned, err := s.openLocked(ctx, slot, false, attach)
	return owned.handle, err
}

// OpenOrCreate is [Set.Open] that creates a missing journal.
func (s *Set[H]) OpenOrCreate(ctx context.Context, slot uint16, attach AttachFunc[H]) (H, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owned, err := s.openLocked(ctx, slot, true, attach)
	return owned.handle, err
}

// OpenWritable returns the journal for new tasks: the first that no other node owns.
func (s *Set[H]) OpenWritable(ctx context.Context, attach AttachFunc[H]) (handle H, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if owned, ok := s.owned[s.writeSlot]; ok && owned.handle.Err() == nil {
		return owned.handle, nil
	}
	for slot := range uint16(s.options.SlotCount) {
		var owned ownedJournal[H]
		owned, err = s.openLocked(ctx, slot, true, attach)
		if !IsNotOwner(err) {
			s.writeSlot = slot
			return owned.handle, err
		}
	}
	return handle, err
}

func (s *Set[H]) openLocked(ctx context.Context, slot uint16, create bool, attach AttachFunc[H]) (owned ownedJournal[H], err error) {
	if s.closed {
		return owned, ErrShuttingDown
	}
	if current, ok := s.owned[slot]; ok {
		if current.handle.Err() == nil {
			return current, nil
		}
		s.closeLocked(slot)
	}
	store, name := s.options.Store, s.options.formatName(slot)
	stored, err := store.Open(ctx, name)
	if create && errors.Is(err, eventstore.ErrNotFound) {
		stored, err = store.Create(name, eventstore.Tasks)
	}
	if err != nil {
		return owned, err
	}
	journal := newOwnedJournal(stored, &s.options, slot)
	handle, err := attach(ctx, journal)
	if err != nil {
		return owned, errors.Join(err, journal.Close())
	}
	delete(s.viewIndexes, slot)
	s.owned[slot] = ownedJournal[H]{handle, journal}
	return s.owned[slot], nil
}

func (s *Set[H]) closeLocked(slot uint16) {
	if err := s.owned[slot].handle.Close(); err != nil {
		s.options.Logger.Warn("cannot close a task journal", "journal", s.options.formatName(slot), "error", err)
	}
	delete(s.owned, slot)
}

// OpenReadable returns the journal in a slot or, if another node owns that, a
// read-only view of it as it is now. Call [Journal.Release] afterwards.
func (s *Set[H]) OpenReadable(ctx context.Context, slot uint16, attach AttachFunc[H]) (*Journal, error) {
	s.mu.Lock()
	owned, err := s.openLocked(ctx, slot, false, attach)
	if !IsNotOwner(err) {
		s.mu.Unlock()
		return owned.journal, err
	}
	if s.viewIndexes[slot] == nil {
		s.viewIndexes[slot] = newIndex()
	}
	view := &Journal{Slot: slot, NotOwner: err, options: &s.options, index: s.viewIndexes[slot]}
	s.mu.Unlock()
	view.Journal, err = s.options.Store.Shared().View(ctx, view.Name())
	if err != nil {
		return nil, err
	}
	return view, nil
}

// Journals is the readable journals of a [Set].
type Journals []*Journal

// Release calls [Journal.Release] on each journal.
func (js Journals) Release() {
	for _, j := range js {
		j.Release()
	}
}

// OpenAll is [Set.OpenReadable] for every slot that has a journal, in slot order.
func (s *Set[H]) OpenAll(ctx context.Context, attach AttachFunc[H]) (journals Journals, err error) {
	slots := []uint16{0}
	if s.options.Store.Shared() != nil {
		names, err := s.options.Store.List(ctx, s.options.Prefix)
		if err != nil {
			return nil, err
		}
		slots = slots[:0]
		for _, name := range names {
			_, slot := SplitName(name)
			slots = append(slots, slot)
		}
		slices.Sort(slots)
	}
	for _, slot := range slots {
		journal, err := s.OpenReadable(ctx, slot, attach)
		if err == nil {
			journals = append(journals, journal)
		} else if !errors.Is(err, eventstore.ErrNotFound) {
			journals.Release()
			return nil, err
		}
	}
	return journals, nil
}

// Close closes the journals, and leaves their unfinished tasks to the next owner.
func (s *Set[H]) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for slot := range s.owned {
		s.closeLocked(slot)
	}
}
