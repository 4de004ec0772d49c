package eventstore

import (
	"encoding/binary"

	"github.com/agentbridge/agentbridge/internal/buffer"
)

// batch holds events in memory, first in and first out.
type batch struct {
	buf  []byte // each event as its seq, its length and its data
	read int
}

const batchHeaderSize = 12

func (b *batch) isEmpty() bool { return b.read == len(b.buf) }

func (b *batch) push(seq Seq, parts [][]byte) {
	size := totalSize(parts)
	b.buf = buffer.Grow(b.buf, batchHeaderSize+size)
	b.buf = binary.LittleEndian.AppendUint64(b.buf, uint64(seq))
	b.buf = binary.LittleEndian.AppendUint32(b.buf, uint32(size))
	b.buf = appendParts(b.buf, parts)
}

func (b *batch) pop() Event {
	entry := b.buf[b.read:]
	end := batchHeaderSize + int(binary.LittleEndian.Uint32(entry[8:]))
	b.read += end
	return Event{Seq: Seq(binary.LittleEndian.Uint64(entry)), Data: entry[batchHeaderSize:end]}
}

func (b *batch) reset() { b.buf, b.read = buffer.Reset(b.buf), 0 }

// trySignal wakes the receiver of ready, now or at its next wait.
func trySignal(ready chan<- struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}

// clearSignal discards a signal for data that the caller is about to read.
func clearSignal(ready <-chan struct{}) {
	select {
	case <-ready:
	default:
	}
}
