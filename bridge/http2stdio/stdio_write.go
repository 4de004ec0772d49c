package http2stdio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// maxBacklog is how many bytes may be queued for the host before senders wait.
	maxBacklog = 4 << 20
	// chunkSize is how much of a large message is copied and written at a time.
	chunkSize = budget.SmallMessage
)

// hostWriter writes lines to the host. There is no store for what the host has
// yet to read, so this sink, unlike others, applies backpressure to its senders.
type hostWriter struct {
	ctx     context.Context // senders stop waiting when it ends
	dst     io.Writer
	onError func(error)

	lines       *jsonrpc.LineWriter
	queuedLines wait.Counter
	dequeued    chan struct{} // signalled each time that lines has taken its backlog
	// exclusive is locked while a large message bypasses lines, and read-locked by other senders.
	exclusive sync.RWMutex
}

func newHostWriter(ctx context.Context, dst io.Writer, onError func(error)) *hostWriter {
	w := &hostWriter{ctx: ctx, dst: dst, onError: onError, dequeued: make(chan struct{}, 1)}
	w.lines = jsonrpc.NewLineWriter(w, maxBacklog)
	return w
}

// writeLine queues a message or, if it is large, writes it.
func (w *hostWriter) writeLine(raw []byte, edits ...jsonrpc.Edit) {
	if len(raw) > budget.SmallMessage {
		w.writeLargeLine(raw, edits)
		return
	}
	w.exclusive.RLock()
	defer w.exclusive.RUnlock()
	w.queuedLines.Add(1)
	// Waking one sender at a time is enough, since its line causes the next signal.
	for w.ctx.Err() == nil && errors.Is(w.lines.Write(raw, edits...), jsonrpc.ErrBacklog) {
		select {
		case <-w.dequeued:
		case <-w.ctx.Done():
		}
	}
}

// writeLargeLine writes a message after those that are queued, without a copy of all of it.
func (w *hostWriter) writeLargeLine(raw []byte, edits []jsonrpc.Edit) {
	w.exclusive.Lock()
	defer w.exclusive.Unlock()
	if w.queuedLines.WaitZero(w.ctx) != nil {
		return
	}
	var chunk []byte
	for part := range jsonrpc.SplicedParts(raw, edits...) {
		for piece := range slices.Chunk(part, chunkSize) {
			if len(chunk)+len(piece) > chunkSize {
				if !w.writeChunk(chunk) {
					return
				}
				chunk = chunk[:0]
			}
			chunk = buffer.Append(chunk, piece)
		}
	}
	chunk = append(chunk, '\n')
	if w.writeChunk(chunk) {
		buffer.Reset(chunk)
	}
}

// writeChunk reports whether chunk was written. If not, a blocked write may still
// refer to it, which is why it is a copy: the message is only valid during Deliver.
func (w *hostWriter) writeChunk(chunk []byte) bool {
	written := make(chan error, 1)
	go func() { written <- w.writeToHost(chunk) }()
	select {
	case err := <-written:
		return err == nil
	case <-w.ctx.Done():
		return false
	}
}

// Write receives the backlog of w.lines.
func (w *hostWriter) Write(p []byte) (int, error) {
	select {
	case w.dequeued <- struct{}{}:
	default:
	}
	if err := w.writeToHost(p); err != nil {
		return 0, err
	}
	w.queuedLines.Add(-int64(bytes.Count(p, []byte("\n"))))
	return len(p), nil
}

func (w *hostWriter) writeToHost(p []byte) error {
	_, err := w.dst.Write(p)
	if err != nil {
		w.onError(fmt.Errorf("write to the host: %w", err))
	}
	return err
}

// flush waits until all is written, but only briefly once ctx has ended.
func (w *hostWriter) flush(ctx context.Context) {
	w.exclusive.Lock() // a large notification may be partly written
	written := w.lines.Close()
	w.exclusive.Unlock()
	select {
	case <-written:
	case <-ctx.Done():
		select {
		case <-written:
		case <-time.After(time.Second):
		}
	}
}
