package http2stdio

import "iter"

// callIndex holds the calls in flight by the id that the host gave them. Hosts
// do give several calls one id, so each entry is the head of a linked list.
type callIndex struct {
	newest map[string]*hostCall
	size   int
}

// indexEntry is a call's node in a [callIndex].
type indexEntry struct {
	key          string
	newer, older *hostCall
}

func (x *callIndex) add(c *hostCall) {
	c.key = string(c.address.ID)
	c.older = x.newest[c.key]
	if c.older != nil {
		c.older.newer = c
	}
	x.newest[c.key] = c
	x.size++
}

func (x *callIndex) remove(c *hostCall) {
	if c.older != nil {
		c.older.newer = c.newer
	}
	switch {
	case c.newer != nil:
		c.newer.older = c.older
	case c.older != nil:
		x.newest[c.key] = c.older
	default:
		delete(x.newest, c.key)
	}
	x.size--
}

// withID yields the calls that have an id, given as raw JSON.
func (x *callIndex) withID(id string) iter.Seq[*hostCall] {
	return func(yield func(*hostCall) bool) {
		for c := x.newest[id]; c != nil && yield(c); {
			c = c.older
		}
	}
}

// all yields every call.
func (x *callIndex) all(yield func(*hostCall) bool) {
	for id := range x.newest {
		for c := range x.withID(id) {
			if !yield(c) {
				return
			}
		}
	}
}
