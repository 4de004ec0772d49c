package a2aclient

import (
	"context"
	"iter"
	"slices"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/budget"
)

// maxWrapperSize is the room in a buffer for what [Memory.Wrap] adds.
const maxWrapperSize = budget.SmallMessage

// Memory holds the large messages of one [Tracker], each once, and counts them
// against the budget. A task refers to them only by the values of its parts that
// exceed [budget.SmallMessage]. To use such a value after Release is a memory fault.
//
// All buffers share one reservation, which grows to the peak of their total. With
// one each, a call could wait for memory that it holds itself.
type Memory struct {
	budget      *budget.Budget
	reservation budget.Reservation
	reserved    int
	heapBytes   int              // what the task refers to outside of buffers
	bufferBytes int              // the total length of buffers
	buffers     []*budget.Buffer // the last may be partly read
}

// reserve waits until the reservation covers what is held, and extra bytes.
func (m *Memory) reserve(ctx context.Context, extra int) error {
	missing := m.heapBytes + m.bufferBytes + extra - budget.SmallMessage - m.reserved
	if missing <= 0 {
		return nil
	}
	if !m.budget.Reserve(&m.reservation, budget.Results, missing, 0, ctx.Done()) {
		return context.Cause(ctx)
	}
	m.reserved += missing
	return nil
}

// addBuffer returns an empty buffer for at most limit bytes.
func (m *Memory) addBuffer(limit int) *budget.Buffer {
	b := &budget.Buffer{Capacity: limit + maxWrapperSize}
	m.buffers = append(m.buffers, b)
	return b
}

// appendTo requires that data has been reserved.
func (m *Memory) appendTo(b *budget.Buffer, data []byte) {
	b.Append(data) // it cannot fail without a budget of its own
	m.bufferBytes += len(data)
}

// findOffset returns the offset of value within b, or -1. All subslices of an
// array have the same last byte of capacity.
func findOffset(b *budget.Buffer, value []byte) int {
	data := b.Bytes()
	if len(value) <= budget.SmallMessage || len(data) == 0 || &value[:cap(value)][cap(value)-1] != &data[:cap(data)][cap(data)-1] {
		return -1
	}
	return cap(data) - cap(value)
}

// releaseUnused frees the buffers that task does not refer to.
func (m *Memory) releaseUnused(task *a2a.Task) {
	if len(m.buffers) == 0 {
		return
	}
	var largeValues [][]byte
	for part := range task.AllParts {
		if len(part.Value) > budget.SmallMessage {
			largeValues = append(largeValues, part.Value)
		}
	}
	m.buffers = slices.DeleteFunc(m.buffers, func(b *budget.Buffer) bool {
		if slices.ContainsFunc(largeValues, func(value []byte) bool { return findOffset(b, value) >= 0 }) {
			return false
		}
		m.bufferBytes -= len(b.Bytes())
		b.Reset()
		return true
	})
}

// Reserve waits until size more bytes, which the caller allocates itself, fit in
// the budget. They stay counted until Release.
func (m *Memory) Reserve(ctx context.Context, size int) error {
	m.heapBytes += size
	return m.reserve(ctx, 0)
}

// Concat returns the concatenation of pieces, whose total length is size. It is
// valid until Release.
func (m *Memory) Concat(ctx context.Context, size int, pieces iter.Seq[[]byte]) ([]byte, error) {
	if err := m.reserve(ctx, size); err != nil {
		return nil, err
	}
	b := m.addBuffer(size)
	for piece := range pieces {
		m.appendTo(b, piece)
	}
	return b.Bytes(), nil
}

// Holds reports whether value can be given to Wrap.
func (m *Memory) Holds(value []byte) bool {
	return slices.ContainsFunc(m.buffers, func(b *budget.Buffer) bool { return findOffset(b, value) >= 0 })
}

// Wrap returns prefix, value and suffix as one slice, valid until Release. It
// builds that in the buffer that holds value, so the task must not be used again.
func (m *Memory) Wrap(prefix, value, suffix []byte) []byte {
	index := slices.IndexFunc(m.buffers, func(b *budget.Buffer) bool { return findOffset(b, value) >= 0 })
	b, size := m.buffers[index], len(prefix)+len(value)+len(suffix)
	if size > b.Capacity {
		return slices.Concat(prefix, value, suffix)
	}
	offset := findOffset(b, value)
	if missing := size - len(b.Bytes()); missing > 0 {
		m.appendTo(b, make([]byte, missing))
	}
	data := b.Bytes()
	copy(data[len(prefix):], data[offset:offset+len(value)])
	copy(data, prefix)
	copy(data[len(prefix)+len(value):], suffix)
	// A frontend may retain the buffer for a slow client, and it stays counted then.
	b.Adopt(m.budget, &m.reservation)
	return data[:size]
}

// Release frees all buffers and the reservation. The task must not be used again.
func (m *Memory) Release() {
	for _, b := range m.buffers {
		b.Reset()
	}
	m.budget.Release(&m.reservation)
	*m = Memory{}
}
