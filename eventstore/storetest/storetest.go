// Package storetest is the contract that every [eventstore.Store] must meet.
package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
)

// Limits are the retention settings that a test needs. Zero means the default.
type Limits struct {
	MaxAge  time.Duration
	MaxSize int64
}

// Opener returns a function that opens a store over the same data, which is
// empty at first, each time it is called. The suite closes each store.
type Opener func(t *testing.T, limits Limits) (open func() eventstore.Store)

// Run runs the suite.
func Run(t *testing.T, opener Opener) {
	for name, test := range map[string]struct {
		limits Limits
		run    func(*fixture)
	}{
		"journals are found by name":              {run: journalsAreFoundByName},
		"resume returns the remaining events":     {run: resumeReturnsRemainingEvents},
		"interrupted readers see each event once": {run: interruptedReadersSeeEachEventOnce},
		"a slow cursor misses nothing":            {run: slowCursorMissesNothing},
		"a large event is read in chunks":         {run: largeEventIsReadInChunks},
		"data survives reopening":                 {run: dataSurvivesReopening},
		"closing wakes cursors":                   {run: closingWakesCursors},
		"the largest journal is evicted first":    {Limits{MaxSize: 2 << 20}, largestJournalIsEvictedFirst},
		"a new result outlasts idle sessions":     {Limits{MaxSize: 4 << 20}, newResultOutlastsIdleSessions},
		"events under a cursor are evicted last":  {Limits{MaxSize: 4 << 20}, eventsUnderCursorAreEvictedLast},
		"a runaway stream fails alone":            {Limits{MaxSize: 1 << 20}, runawayFailsAlone},
		"random operations match a model":         {Limits{MaxSize: modelMaxSize}, randomOperationsMatchModel},
		"old streams expire":                      {Limits{MaxAge: 200 * time.Millisecond}, oldStreamsExpire},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{T: t, open: opener(t, test.limits)}
			f.store = f.open()
			t.Cleanup(func() { f.must(f.store.Close()) })
			test.run(f)
		})
	}
}

const timeout = 30 * time.Second

type fixture struct {
	*testing.T
	open  func() eventstore.Store
	store eventstore.Store
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) createJournal(name string, class eventstore.Class) eventstore.Journal {
	f.Helper()
	j, err := f.store.Create(name, class)
	f.must(err)
	return j
}

func (f *fixture) reopenStore(name string) eventstore.Journal {
	f.Helper()
	f.must(f.store.Close())
	f.store = f.open()
	j, err := f.store.Open(f.Context(), name)
	f.must(err)
	return j
}

// beginStream starts a stream with the given events, and leaves it unfinished.
func (f *fixture) beginStream(j eventstore.Journal, kind eventstore.StreamKind, events ...string) eventstore.StreamID {
	f.Helper()
	id, c, err := j.Begin(kind, []byte("metadata"))
	f.must(err)
	defer c.Close()
	for _, e := range events {
		f.must(j.Append(id, []byte(e)))
		_, err := waitForEvent(c)
		f.must(err)
	}
	return id
}

func (f *fixture) writeStream(j eventstore.Journal, event string) eventstore.StreamID {
	f.Helper()
	id := f.beginStream(j, eventstore.Finite, event)
	f.must(j.Finish(id, nil))
	return id
}

func waitForEvent(c eventstore.Cursor) (eventstore.Event, error) { return waitFor(c, c.Next) }

// waitFor calls read, a method of c, until it returns other than ErrPending.
func waitFor(c eventstore.Cursor, read func() (eventstore.Event, error)) (eventstore.Event, error) {
	for {
		e, err := read()
		if !errors.Is(err, eventstore.ErrPending) {
			return e, err
		}
		select {
		case <-c.Ready():
		case <-time.After(timeout):
			return e, errors.New("the cursor was not woken")
		}
	}
}

// expectEvents reads a finished stream to its end, and returns its events' numbers.
func (f *fixture) expectEvents(j eventstore.Journal, id eventstore.StreamID, after eventstore.Seq, want ...string) []eventstore.Seq {
	f.Helper()
	c, err := j.Read(id, after)
	f.must(err)
	defer c.Close()
	var got []string
	var seqs []eventstore.Seq
	for e, err := waitForEvent(c); !errors.Is(err, io.EOF); e, err = waitForEvent(c) {
		f.must(err)
		got, seqs = append(got, string(e.Data)), append(seqs, e.Seq)
	}
	if !slices.Equal(got, want) {
		f.Fatalf("read %.40q, want %.40q", got, want)
	}
	return seqs
}

func (f *fixture) waitUntil(description string, condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("timed out waiting until %s", description)
		}
	}
}

