// Package budget bounds the memory that large messages hold at one time.
package budget

import (
	"sync"
	"time"
)

// Direction is the way that a message travels.
type Direction uint8

// The directions.
const (
	Requests Direction = iota // from a client to a server
	Results                   // from a server to a client
)

// SmallMessage is the size up to which a server's message is not counted, so
// that small calls never wait for large ones.
const SmallMessage = 256 << 10

// Budget is a number of bytes that all messages in memory share. A nil Budget
// is unlimited. It is safe for concurrent use.
//
// A message reserves memory as it arrives, so partly read messages could wait
// for each other for ever. To prevent that, one message in each direction may
// exceed the limit. The directions are separate because a request can stay in
// memory until its result has arrived.
type Budget struct {
	limit int

	mu            sync.Mutex
	used          int
	queued        [2]int        // the part of used that Charge added, by direction
	overcommitted [2]bool       // a reservation may exceed limit, by direction
	released      chan struct{} // closed by the next Release; nil if nothing waits
}

// Reservation is the share of a [Budget] that one message holds. The zero value
// holds nothing. It is for one goroutine at a time, and for one direction until
// it is released.
type Reservation struct {
	direction     Direction
	bytes         int
	queued        int // the part of bytes that Charge added
	overcommitted bool
}

// New returns a budget of limit bytes.
func New(limit int) *Budget { return &Budget{limit: limit} }

// Reserve adds n bytes to r, and waits until they are available. It reports
// false if cancel is closed first, or if a timeout above 0 expires.
func (b *Budget) Reserve(r *Reservation, direction Direction, n int, timeout time.Duration, cancel <-chan struct{}) bool {
	if b == nil {
		return true
	}
	var expired <-chan time.Time
	for {
		released := b.tryReserve(r, direction, n)
		if released == nil {
			return true
		}
		if expired == nil && timeout > 0 {
			expired = time.After(timeout)
		}
		select {
		case <-released:
		case <-expired:
			return false
		case <-cancel:
			return false
		}
	}
}

// tryReserve returns nil on success, or else a channel that is closed when to retry.
func (b *Budget) tryReserve(r *Reservation, direction Direction, n int) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case r.overcommitted || b.used+n <= b.limit:
	// An overcommitted message may end in a queue. Until that has drained, another would add to the excess.
	case !b.overcommitted[direction] && (b.used <= b.limit || b.queued[direction] == 0):
		r.overcommitted, b.overcommitted[direction] = true, true
	default:
		if b.released == nil {
			b.released = make(chan struct{})
		}
		return b.released
	}
	r.direction = direction
	r.bytes += n
	b.used += n
	return nil
}

// Charge adds n bytes to r without waiting, even past the limit. It is for the
// copy of a reserved message that is queued for its reader, or kept for a retry.
func (b *Budget) Charge(r *Reservation, direction Direction, n int) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	r.direction = direction
	r.bytes += n
	r.queued += n
	b.used += n
	b.queued[direction] += n
}

// ChargeIfLarge is Charge for a copy that is not counted up to [SmallMessage].
func (b *Budget) ChargeIfLarge(r *Reservation, direction Direction, n int) {
	if n > SmallMessage {
		b.Charge(r, direction, n)
	}
}

// Shrink returns n of the bytes that Reserve has added to r.
func (b *Budget) Shrink(r *Reservation, n int) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	r.bytes -= n
	b.used -= n
	b.wakeWaiters()
}

// Release returns all that r holds, and resets it.
func (b *Budget) Release(r *Reservation) {
	if *r == (Reservation{}) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= r.bytes
	b.queued[r.direction] -= r.queued
	if r.overcommitted {
		b.overcommitted[r.direction] = false
	}
	*r = Reservation{}
	b.wakeWaiters()
}

func (b *Budget) wakeWaiters() {
	if b.released != nil {
		close(b.released)
		b.released = nil
	}
}

// Exceeded reports whether more than the limit is in use, or a message waits.
func (b *Budget) Exceeded() bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used > b.limit || b.released != nil
}

// Used returns the number of bytes that are reserved or charged.
func (b *Budget) Used() int {
	if b == nil {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}
