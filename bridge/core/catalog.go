package core

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// CatalogOptions configures a [Catalog]. The zero value is ready.
type CatalogOptions struct {
	// Kind is the list to cache. The default is [ToolList].
	Kind ListKind
	// MaxAge is how long a list is used before it is fetched again, unless the
	// server asks for less with a ttlMs above zero. The default is 30 seconds.
	MaxAge time.Duration
	// WaitForRefresh makes callers wait instead of using a list older than
	// MaxAge. It is for a list on which an access decision depends.
	WaitForRefresh bool
	// Client gets the input requests and log messages that a legacy server sends
	// during a fetch. Without one, input requests are declined.
	Client Client
}

// Catalog caches a list of one [Conn], which it fetches through all its pages
// when it is first needed. Once the list has aged, it is still served while a
// refresh runs. Concurrent callers share one fetch, and a failure is not cached.
//
// A server's tools may depend on what its client can do, so each method takes
// the capabilities of the modern request at hand. They may be nil, and are
// ignored on a legacy connection.
type Catalog struct {
	conn    Conn
	era     Era
	options CatalogOptions

	mu    sync.RWMutex
	slots map[catalogKey]*catalogSlot
	// ignoresPrefix is set once the server has returned a whole list for a prefix.
	ignoresPrefix bool
}

// LateConn is a [Conn] that is set after its [Catalog] is made: a server may
// announce a change of its list even before [Server.Connect] has returned.
type LateConn struct{ Conn }

// catalogKey names a cached list. The prefix is not empty for the part of a
// merged server's list that is one entry's, which does not wait for the others.
type catalogKey struct{ capabilities, prefix string }

type catalogSlot struct {
	list                 *List // nil before the first fetch, and after a failed one
	fetchedAt, expiresAt time.Time
	fetch                *listFetch // in flight, or nil
}

// listFetch has its other fields set before done is closed.
type listFetch struct {
	done chan struct{}
	list *List
	err  error
}

const (
	defaultCatalogAge = 30 * time.Second
	// missInterval is the least time between fetches that unknown names cause.
	missInterval    = time.Second
	maxWholeLists   = 16
	maxPartialLists = 1024
)

// NewCatalog returns the catalog of a connection of the given era. It makes no
// call yet. A legacy connection must be initialized before the catalog is used.
func NewCatalog(conn Conn, era Era, options CatalogOptions) *Catalog {
	options.MaxAge = cmp.Or(options.MaxAge, defaultCatalogAge)
	options.Kind = cmp.Or(options.Kind, ToolList)
	return &Catalog{conn: conn, era: era, options: options, slots: map[catalogKey]*catalogSlot{}}
}

// List returns the whole list. While one is cached, it does not allocate.
func (c *Catalog) List(ctx context.Context, capabilities []byte) (*List, error) {
	return c.load(ctx, nil, capabilities)
}

// All returns each entry of the list as raw JSON, which must not be modified.
func (c *Catalog) All(ctx context.Context, capabilities []byte) ([][]byte, error) {
	list, err := c.List(ctx, capabilities)
	if err != nil {
		return nil, err
	}
	items := make([][]byte, len(list.Entries))
	for i, entry := range list.Entries {
		items[i] = entry.Raw
	}
	return items, nil
}

// Refresh is [Catalog.List], but always waits for a fetch. It joins one in flight.
func (c *Catalog) Refresh(ctx context.Context, capabilities []byte) (*List, error) {
	return c.startFetch(nil, capabilities).wait(ctx)
}

// Lookup returns the entry with the given unquoted name, or nil if the server
// has none. An unknown name refreshes a list that is over a second old. While a
// list is cached, Lookup does not allocate.
func (c *Catalog) Lookup(ctx context.Context, name, capabilities []byte) (*Entry, error) {
	list, err := c.load(ctx, name, capabilities)
	if err != nil {
		return nil, err
	}
	return list.Find(name), nil
}