func isGap(j eventstore.Journal, id eventstore.StreamID, after eventstore.Seq) bool {
	c, err := j.Read(id, after)
	if err == nil {
		c.Close()
	}
	return errors.Is(err, eventstore.ErrGap)
}

func journalsAreFoundByName(f *fixture) {
	f.must(f.createJournal("a-1", eventstore.Tasks).Close())
	f.createJournal("a-2", eventstore.Tasks)
	f.must(f.createJournal("a-3", eventstore.Tasks).Delete())
	f.createJournal("b-1", eventstore.Session)
	names, err := f.store.List(f.Context(), "a-")
	f.must(err)
	slices.Sort(names)
	if !slices.Equal(names, []string{"a-1", "a-2"}) {
		f.Errorf("listed %q", names)
	}
	for _, name := range []string{"a-3", "nobody", "", "../sessions/a-1"} {
		if _, err := f.store.Open(f.Context(), name); !errors.Is(err, eventstore.ErrNotFound) {
			f.Errorf("open %q: %v", name, err)
		}
	}
	_, err = f.store.Open(f.Context(), "a-1")
	f.must(err)
}

func resumeReturnsRemainingEvents(f *fixture) {
	j := f.createJournal("s", eventstore.Session)
	a, b := f.beginStream(j, eventstore.Finite), f.beginStream(j, eventstore.Finite)
	for _, n := range []string{"1", "2"} {
		f.must(j.Append(a, []byte("a"+n)))
		f.must(j.Append(b, []byte("b"+n)))
	}
	f.must(j.Finish(b, nil))
	f.must(j.Finish(a, []byte("a3")))

	seqs := f.expectEvents(j, a, 0, "a1", "a2", "a3")
	f.expectEvents(j, a, seqs[0], "a2", "a3")
	f.expectEvents(j, a, seqs[2])
	f.expectEvents(j, b, 0, "b1", "b2")
	if !isGap(j, a, seqs[2]+1) || !isGap(j, b+100, 0) {
		f.Error("a position that was never assigned was accepted")
	}
	if got := slices.Collect(j.Finished()); !slices.Equal(got, []eventstore.StreamID{a, b}) {
		f.Errorf("finished: %v, want %v then %v", got, a, b)
	}
}

func interruptedReadersSeeEachEventOnce(f *fixture) {
	const streams, events = 4, 1000
	j := f.createJournal("s", eventstore.Session)
	var wg sync.WaitGroup
	for s := range streams {
		id := f.beginStream(j, eventstore.Finite)
		wg.Go(func() {
			for n := range events {
				if err := j.Append(id, fmt.Appendf(nil, "%d/%d", s, n)); err != nil {
					f.Error(err)
				}
			}
		})
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(s)))
			var after eventstore.Seq
			for n := 0; n < events; {
				c, err := j.Read(id, after)
				if err != nil {
					f.Error(err)
					return
				}
				for stop := min(events, n+random.IntN(60)); n < stop; n++ {
					e, err := waitForEvent(c)
					if want := fmt.Sprintf("%d/%d", s, n); err != nil || string(e.Data) != want {
						f.Errorf("read %q, %v; want %q", e.Data, err, want)
						return
					}
					after = e.Seq
				}
				c.Close()
			}
		})
	}
	wg.Wait()
}

func slowCursorMissesNothing(f *fixture) {
	j := f.createJournal("s", eventstore.Session)
	id, c, err := j.Begin(eventstore.Finite, nil)
	f.must(err)
	defer c.Close()
	event := func(n int) []byte { return bytes.Repeat([]byte{byte('a' + n%26)}, 1+n*n) }
	for n := range 250 {
		f.must(j.Append(id, event(n)))
	}
	f.must(j.Finish(id, nil))
	for n := range 250 {
		if e, err := waitForEvent(c); err != nil || !bytes.Equal(e.Data, event(n)) {
			f.Fatalf("event %d: %d bytes, %v", n, len(e.Data), err)
		}
	}
	if _, err := waitForEvent(c); !errors.Is(err, io.EOF) {
		f.Fatalf("after the last event: %v", err)
	}
}

