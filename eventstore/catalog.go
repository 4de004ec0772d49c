package eventstore

import (
	"container/list"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// catalog holds a disk store's journals, indexed so that no operation visits all.
type catalog struct {
	// scanned is closed for a class once its directory has been read. Until then a
	// journal may exist on disk and not here.
	scanned [classCount]chan struct{}

	mu        sync.Mutex
	isClosed  bool
	journals  map[string]*journal
	taskNames []string // sorted once scanned[Tasks] is closed
	open      map[*journal]struct{}
	closed    [classCount]list.List // of *journal, by closedAt
	dirty     []*journal            // written since the last sync pass
}

// catalogEntry is the part of a journal that the catalog's lock guards.
type catalogEntry struct {
	closedAt time.Time
	element  *list.Element // in catalog.closed, or nil
}

func (c *catalog) init() {
	c.journals, c.open = map[string]*journal{}, map[*journal]struct{}{}
	for class := range c.scanned {
		c.scanned[class] = make(chan struct{})
	}
}

func (c *catalog) isScanned(class Class) bool {
	select {
	case <-c.scanned[class]:
		return true
	default:
		return false
	}
}

// get returns the named journal, or nil.
func (c *catalog) get(name string) (*journal, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed {
		return nil, ErrUnavailable // not ErrNotFound: the journal may exist
	}
	return c.journals[name], nil
}

// add adds j unless its name is taken, and returns the journal with that name.
func (c *catalog) add(j *journal) *journal {
	c.mu.Lock()
	defer c.mu.Unlock()
	if existing := c.journals[j.name]; existing != nil {
		return existing
	}
	c.journals[j.name] = j
	if j.class == Tasks {
		i := len(c.taskNames)
		if c.isScanned(Tasks) {
			i, _ = slices.BinarySearch(c.taskNames, j.name)
		}
		c.taskNames = slices.Insert(c.taskNames, i, j.name)
	}
	return j
}

func (c *catalog) remove(j *journal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.journals[j.name] != j {
		return
	}
	delete(c.journals, j.name)
	delete(c.open, j)
	c.unlinkClosed(j)
	if j.class != Tasks {
		return
	}
	i, _ := slices.BinarySearch(c.taskNames, j.name)
	if !c.isScanned(Tasks) {
		i = slices.Index(c.taskNames, j.name)
	}
	c.taskNames = slices.Delete(c.taskNames, i, i+1)
}

func (c *catalog) unlinkClosed(j *journal) {
	if j.element != nil {
		c.closed[j.class].Remove(j.element)
		j.element = nil
	}
}

// markOpen fails with [ErrUnavailable] once the store is closed.
func (c *catalog) markOpen(j *journal) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed {
		return ErrUnavailable
	}
	c.unlinkClosed(j)
	c.open[j] = struct{}{}
	return nil
}

func (c *catalog) markClosed(j *journal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.open, j)
	j.closedAt, j.element = time.Now(), c.closed[j.class].PushBack(j)
}

// finishScan adds the scanned journals that have not been opened since to the
// closed list, ahead of those that this process closed.
func (c *catalog) finishScan(class Class, found []*journal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	slices.SortFunc(found, func(a, b *journal) int { return b.closedAt.Compare(a.closedAt) })
	for _, j := range found {
		if _, open := c.open[j]; !open && j.element == nil && c.journals[j.name] == j {
			j.element = c.closed[j.class].PushFront(j)
		}
	}
	if class == Tasks {
		slices.Sort(c.taskNames)
	}
	close(c.scanned[class])
}

// closedBefore returns the journal of a class that has been closed the longest,
// if that was no later than cutoff.
func (c *catalog) closedBefore(class Class, cutoff time.Time) *journal {
	c.mu.Lock()
	defer c.mu.Unlock()
	if front := c.closed[class].Front(); front != nil && !front.Value.(*journal).closedAt.After(cutoff) {
		return front.Value.(*journal)
	}
	return nil
}

func (c *catalog) isClosedBefore(j *journal, cutoff time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return j.element != nil && !j.closedAt.After(cutoff)
}

// oldestClosedAbove returns the session journal that has been closed the longest,
// if the store has more than maxCount journals.
func (c *catalog) oldestClosedAbove(maxCount int) *journal {
	c.mu.Lock()
	count := len(c.journals)
	c.mu.Unlock()
	if count <= maxCount || !c.isScanned(Session) {
		return nil
	}
	return c.closedBefore(Session, time.Now())
}

func (c *catalog) openJournals() []*journal {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.open))
}

func (c *catalog) listTasks(prefix string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	start, _ := slices.BinarySearch(c.taskNames, prefix)
	end := start
	for end < len(c.taskNames) && strings.HasPrefix(c.taskNames[end], prefix) {
		end++
	}
	return slices.Clone(c.taskNames[start:end])
}

func (c *catalog) addDirty(j *journal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dirty = append(c.dirty, j)
}

func (c *catalog) takeDirty() []*journal {
	c.mu.Lock()
	defer c.mu.Unlock()
	dirty := c.dirty
	c.dirty = nil
	return dirty
}

func (c *catalog) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isClosed = true
}
