package taskjournal

import (
	"context"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/budget"
)

// fixture is a set on a disk log. Its tasks store their entry as metadata and as their event.
type fixture struct {
	*testing.T
	store          eventstore.Store
	set            *Set[*Journal]
	journal        *Journal
	entries        []Entry
	summarizeCount atomic.Int64
}

func newFixture(t *testing.T, options eventstore.DiskOptions) *fixture {
	store, err := eventstore.OpenDisk(t.TempDir(), options)
	bridgetest.Must(t, err)
	f := &fixture{T: t, store: store}
	f.openSet()
	t.Cleanup(func() {
		f.set.Close()
		bridgetest.Must(t, store.Close())
	})
	return f
}

func attachNothing(_ context.Context, j *Journal) (*Journal, error) { return j, nil }

func (f *fixture) openSet() {
	f.set = NewSet[*Journal](Options{Store: f.store, Prefix: "test-", SlotCount: 4, Summarize: f.summarize, Logger: slog.Default()})
	var err error
	f.journal, err = f.set.OpenWritable(f.Context(), attachNothing)
	bridgetest.Must(f, err)
}

func (f *fixture) summarize(ctx context.Context, j eventstore.Journal, stream eventstore.StreamID, data eventstore.StreamMetadata) (entry Entry, err error) {
	f.summarizeCount.Add(1)
	if data == nil {
		var buffer budget.Buffer
		defer buffer.Reset()
		data, err = ReadOnlyEvent(ctx, j, stream, &buffer)
	}
	if err == nil && data[0] != 'T' {
		err = eventstore.ErrGap
	}
	if err == nil {
		_, err = binary.Decode(data[1:], binary.BigEndian, &entry)
	}
	entry.Stream = stream
	return entry, err
}

// addTask stores a task, and finishes it with finish unless that is nil.
func (f *fixture) addTask(entry Entry, padding int, finish func(Entry, [][]byte) error) {
	event, _ := binary.Append([]byte{'T'}, binary.BigEndian, entry)
	stream, cursor, err := f.journal.Begin(eventstore.Finite, event)
	bridgetest.Must(f, err)
	cursor.Close()
	entry.Stream = stream
	if finish == nil {
		f.journal.Update(entry)
	} else {
		bridgetest.Must(f, finish(entry, [][]byte{event, make([]byte, padding)}))
	}
	f.entries = append(f.entries, entry)
}

func (f *fixture) addRandomTasks(random *rand.Rand, count int, finish func(Entry, [][]byte) error) {
	for range count {
		time := int64(len(f.entries)/3 + random.IntN(50))
		f.addTask(Entry{Time: time, Tag: 1 + random.Uint64N(20), State: uint8(1 + random.IntN(3))}, 0, finish)
	}
}

// expectPages pages through a query, and compares the result with a filter of f.entries.
func (f *fixture) expectPages(journal *Journal, query Query) {
	f.Helper()
	want := slices.DeleteFunc(slices.Clone(f.entries), func(e Entry) bool {
		return query.Tag != 0 && e.Tag != query.Tag || query.State != 0 && e.State != query.State || e.Time < query.MinTime
	})
	slices.SortFunc(want, func(a, b Entry) int { return b.Compare(a.Rank) })
	var got []Entry
	for {
		page, err := Journals{journal}.List(f.Context(), query)
		if err != nil || page.Total != len(want) {
			f.Fatalf("%+v: total %d, want %d; error %v", query, page.Total, len(want), err)
		}
		for _, item := range page.Items {
			got = append(got, item.Entry)
		}
		if len(page.Items) < query.Limit {
			break
		}
		query.Below = &page.Items[query.Limit-1].Rank
	}
	if !slices.Equal(got, want) {
		f.Fatalf("%+v: got %d entries, want %d, or their order differs", query, len(got), len(want))
	}
}

func (f *fixture) expectRandomQueries(random *rand.Rand, journal *Journal) {
	f.Helper()
	f.expectPages(journal, Query{Limit: 100})
	for range 5 {
		f.expectPages(journal, Query{Tag: random.Uint64N(3), State: uint8(random.IntN(3)), MinTime: random.Int64N(2) * random.Int64N(int64(len(f.entries)/3)), Limit: 20 + random.IntN(80)})
	}
}

func TestListMatchesAFilterAcrossRestartsAndCrashes(t *testing.T) {
	f, random := newFixture(t, eventstore.DiskOptions{}), rand.New(rand.NewPCG(1, 2))
	// Tasks that predate the index.
	f.addRandomTasks(random, chunkSize+10, func(entry Entry, event [][]byte) error { return f.journal.FinishParts(entry.Stream, event) })
	for round := range 4 {
		if round%2 == 0 {
			<-f.journal.recoveryDone
			bridgetest.Must(t, f.journal.Journal.Close()) // a crash: the tail is not written
		} else {
			f.set.Close()
		}
		f.openSet()
		f.addRandomTasks(random, random.IntN(2*chunkSize), f.journal.FinishTask)
		f.expectRandomQueries(random, f.journal)
	}

	view := &Journal{Journal: f.journal.Journal, NotOwner: &eventstore.NotOwnerError{}, options: f.journal.options, index: newIndex()}
	for range 2 {
		f.addRandomTasks(random, 5, nil)
		f.addRandomTasks(random, chunkSize-100, f.journal.FinishTask)
		f.expectRandomQueries(random, f.journal)
		f.expectRandomQueries(random, view)
	}
}

func TestIndexedTasksAreNotRead(t *testing.T) {
	f, random := newFixture(t, eventstore.DiskOptions{}), rand.New(rand.NewPCG(3, 4))
	<-f.journal.recoveryDone
	f.addRandomTasks(random, 3*chunkSize+7, f.journal.FinishTask)
	f.set.Close()
	f.openSet()
	f.expectRandomQueries(random, f.journal)
	if count := f.summarizeCount.Load(); count != 0 {
		t.Errorf("%d tasks were read", count)
	}
}

func TestExpiredTasksAreNotCounted(t *testing.T) {
	for _, padding := range []int{500, 20_000} { // so that chunks expire, or only the tail's tasks
		f := newFixture(t, eventstore.DiskOptions{MaxSize: 1 << 20})
		for range 3 {
			for range 1_500_000 / padding {
				f.addTask(Entry{Time: int64(len(f.entries)), State: 1}, padding, f.journal.FinishTask)
			}
			// Retention may still be running, so the counts before and after bound the total.
			countStored := func() int {
				f.entries = slices.DeleteFunc(f.entries, func(e Entry) bool {
					expired, _ := f.journal.hasExpired(e.Stream)
					return expired
				})
				return len(f.entries)
			}
			added, before := len(f.entries), countStored()
			page, err := Journals{f.journal}.List(t.Context(), Query{Limit: 1})
			if after := countStored(); err != nil || page.Total > before || page.Total < after || after == 0 || before == added {
				t.Fatalf("total %d, with %d to %d of %d stored; error %v", page.Total, after, before, added, err)
			}
		}
	}
}

func FuzzDecodeChunk(f *testing.F) {
	f.Add([]byte(chunkMagic + "previous" + "timetimestream..tagtagta\x01"))
	f.Fuzz(func(t *testing.T, event []byte) {
		c, err := decodeChunk(event)
		if err != nil {
			return
		}
		b := pageBuilder{query: Query{Limit: 3, MinTime: c.lowest.Time}}
		b.addChunk(c)
		if b.page.Total != c.countState(0) {
			t.Errorf("total %d of %d entries", b.page.Total, c.countState(0))
		}
	})
}