func dataSurvivesReopening(f *fixture) {
	secret := bytes.Clone(f.store.Secret())
	j := f.createJournal("s", eventstore.Session)
	f.must(errors.Join(j.Put("kept", []byte("old")), j.Put("kept", []byte("new")), j.Put("gone", []byte("x")), j.Put("gone", nil)))
	done, interrupted := f.writeStream(j, "result"), f.beginStream(j, eventstore.Finite, "progress")
	f.must(j.SetMetadata(interrupted, []byte("checkpoint")))

	j = f.reopenStore("s")
	if len(secret) != 32 || !bytes.Equal(secret, f.store.Secret()) {
		f.Error("the secret changed")
	}
	if string(j.Get("kept")) != "new" || j.Get("gone") != nil {
		f.Errorf("records: %q, %q", j.Get("kept"), j.Get("gone"))
	}
	open := j.Unfinished()
	if len(open) != 1 || open[0].Stream != interrupted || string(open[0].Metadata) != "checkpoint" {
		f.Fatalf("unfinished: %+v", open)
	}
	f.must(j.Finish(interrupted, []byte("error")))
	f.expectEvents(j, done, 0, "result")
	if seqs := f.expectEvents(j, interrupted, 0, "progress", "error"); seqs[0] != open[0].Last || seqs[1] <= seqs[0] {
		f.Errorf("numbers %v after %d", seqs, open[0].Last)
	}
	if id := f.beginStream(j, eventstore.Finite); id <= interrupted {
		f.Errorf("stream %d follows %d", id, interrupted)
	}
}

func closingWakesCursors(f *fixture) {
	j := f.createJournal("s", eventstore.Session)
	id, c, err := j.Begin(eventstore.Endless, nil)
	f.must(err)
	defer c.Close()
	time.AfterFunc(10*time.Millisecond, func() { _ = j.Delete() })
	if _, err := waitForEvent(c); !errors.Is(err, eventstore.ErrClosed) {
		f.Errorf("next: %v", err)
	}
	if j.Append(id, []byte("x")) == nil || j.Err() == nil {
		f.Error("a deleted journal can be written")
	}
}

var filler = strings.Repeat("x", 20<<10)

func largestJournalIsEvictedFirst(f *fixture) {
	quiet, tasks, busy := f.createJournal("quiet", eventstore.Session), f.createJournal("tasks", eventstore.Tasks), f.createJournal("busy", eventstore.Session)
	result, task := f.writeStream(quiet, "result"), f.writeStream(tasks, "task")
	f.must(busy.Put("session", []byte("record")))
	long, endless := f.beginStream(busy, eventstore.Finite, "one", "two"), f.beginStream(busy, eventstore.Endless, "old news")
	before := busy.Unfinished()
	first, last := f.writeStream(busy, filler), eventstore.StreamID(0)
	for range 400 {
		last = f.writeStream(busy, filler)
	}
	f.waitUntil("the oldest stream is evicted", func() bool { return isGap(busy, first, 0) && f.store.Size() < 3<<20 })
	f.expectEvents(quiet, result, 0, "result")
	f.expectEvents(tasks, task, 0, "task")
	f.expectEvents(busy, last, 0, filler)

	busy = f.reopenStore("busy")
	if string(busy.Get("session")) != "record" {
		f.Error("the record was lost")
	}
	f.must(errors.Join(busy.Finish(long, []byte("three")), busy.Finish(endless, []byte("news"))))
	f.expectEvents(busy, long, 0, "one", "two", "three")
	f.expectEvents(busy, long, before[0].Last, "three")
	f.expectEvents(busy, endless, before[1].Last, "news")
}

func runawayFailsAlone(f *fixture) {
	quiet, busy := f.createJournal("quiet", eventstore.Session), f.createJournal("busy", eventstore.Session)
	result, runaway := f.writeStream(quiet, "result"), f.beginStream(busy, eventstore.Finite)
	f.waitUntil("the store fills", func() bool { return errors.Is(busy.Append(runaway, []byte(filler)), eventstore.ErrFull) })
	f.must(busy.Finish(runaway, []byte("error")))
	f.waitUntil("the next call works", func() bool {
		_, c, err := busy.Begin(eventstore.Finite, nil)
		if err == nil {
			c.Close()
		}
		return err == nil
	})
	f.expectEvents(quiet, result, 0, "result")
}

func oldStreamsExpire(f *fixture) {
	j, left := f.createJournal("s", eventstore.Session), f.createJournal("left", eventstore.Tasks)
	f.must(errors.Join(j.Put("session", []byte("record")), left.Put("session", []byte("record")), left.Close()))
	long, done := f.beginStream(j, eventstore.Finite, "one"), f.writeStream(j, filler)
	f.waitUntil("the finished stream expires", func() bool { return isGap(j, done, 0) })
	f.waitUntil("the closed journal expires", func() bool {
		names, err := f.store.List(f.Context(), "left")
		return err == nil && len(names) == 0
	})
	c, err := j.Read(long, 0)
	f.must(err)
	defer c.Close()
	if e, err := waitForEvent(c); err != nil || string(e.Data) != "one" || string(j.Get("session")) != "record" {
		f.Errorf("unfinished event, error and record: %q, %v, %q", e.Data, err, j.Get("session"))
	}
}
