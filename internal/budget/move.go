package budget

import "slices"

// MoveChunkSize is how much of its source [Move] holds twice.
const MoveChunkSize = 1 << 20

// minDiscardSize keeps small slices from taking the lock of mappedBlocks.
const minDiscardSize = 32 << 10

// Move appends src to dst, and passes each chunk of src to [Discard] once it is
// copied, so that a large value is never held twice.
func Move(dst, src []byte) []byte {
	start := 0
	for chunk := range slices.Chunk(src, MoveChunkSize) {
		dst = append(dst, chunk...)
		Discard(src[start : start+len(chunk)]) // not chunk, whose capacity is clipped
		start += len(chunk)
	}
	return dst
}

// Discard frees the memory of p, if that lies in a [Block] with one reference. The
// bytes of p are undefined afterwards. Those around it, and the block's reservation, stay.
func Discard(p []byte) {
	if len(p) < minDiscardSize {
		return
	}
	if block := findBlock(p); block != nil && block.refCount.Load() == 1 {
		offset := cap(block.data) - cap(p)
		discardPages(block.data, offset, offset+len(p))
	}
}
