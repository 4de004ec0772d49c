package storetest

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/agentbridge/agentbridge/eventstore"
)

const modelMaxSize = 8 << 20

// journalModel is what one journal must hold, apart from evicted finished streams.
type journalModel struct {
	f          *fixture
	name       string
	journal    eventstore.Journal
	random     *rand.Rand
	events     map[eventstore.StreamID][]string
	unfinished []eventstore.StreamID
	finished   []eventstore.StreamID
	record     string
}

// randomOperationsMatchModel runs concurrent sessions that overfill the store
// several times, with a restart in between.
func randomOperationsMatchModel(f *fixture) {
	var models []*journalModel
	for i := range 4 {
		name := fmt.Sprint("s-", i)
		models = append(models, &journalModel{
			f: f, name: name, journal: f.createJournal(name, eventstore.Session),
			random: rand.New(rand.NewPCG(1, uint64(i))), events: map[eventstore.StreamID][]string{},
		})
	}
	for range 2 {
		var sessions sync.WaitGroup
		for _, m := range models {
			sessions.Go(func() {
				for step := range 400 {
					if err := m.runStep(); err != nil {
						f.Errorf("%s, step %d: %v", m.name, step, err)
						return
					}
				}
			})
		}
		sessions.Wait()
		if size := f.store.Size(); size > modelMaxSize*5/4 {
			f.Errorf("the store holds %d bytes, with a limit of %d", size, modelMaxSize)
		}
		f.must(f.store.Close())
		f.store = f.open()
		for _, m := range models {
			f.must(m.openJournal())
		}
	}
}

func (m *journalModel) runStep() error {
	switch n := m.random.IntN(20); {
	case n == 0:
		return errors.Join(m.journal.Close(), m.openJournal())
	case n == 1:
		m.record = fmt.Sprint(m.random.Uint64())
		return m.journal.Put("key", []byte(m.record))
	case n < 4 && len(m.finished) > 0:
		if err := m.checkReplay(m.finished[m.random.IntN(len(m.finished))], io.EOF); !errors.Is(err, eventstore.ErrGap) {
			return err
		}
		return nil
	case len(m.unfinished) < 3:
		id, c, err := m.journal.Begin(eventstore.Finite, nil)
		if err == nil {
			c.Close()
			m.unfinished = append(m.unfinished, id)
		}
		return err
	}
	// The first stream is rarely chosen, so it outlives the log around it.
	i := min(m.random.IntN(100), 1+m.random.IntN(2))
	id, padding := m.unfinished[i], 1<<m.random.IntN(20)
	event := fmt.Sprint(id, len(m.events[id]), strings.Repeat("x", padding))
	m.events[id] = append(m.events[id], event)
	if m.random.IntN(2) == 0 {
		return m.journal.Append(id, []byte(event))
	}
	m.unfinished, m.finished = slices.Delete(m.unfinished, i, i+1), append(m.finished, id)
	return m.journal.Finish(id, []byte(event))
}

// openJournal also checks what eviction must keep.
func (m *journalModel) openJournal() (err error) {
	m.journal, err = m.f.store.Open(m.f.Context(), m.name)
	if err != nil {
		return err
	}
	if got, count := string(m.journal.Get("key")), len(m.journal.Unfinished()); got != m.record || count != len(m.unfinished) {
		return fmt.Errorf("got record %q and %d unfinished streams, want %q and %d", got, count, m.record, len(m.unfinished))
	}
	for _, id := range m.unfinished {
		err = errors.Join(err, m.checkReplay(id, eventstore.ErrPending))
	}
	return err
}

// checkReplay returns nil if a stream replays in full, and then returns end.
func (m *journalModel) checkReplay(id eventstore.StreamID, end error) error {
	c, err := m.journal.Read(id, 0)
	if err != nil {
		return err
	}
	defer c.Close()
	for i, want := range m.events[id] {
		if e, err := c.Next(); err != nil {
			return fmt.Errorf("stream %d, event %d: %w", id, i, err)
		} else if string(e.Data) != want {
			return fmt.Errorf("stream %d, event %d: got %.40q, want %.40q", id, i, e.Data, want)
		}
	}
	if _, err := c.Next(); !errors.Is(err, end) {
		return fmt.Errorf("stream %d ends with %w, want %w", id, err, end)
	}
	return nil
}
