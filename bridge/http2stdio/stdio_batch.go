package http2stdio

import (
	"sync"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// batch collects the responses to a 2025-03-26 batch in one array.
type batch struct {
	out *hostWriter

	mu      sync.Mutex
	pending int // calls in flight, plus one while the batch is being read
	array   []byte
}

func (b *batch) addPending() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending++
}

func (b *batch) addResponse(raw []byte, edits ...jsonrpc.Edit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.array = jsonrpc.AppendSpliced(append(b.array, ','), raw, edits...)
}

// finishPending writes the array after the last pending call.
func (b *batch) finishPending() {
	b.mu.Lock()
	b.pending--
	complete := b.pending == 0 && len(b.array) > 0
	b.mu.Unlock()
	if complete {
		b.array[0] = '['
		b.out.writeLine(append(b.array, ']'))
	}
}
