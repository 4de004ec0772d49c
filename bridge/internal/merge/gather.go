package merge

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
)

// entryResult is one entry's part of a response that needs several.
type entryResult[T any] struct {
	entry *entryConn
	value T
	err   error
}

var errNoResponse = errors.New("it has not responded yet")

// query is something to request from each entry.
type query[T any] struct {
	// key, unless empty, limits an entry that is not waited for to one such query at a time.
	key string
	run func(*upstream) (T, error)
	// onLateResult, if set, gets a value that comes after gather has returned.
	onLateResult func(*entryConn, T)
}

// gather runs a query on all of entries at once, and returns the results in their
// order. It waits for at most the timeout, and not at all for an entry known to
// be slow or failing.
func gather[T any](ctx context.Context, c *conn, entries []*entryConn, q query[T]) []entryResult[T] {
	type pendingResult struct {
		skipReason error // why it is not waited for, or nil
		result     chan entryResult[T]
		claimed    atomic.Bool // by the entry's response or by the timeout, whichever is first
	}
	pending := make([]pendingResult, len(entries))
	for i, e := range entries {
		p := &pending[i]
		p.skipReason, p.result = e.findSkipReason(), make(chan entryResult[T], 1)
		deduplicate := p.skipReason != nil && q.key != ""
		if deduplicate {
			if _, running := e.backgroundQueries.LoadOrStore(q.key, nil); running {
				continue
			}
		}
		go func() {
			value, err := q.run(e.ensureUpstream())
			if deduplicate {
				e.backgroundQueries.Delete(q.key)
			}
			inTime := p.claimed.CompareAndSwap(false, true)
			e.recordOutcome(err)
			if inTime {
				p.result <- entryResult[T]{e, value, err}
			} else if err == nil && q.onLateResult != nil {
				q.onLateResult(e, value)
			}
		}()
	}

	options := &c.server.options
	deadline, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	results := make([]entryResult[T], len(entries))
	for i, e := range entries {
		if pending[i].skipReason != nil {
			continue
		}
		select {
		case results[i] = <-pending[i].result:
		case <-deadline.Done():
			if ctx.Err() == nil && !pending[i].claimed.Load() && !e.timedOut.Swap(true) {
				options.Logger.Warn("an entry is slow to respond, and is left out until it does", "entry", e.Name, "waited", options.Timeout)
			}
		}
	}
	for i, e := range entries {
		switch {
		case results[i].entry != nil:
		case pending[i].claimed.CompareAndSwap(false, true):
			results[i] = entryResult[T]{entry: e, err: cmp.Or(pending[i].skipReason, errNoResponse)}
		default:
			results[i] = <-pending[i].result
		}
	}
	return results
}

// failure is the last of a series of errors. It belongs to a connection, since
// the cause may be one caller's credentials.
type failure struct {
	err      error
	repeated bool
}

func (e *entryConn) recordOutcome(err error) {
	switch {
	case err == nil:
		e.timedOut.Store(false)
		e.lastFailure.Store(nil)
	case !errors.Is(err, context.Canceled):
		e.lastFailure.Store(&failure{err, e.lastFailure.Load() != nil})
	}
}

// findSkipReason returns why the entry is not worth waiting for, or nil. One
// failure is no reason: a server that has crashed is started again.
func (e *entryConn) findSkipReason() error {
	if f := e.lastFailure.Load(); f != nil && f.repeated {
		return f.err
	}
	if isUnresponsive := e.owner.server.options.IsUnresponsive; e.timedOut.Load() || isUnresponsive != nil && isUnresponsive(e.Name) {
		return errNoResponse
	}
	return nil
}
