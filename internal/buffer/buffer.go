// Package buffer recycles byte slices, so that large messages cost no garbage
// and an idle owner holds no large buffer.
package buffer

import (
	"math/bits"
	"sync"
)

const (
	// Small is the largest capacity that an owner keeps between uses.
	Small       = 16 << 10
	minCapacity = 512
)

// pools[n] holds *[]byte of capacity at least 1<<n. The pointers themselves
// are recycled through boxes, or each Reset would allocate one.
var (
	pools [bits.UintSize]sync.Pool
	boxes = sync.Pool{New: func() any { return new([]byte) }}
)

// Grow returns b with room for n more bytes. It may recycle b's memory, so
// nothing else may refer to it.
func Grow(b []byte, n int) []byte {
	need := len(b) + n
	if need <= cap(b) {
		return b
	}
	grown := append(acquireBuffer(max(need, minCapacity)), b...)
	if cap(b) >= minCapacity {
		releaseBuffer(b)
	}
	return grown
}

// Append is append through [Grow]. The bytes of p must not lie in b.
func Append(b, p []byte) []byte {
	return append(Grow(b, len(p)), p...)
}

// Reset returns an empty slice to use in place of b, and recycles b's memory
// if it is large.
func Reset(b []byte) []byte {
	if cap(b) <= Small {
		return b[:0]
	}
	releaseBuffer(b)
	return nil
}

func releaseBuffer(b []byte) {
	box := boxes.Get().(*[]byte)
	*box = b[:0]
	pools[bits.Len(uint(cap(b)))-1].Put(box)
}

func acquireBuffer(size int) []byte {
	class := bits.Len(uint(size - 1))
	box, ok := pools[class].Get().(*[]byte)
	if !ok {
		return make([]byte, 0, 1<<class)
	}
	b := *box
	*box = nil
	boxes.Put(box)
	return b
}