// Cached is [Catalog.Lookup] for a caller that must not wait. It reports false
// if the result needs a fetch.
func (c *Catalog) Cached(name, capabilities []byte) (entry *Entry, known bool) {
	if list := c.findCached(name, capabilities); list != nil {
		return list.Find(name), true
	}
	return nil, false
}

// Invalidate makes the next use wait for a new fetch. A [Sink] or a [Client] may call it.
func (c *Catalog) Invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.slots)
}

// Observe invalidates the catalog if m announces a change of its list.
func (c *Catalog) Observe(m *Message) {
	if m.Kind == jsonrpc.Notification && m.Is(c.options.Kind.ChangeMethod) {
		c.Invalidate()
	}
}

// load returns a list that decides whether name exists or, given nil, the whole list.
func (c *Catalog) load(ctx context.Context, name, capabilities []byte) (*List, error) {
	if list := c.findCached(name, capabilities); list != nil {
		return list, nil
	}
	return c.startFetch(name, capabilities).wait(ctx)
}

// findCached is load without the wait, and returns nil instead.
func (c *Catalog) findCached(name, capabilities []byte) *List {
	var slot catalogSlot
	c.mu.RLock()
	variant, prefix := c.splitKey(name, capabilities)
	if cached := c.slots[catalogKey{string(variant), string(prefix)}]; cached != nil {
		slot = *cached
	}
	c.mu.RUnlock()
	switch {
	case slot.list == nil, name != nil && slot.list.Find(name) == nil && time.Since(slot.fetchedAt) >= missInterval:
		return nil
	case time.Until(slot.expiresAt) > 0:
	case c.options.WaitForRefresh:
		return nil
	case slot.fetch == nil:
		c.startFetch(name, capabilities)
	}
	return slot.list
}

// splitKey returns the parts of a [catalogKey]. The caller holds c.mu.
func (c *Catalog) splitKey(name, capabilities []byte) (variant, prefix []byte) {
	if c.era == Modern {
		variant = capabilities
	}
	if i := bytes.Index(name, []byte(NameSeparator)); i >= 0 && !c.ignoresPrefix {
		prefix = name[:i+len(NameSeparator)]
	}
	return variant, prefix
}

// startFetch returns the fetch in flight, or starts one. A fetch belongs to no
// caller, so one caller's cancellation does not fail the others.
func (c *Catalog) startFetch(name, capabilities []byte) *listFetch {
	c.mu.Lock()
	defer c.mu.Unlock()
	variant, prefix := c.splitKey(name, capabilities)
	key := catalogKey{string(variant), string(prefix)}
	slot := c.slots[key]
	if slot == nil {
		if len(c.slots) >= maxPartialLists || key.prefix == "" && len(c.slots) >= maxWholeLists {
			clear(c.slots)
		}
		slot = new(catalogSlot)
		c.slots[key] = slot
	}
	if slot.fetch == nil {
		slot.fetch = &listFetch{done: make(chan struct{})}
		go c.runFetch(key, slot, slot.fetch)
	}
	return slot.fetch
}

// runFetch updates slot, which an invalidation may have removed from c.slots meanwhile.
func (c *Catalog) runFetch(key catalogKey, slot *catalogSlot, fetch *listFetch) {
	defer close(fetch.done)
	list, err := c.fetchList(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		*slot, fetch.err = catalogSlot{}, fmt.Errorf("%s: %w", c.options.Kind.Method, err)
		return
	}
	now, maxAge := time.Now(), min(cmp.Or(list.ttl, c.options.MaxAge), c.options.MaxAge)
	*slot, fetch.list = catalogSlot{list: list, fetchedAt: now, expiresAt: now.Add(maxAge)}, list
	if list.prefix != key.prefix && c.slots[key] == slot {
		delete(c.slots, key)
		c.slots[catalogKey{capabilities: key.capabilities}], c.ignoresPrefix = slot, true
	}
}

func (f *listFetch) wait(ctx context.Context) (*List, error) {
	select {
	case <-f.done:
		return f.list, f.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
