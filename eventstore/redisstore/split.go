package redisstore

import (
	"encoding/binary"
	"slices"

	"github.com/agentbridge/agentbridge/internal/budget"
)

// An event larger than pieceSize is split: it is written as consecutive entries of
// that size, so that no command is large and other journals' batches go in
// between. Only the last has a mark, so the event exists once all of it does.
// The size is part of the stored format.
const pieceSize = 256 << 10

// pieceCount returns the number of Redis stream entries that e stands for.
func (e *entry) pieceCount() uint64 {
	if !e.split {
		return 1
	}
	return (e.size + pieceSize - 1) / pieceSize
}

// piecePosition returns the position of one piece. The last is at e.at.
func (e *entry) piecePosition(index uint64) position {
	return position{e.at.epoch, e.at.count - (e.pieceCount() - 1 - index)}
}

// splitEvent is the data of a split event, until its last piece is stored or dropped.
type splitEvent struct {
	parts       [][]byte
	size        int
	blocks      []*budget.Block    // hold the parts that were not copied
	reservation budget.Reservation // of those that were
}

// piece is a range of a split event.
type piece struct {
	event        *splitEvent
	offset, size int
}

func (p piece) isLast() bool { return p.event != nil && p.offset+p.size == p.event.size }

// newSplitEvent keeps the concatenation of parts. An event that is too large for the
// cache shares the memory that it was read into.
func newSplitEvent(parts [][]byte, size int, memory *budget.Budget) *splitEvent {
	e := &splitEvent{size: size}
	if size <= maxCachedSize {
		e.parts = [][]byte{slices.Concat(parts...)}
		memory.Charge(&e.reservation, budget.Results, size)
		return e
	}
	for _, part := range parts {
		if block := memory.Share(part); block != nil {
			e.blocks = append(e.blocks, block)
		} else {
			part = slices.Clone(part)
			memory.Charge(&e.reservation, budget.Results, len(part))
		}
		e.parts = append(e.parts, part)
	}
	return e
}

func (e *splitEvent) release(memory *budget.Budget) {
	for _, block := range e.blocks {
		block.Release()
	}
	memory.Release(&e.reservation)
	e.blocks = nil
}

// readData returns the piece's bytes. They never lie in a block, which may be
// unmapped while the client still sends them.
func (p piece) readData() []byte {
	if p.event.size <= maxCachedSize {
		return p.event.parts[0][p.offset:][:p.size]
	}
	data, skip := make([]byte, 0, p.size), p.offset
	for _, part := range p.event.parts {
		start := min(skip, len(part))
		skip -= start
		data = append(data, part[start:min(len(part), start+p.size-len(data))]...)
	}
	return data
}

// queuePieces queues a batch for each piece of an event, and returns the last, which
// is not sealed yet. Until that one is stored, fieldPartial names the pieces.
func (j *journal) queuePieces(event *splitEvent) (last *batch) {
	if n := len(j.unsent); n > 0 {
		j.sealBatch(j.unsent[n-1])
	}
	whole := &entry{split: true, size: uint64(event.size)}
	partial := binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(nil, j.sealed.epoch), j.count+whole.pieceCount()), whole.size)
	for offset := 0; offset < event.size; offset += pieceSize {
		if last != nil {
			j.sealBatch(last)
		}
		last = j.reserveNumber()
		last.piece = piece{event, offset, min(pieceSize, event.size-offset)}
		if partial != nil {
			last.setField(fieldPartial, partial)
			partial = nil
		}
	}
	last.setField(fieldPartial, nil)
	last.entry.split = true
	return last
}

// parsePartial returns the entry that a value of fieldPartial describes.
func parsePartial(value string) (*entry, error) {
	r := varintReader{rest: []byte(value)}
	e := &entry{at: position{r.readUvarint(), r.readUvarint()}, size: r.readUvarint(), split: true}
	if r.err != nil || e.size == 0 || e.size > maxEventSize {
		return nil, errDamaged
	}
	return e, nil
}
