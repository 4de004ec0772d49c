package budget

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/internal/buffer"
)

// Buffer collects one large message from a server, and holds it once: it
// occupies only the pages that were written, is not copied as it grows, and
// returns its memory to the system at [Buffer.Reset] instead of at a later
// garbage collection. It is for one goroutine at a time.
type Buffer struct {
	// Budget is charged for the bytes beyond [SmallMessage]. It may be nil.
	Budget *Budget
	// Cancel, once closed, makes Append fail instead of waiting for Budget.
	Cancel <-chan struct{}
	// Capacity is the most that the caller appends between two resets.
	Capacity int

	block *Block // nil while empty
}

// Block is the memory of one large message, and its share of a [Budget].
type Block struct {
	data        []byte
	mapped      bool // data is from acquireRegion, and not from the heap
	refCount    atomic.Int32
	budget      *Budget
	reservation Reservation
}

var blockPool = sync.Pool{New: func() any { return new(Block) }}

// mappedBlocks finds the block of a slice by the last byte of its capacity,
// which all sub-slices of a region have in common.
var mappedBlocks = struct {
	sync.Mutex
	byEnd map[*byte]*Block
}{byEnd: map[*byte]*Block{}}

func getCapacityEnd(p []byte) *byte { return &p[:cap(p)][cap(p)-1] }

// findBlock returns the mapped block in which p lies, or nil.
func findBlock(p []byte) *Block {
	if cap(p) == 0 {
		return nil
	}
	mappedBlocks.Lock()
	defer mappedBlocks.Unlock()
	return mappedBlocks.byEnd[getCapacityEnd(p)]
}

func acquireBlock(b *Budget, region []byte) *Block {
	block := blockPool.Get().(*Block)
	block.data, block.mapped, block.budget = region, region != nil, b
	block.refCount.Store(1)
	if block.mapped {
		mappedBlocks.Lock()
		defer mappedBlocks.Unlock()
		mappedBlocks.byEnd[getCapacityEnd(region)] = block
	}
	return block
}

// Allocate returns an empty slice with room for size bytes, for a large message.
// The block counts against a budget only if [Budget.Retain] keeps it.
func Allocate(size int) ([]byte, *Block) {
	block := acquireBlock(nil, acquireRegion(size))
	return block.grow(size)[:0], block
}

// Release drops one reference. The last one frees the memory and the reservation.
func (b *Block) Release() {
	if b.refCount.Add(-1) > 0 {
		return
	}
	if b.mapped {
		mappedBlocks.Lock()
		delete(mappedBlocks.byEnd, getCapacityEnd(b.data))
		mappedBlocks.Unlock()
		releaseRegion(b.data)
	} else {
		buffer.Reset(b.data)
	}
	b.budget.Release(&b.reservation)
	b.data, b.budget = nil, nil
	blockPool.Put(b)
}

// grow extends the block by n bytes, and returns them.
func (b *Block) grow(n int) []byte {
	if !b.mapped {
		b.data = buffer.Grow(b.data, n)
	}
	b.data = b.data[:len(b.data)+n]
	return b.data[len(b.data)-n:]
}

// Share keeps p until the block is released, if it lies in a [Buffer] or is from
// [Allocate]. Otherwise it returns nil. A block that has no budget is charged to b.
func (b *Budget) Share(p []byte) *Block {
	block := findBlock(p)
	if block == nil {
		return nil
	}
	block.refCount.Add(1)
	if block.budget == nil {
		block.budget = b
		b.Charge(&block.reservation, Results, max(len(block.data), len(p)))
	}
	return block
}

// Retain keeps a large message, given in parts, until the block is released. If
// the first part lies in a [Buffer] or is from [Allocate], it is not copied and the same
// parts are returned, so any other part must stay valid too. Otherwise they are
// copied, and the copy is charged to b.
func (b *Budget) Retain(parts [][]byte) ([][]byte, *Block) {
	block := b.Share(parts[0])
	if block != nil {
		return parts, block
	}
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	block = acquireBlock(b, acquireRegion(size))
	b.Charge(&block.reservation, Results, size)
	for _, part := range parts {
		copy(block.grow(len(part)), part)
	}
	return slices.Replace(parts, 0, len(parts), block.data), block
}

// Append adds p, and waits for the budget if that is spent. It reports false,
// having added nothing, if Cancel was closed first.
func (b *Buffer) Append(p []byte) bool {
	if b.block == nil {
		b.block = acquireBlock(b.Budget, acquireRegion(b.Capacity))
	}
	counted := min(len(p), len(b.block.data)+len(p)-SmallMessage)
	if counted > 0 && !b.Budget.Reserve(&b.block.reservation, Results, counted, 0, b.Cancel) {
		return false
	}
	copy(b.block.grow(len(p)), p)
	return true
}

// ReserveCopies counts n more bytes until the next Reset, for copies of the contents,
// which must not be empty. It waits and fails as Append does.
func (b *Buffer) ReserveCopies(n int) bool {
	return b.Budget.Reserve(&b.block.reservation, Results, n, 0, b.Cancel)
}

// Adopt moves r, a reservation of budget, to a buffer that is not empty and has no
// Budget. It is then released with the buffer's memory, however long that is retained.
func (b *Buffer) Adopt(budget *Budget, r *Reservation) {
	b.block.budget, b.block.reservation, *r = budget, *r, Reservation{}
}

// Bytes returns the contents. To use them after the next Append or Reset is a
// memory fault, unless they are retained.
func (b *Buffer) Bytes() []byte {
	if b.block == nil {
		return nil
	}
	return b.block.data
}

// Reset empties the buffer, and releases its memory and its reservation. It
// must follow each use of Append before the buffer is dropped.
func (b *Buffer) Reset() {
	if b.block != nil {
		b.block.Release()
		b.block = nil
	}
}
