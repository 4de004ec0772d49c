package taskjournal

import (
	"context"
	"errors"
	"slices"

	"github.com/agentbridge/agentbridge/eventstore"
)

// Journal is an open journal of tasks. Use Update, FinishTask and Discard to
// change a task's state, so that the index follows.
type Journal struct {
	eventstore.Journal
	Slot uint16
	// NotOwner is nil if this node owns the journal. Otherwise the journal is a
	// read-only view, and this is the error that forwards a request to the owner.
	NotOwner error

	options *Options
	index   *index

	stopRecovery context.CancelFunc
	recoveryDone chan struct{}
	recoveryErr  error // set before recoveryDone is closed
}

// Entry is what the index knows of a task. Its fields are stored, in this order.
type Entry struct {
	Rank
	// Tag is the user's own. [Query.Tag] finds the tasks that have a given one.
	Tag uint64
	// State is from 1 to [MaxState].
	State uint8
}

// MaxState is the greatest [Entry.State].
const MaxState = 15

// SummarizeFunc reads a task that the index lacks: one that another node runs,
// that finished just before a crash, or that predates the index. metadata is nil
// for a finished stream. It returns [eventstore.ErrGap] for a stream that holds no task.
type SummarizeFunc func(ctx context.Context, j eventstore.Journal, stream eventstore.StreamID, metadata eventstore.StreamMetadata) (Entry, error)

func newOwnedJournal(stored eventstore.Journal, options *Options, slot uint16) *Journal {
	ctx, stop := context.WithCancel(context.Background())
	j := &Journal{Journal: stored, Slot: slot, options: options, index: newIndex(), stopRecovery: stop, recoveryDone: make(chan struct{})}
	j.index.head = readHead(stored)
	go func() {
		defer close(j.recoveryDone)
		j.recoveryErr = j.recoverIndex(ctx)
	}()
	return j
}

// Name returns the journal's name in the store.
func (j *Journal) Name() string { return j.options.formatName(j.Slot) }

// Update records the state of an unfinished task.
func (j *Journal) Update(entry Entry) {
	j.index.mu.Lock()
	defer j.index.mu.Unlock()
	j.index.unfinished[entry.Stream] = entry
}

// FinishTask stores a task's last event, as [eventstore.Journal.FinishParts] does.
func (j *Journal) FinishTask(entry Entry, event [][]byte) error {
	x := j.index
	// Under the lock, so that a chunk covers every stream that finished before it.
	x.mu.Lock()
	defer x.mu.Unlock()
	if err := j.FinishParts(entry.Stream, event); err != nil {
		return err
	}
	delete(x.unfinished, entry.Stream)
	x.tail = append(x.tail, entry)
	if len(x.tail)%chunkSize == 0 {
		x.writeChunks(j.Journal)
	}
	return nil
}

// Discard finishes a stream whose task no client knows, and does not list it.
func (j *Journal) Discard(stream eventstore.StreamID) error {
	j.index.mu.Lock()
	defer j.index.mu.Unlock()
	delete(j.index.unfinished, stream)
	return j.Finish(stream, nil)
}

// Release closes a view. It does nothing to an owned journal.
func (j *Journal) Release() {
	if j.NotOwner != nil {
		_ = j.Journal.Close() // a view has nothing to store
	}
}

// Close stores the index, and gives up ownership.
func (j *Journal) Close() error {
	j.stopRecovery()
	<-j.recoveryDone
	j.index.mu.Lock()
	j.index.writeChunks(j.Journal)
	j.index.mu.Unlock()
	return j.Journal.Close()
}

// recoverIndex adds to the tail the tasks that earlier owners finished after
// their last chunk. Tasks may finish meanwhile.
func (j *Journal) recoverIndex(ctx context.Context) error {
	x := j.index
	x.mu.Lock()
	known := x.mapTail()
	x.mu.Unlock()
	entries, err := j.readTail(ctx, readHead(j.Journal), known)
	if err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	known = x.mapTail()
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.State == 0 || known[e.Stream].State != 0 })
	x.tail, x.isComplete = append(entries, x.tail...), true
	if len(x.tail) >= chunkSize {
		x.writeChunks(j.Journal)
	}
	return nil
}

// waitForRecovery returns once the index has every task. After a failed
// recovery it tries again. The caller holds index.queryMu.
func (j *Journal) waitForRecovery(ctx context.Context) error {
	select {
	case <-j.recoveryDone:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if j.recoveryErr != nil {
		j.recoveryErr = j.recoverIndex(ctx)
	}
	return j.recoveryErr
}

// readTail returns the tasks that finished after the chunk head, oldest first.
// It reads only those that are not in known. A stream with no task has a State of 0.
func (j *Journal) readTail(ctx context.Context, head eventstore.StreamID, known map[eventstore.StreamID]Entry) (entries []Entry, err error) {
	for stream := range j.Finished() {
		if stream == head {
			break
		}
		entry, ok := known[stream]
		if !ok {
			entry, err = j.options.Summarize(ctx, j.Journal, stream, nil)
		}
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, eventstore.ErrGap):
			entries, err = append(entries, Entry{Stream: stream}), nil
		case err != nil:
			return nil, err
		default:
			entries = append(entries, entry)
		}
	}
	slices.Reverse(entries)
	return entries, nil
}

// refreshView brings the index of another node's journal up to this view of it.
// The caller holds index.queryMu.
func (j *Journal) refreshView(ctx context.Context) error {
	x, head := j.index, readHead(j.Journal)
	tail, err := j.readTail(ctx, head, x.mapTail())
	if err != nil {
		return err
	}
	x.head, x.tail = head, tail
	clear(x.unfinished)
	for _, unfinished := range j.Unfinished() {
		entry, err := j.options.Summarize(ctx, j.Journal, unfinished.Stream, unfinished.Metadata)
		if err == nil {
			x.unfinished[unfinished.Stream] = entry
		} else if !errors.Is(err, eventstore.ErrGap) {
			return err
		}
	}
	return nil
}
