package eventstore

import (
	"errors"
	"iter"
	"math"
	"slices"
)

// Read implements [Journal]. It verifies every event that is to be replayed, so a
// damaged stream is rejected before any of it is sent.
func (j *journal) Read(id StreamID, after Seq) (Cursor, error) {
	c, err := j.openCursor(id, after)
	if err != nil {
		return nil, err
	}
	if err := c.refill(math.MaxInt); err != nil {
		c.Close()
		if errors.Is(err, errDamaged) {
			j.store.options.Logger.Error("cannot replay a stream from a damaged log", "directory", j.dir())
		}
		return nil, err
	}
	return c, nil
}

func (j *journal) openCursor(id StreamID, after Seq) (*cursor, error) {
	j.mu.Lock()
	if !j.open {
		j.mu.Unlock()
		return nil, ErrClosed
	}
	if s := j.streams[id]; s != nil {
		defer j.mu.Unlock()
		return j.subscribe(s, after), nil
	}
	_ = j.flush() // what was stored before a failed write is still readable
	var candidates []block
	for _, s := range j.segments {
		for i := range s.blocks {
			if b := &s.blocks[i]; b.lowest <= id && id <= b.highest {
				candidates = append(candidates, *b)
			}
		}
	}
	log := j.newLogReader()
	j.mu.Unlock()

	defer log.release()
	for _, b := range candidates {
		var tail position
		err := log.scanFinals(b, func(at position, stream StreamID) {
			if stream == id {
				tail = at
			}
		})
		if tail != 0 {
			c := acquireCursor(j, id, after, tail)
			c.behind, c.finished = true, true
			return c, nil
		}
		if err != nil && !errors.Is(err, ErrGap) {
			return nil, err
		}
	}
	return nil, ErrGap
}

// scanFinals calls visit with each final record of a block. Of the last one, which
// may be large, it reads only the header: a cursor verifies the rest.
func (r *logReader) scanFinals(b block, visit func(at position, stream StreamID)) error {
	err := r.scanRecords(b.first, min(b.last, r.end), func(at position, rec record, _ []byte) {
		if rec.kind == recordFinal {
			visit(at, rec.stream)
		}
	})
	if err != nil {
		return err
	}
	last, err := r.readHeader(b.last)
	if err == nil {
		visit(b.last, last.stream)
	}
	return err
}

func (j *journal) Finished() iter.Seq[StreamID] {
	return func(yield func(StreamID) bool) {
		j.mu.Lock()
		_ = j.flush() // what was stored before a failed write is still readable
		log := j.newLogReader()
		j.mu.Unlock()
		defer log.release()
		var ids []StreamID
		for _, s := range slices.Backward(log.segments) {
			j.mu.Lock()
			blocks := slices.Clone(s.blocks)
			j.mu.Unlock()
			for _, b := range slices.Backward(blocks) {
				ids = ids[:0]
				// The streams of an unreadable block are unreadable too.
				_ = log.scanFinals(b, func(_ position, id StreamID) { ids = append(ids, id) })
				for _, id := range slices.Backward(ids) {
					if !yield(id) {
						return
					}
				}
			}
		}
	}
}
