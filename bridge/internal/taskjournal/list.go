package taskjournal

import (
	"cmp"
	"context"
	"slices"

	"github.com/agentbridge/agentbridge/eventstore"
)

// Rank orders a list, the greatest first.
type Rank struct {
	Time   int64 // in Unix milliseconds
	Stream eventstore.StreamID
}

// Compare returns -1, 0 or +1.
func (r Rank) Compare(other Rank) int {
	return cmp.Or(cmp.Compare(r.Time, other.Time), cmp.Compare(r.Stream, other.Stream))
}

// Query selects a page of tasks. A zero filter matches every task.
type Query struct {
	Tag     uint64
	State   uint8
	MinTime int64
	// Below, if not nil, starts the page at the first task of a lower rank. It does not affect the total.
	Below *Rank
	Limit int
}

// Item is a listed task.
type Item struct {
	Entry
	Journal *Journal
}

// Page is the result of a [Query].
type Page struct {
	Items []Item // at most Query.Limit
	Total int    // the tasks that match the filters, on any page
}

// List returns a page of the journals' tasks. It reads no task that is indexed.
func (js Journals) List(ctx context.Context, query Query) (Page, error) {
	b := &pageBuilder{query: query}
	for _, j := range js {
		b.journal = j
		if err := j.addMatches(ctx, b); err != nil {
			return Page{}, err
		}
	}
	return b.page, nil
}

func (j *Journal) addMatches(ctx context.Context, b *pageBuilder) error {
	x := j.index
	x.queryMu.Lock()
	defer x.queryMu.Unlock()
	if err := j.refreshIndex(ctx); err != nil {
		return err
	}
	// One critical section, so that a task that finishes meanwhile is counted once.
	x.mu.Lock()
	head := x.head
	for _, entry := range x.unfinished {
		b.addEntry(entry)
	}
	for _, entry := range slices.Backward(x.tail) {
		b.addEntry(entry)
	}
	x.mu.Unlock()
	if err := j.loadChunks(ctx, head); err != nil {
		return err
	}
	for _, c := range slices.Backward(x.chunks) {
		if c.stream <= head { // a later view may have loaded more
			b.addChunk(c)
		}
	}
	return nil
}

// refreshIndex completes the index, and removes what has expired. The caller holds queryMu.
func (j *Journal) refreshIndex(ctx context.Context) error {
	complete := j.waitForRecovery
	if j.NotOwner != nil {
		complete = j.refreshView
	}
	if err := complete(ctx); err != nil {
		return err
	}
	j.index.mu.Lock()
	head := j.index.head
	j.index.mu.Unlock()
	if head < j.index.loadedHead {
		return nil // this view would report the tasks of a later one as expired
	}
	if err := j.loadChunks(ctx, head); err != nil {
		return err
	}
	if err := j.removeExpiredChunks(); err != nil {
		return err
	}
	return j.removeExpiredEntries()
}

type pageBuilder struct {
	query   Query
	journal *Journal // whose entries are being added
	page    Page
}

func (b *pageBuilder) addEntry(entry Entry) {
	q := &b.query
	if entry.State == 0 || entry.Time < q.MinTime || q.State != 0 && entry.State != q.State || q.Tag != 0 && entry.Tag != q.Tag {
		return
	}
	b.page.Total++
	if !b.overlapsPage(entry.Rank, entry.Rank) {
		return
	}
	items := b.page.Items
	i, _ := slices.BinarySearchFunc(items, entry.Rank, func(item Item, rank Rank) int { return rank.Compare(item.Rank) })
	items = slices.Insert(items, i, Item{entry, b.journal})
	b.page.Items = items[:min(len(items), q.Limit)]
}

// overlapsPage reports whether a rank from lowest to highest could enter the page.
func (b *pageBuilder) overlapsPage(lowest, highest Rank) bool {
	items := b.page.Items
	return (b.query.Below == nil || lowest.Compare(*b.query.Below) < 0) &&
		(len(items) < b.query.Limit || highest.Compare(items[len(items)-1].Rank) > 0)
}

// addChunk visits the entries of a chunk only if its counts do not suffice.
func (b *pageBuilder) addChunk(c *chunk) {
	q := &b.query
	switch count := c.countState(q.State); {
	case count == 0 || c.highest.Time < q.MinTime:
	case q.Tag != 0:
		i, _ := slices.BinarySearchFunc(c.byTag, q.Tag, func(i uint16, tag uint64) int { return cmp.Compare(c.entries[i].Tag, tag) })
		for ; i < len(c.byTag) && c.entries[c.byTag[i]].Tag == q.Tag; i++ {
			b.addEntry(c.entries[c.byTag[i]])
		}
	case c.lowest.Time >= q.MinTime && !b.overlapsPage(c.lowest, c.highest):
		b.page.Total += count
	default:
		for _, entry := range slices.Backward(c.entries) {
			b.addEntry(entry)
		}
	}
}
