package jsonrpc

import (
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/agentbridge/agentbridge/internal/budget"
)

// ErrBacklog reports that the other side has stopped reading.
var ErrBacklog = errors.New("the write backlog is full")

// maxUncountedBacklog limits the pending small messages while the budget is exceeded.
const maxUncountedBacklog = 1 << 20

// LineWriter writes newline-delimited messages from a goroutine of its own, so
// that senders never block and concurrent messages share one system call.
type LineWriter struct {
	maxBacklog int
	stopped    chan struct{}

	mu       sync.Mutex
	nonEmpty sync.Cond
	budget   *budget.Budget
	pending  lineBatch
	err      error // once set, nothing more is accepted
}

// lineBatch is the lines of one write.
type lineBatch struct {
	lines       budget.Bytes
	largeBytes  int // how much of lines is in messages above budget.SmallMessage
	charged     int // how much of lines is in reservation
	reservation budget.Reservation
}

// NewLineWriter returns a writer that rejects messages while more than
// maxBacklog bytes are pending. It must be closed.
func NewLineWriter(w io.Writer, maxBacklog int) *LineWriter {
	lw := &LineWriter{maxBacklog: maxBacklog, stopped: make(chan struct{})}
	lw.nonEmpty.L = &lw.mu
	go lw.writeBatches(w)
	return lw
}

// SetBudget counts a large backlog against b, as requests. Call it before Write.
func (w *LineWriter) SetBudget(b *budget.Budget) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.budget = b
}

// Write queues raw, with the edits applied, as one line. After an error none
// of it was or will be written.
func (w *LineWriter) Write(raw []byte, edits ...Edit) error {
	size := len(raw) + len("\n")
	for _, e := range edits {
		size += len(e.New)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p := &w.pending
	switch {
	case w.err != nil:
		return w.err
	case len(p.lines.Data) > w.maxBacklog:
		return ErrBacklog
	// A large request has waited for the budget already, and a small one has not.
	case len(raw) <= budget.SmallMessage && len(p.lines.Data)-p.largeBytes > maxUncountedBacklog && w.budget.Exceeded():
		return ErrBacklog
	}
	p.lines.Grow(size)
	p.lines.Data = append(AppendSpliced(p.lines.Data, raw, edits...), '\n')
	if len(raw) > budget.SmallMessage {
		p.largeBytes += len(raw)
	}
	if len(p.lines.Data) > budget.SmallMessage {
		w.budget.Charge(&p.reservation, budget.Requests, len(p.lines.Data)-p.charged)
		p.charged = len(p.lines.Data)
	}
	w.nonEmpty.Signal()
	return nil
}

// Close rejects further messages. The channel is closed once those already
// queued are written, or writing has failed.
func (w *LineWriter) Close() <-chan struct{} {
	w.setError(io.ErrClosedPipe)
	return w.stopped
}

func (w *LineWriter) setError(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = err
	w.nonEmpty.Signal()
}

func (w *LineWriter) writeBatches(dst io.Writer) {
	defer close(w.stopped)
	var batch lineBatch
	for failed := false; ; {
		w.swapPending(&batch)
		if len(batch.lines.Data) == 0 {
			return
		}
		if !failed { // else the last batch is only released
			if _, err := dst.Write(batch.lines.Data); err != nil {
				w.setError(err)
				failed = true
			}
		}
		w.budget.Release(&batch.reservation)
		batch.lines.Reset()
		batch = lineBatch{lines: batch.lines}
	}
}

// swapPending exchanges an empty batch for the pending one, which is empty
// only once w.err is set.
func (w *LineWriter) swapPending(batch *lineBatch) {
	w.mu.Lock()
	for len(w.pending.lines.Data) == 0 && w.err == nil {
		w.nonEmpty.Wait()
	}
	w.mu.Unlock()
	runtime.Gosched() // lets senders that are ready to run join this batch
	w.mu.Lock()
	defer w.mu.Unlock()
	*batch, w.pending = w.pending, *batch
}
