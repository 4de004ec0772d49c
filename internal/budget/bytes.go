package budget

import "github.com/agentbridge/agentbridge/internal/buffer"

// maxHeapBytes is the size beyond which [Bytes] leaves the heap. There, doubling
// and pooling would hold several times what a budget counts.
const maxHeapBytes = 2 << 20

// Bytes is a growing slice whose memory, once it is large, is a [Block]. Its
// owner does the accounting. The zero value is empty.
type Bytes struct {
	// Data may be appended to within the room that Grow has made.
	Data []byte

	block *Block
}

// Grow makes room for n more bytes. It may move Data, and free the old memory.
func (b *Bytes) Grow(n int) {
	size := len(b.Data) + n
	if size <= maxHeapBytes || size <= cap(b.Data) {
		b.Data = buffer.Grow(b.Data, n)
		return
	}
	data, block := Allocate(max(size, 2*len(b.Data)))
	data = append(data, b.Data...)
	b.Reset()
	b.Data, b.block = data, block
}

// Reset empties Data, and frees its memory if that is large. It must follow each
// use before b is dropped.
func (b *Bytes) Reset() {
	if b.block != nil {
		b.block.Release()
		*b = Bytes{}
	}
	b.Data = buffer.Reset(b.Data)
}
