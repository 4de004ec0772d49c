package jsonrpc

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/agentbridge/agentbridge/internal/budget"
)

// ErrTooLarge reports a line over the reader's limit.
var ErrTooLarge = errors.New("message too large")

// pipeSize is what one read or write of a Linux pipe moves by default.
const pipeSize = 64 << 10

// LineReader reads newline-delimited messages.
type LineReader struct {
	// OnOverflow, if set, is called as soon as a line passes the limit, before
	// the rest is skipped. It gets the [Outline] of the members read so far.
	OnOverflow func(outline []byte)

	r        *bufio.Reader
	limit    int
	longLine budget.Buffer // the current line, if it did not fit r's buffer
}

// NewLineReader returns a reader of lines of at most limit bytes. Read until
// an error other than [ErrTooLarge], or else call [LineReader.Release].
func NewLineReader(r io.Reader, limit int) *LineReader {
	return &LineReader{r: bufio.NewReaderSize(r, pipeSize), limit: limit, longLine: budget.Buffer{Capacity: limit}}
}

// SetBudget counts long lines against b. While that is spent, Next waits; once
// cancel is closed, it fails with [io.ErrClosedPipe] instead.
func (r *LineReader) SetBudget(b *budget.Budget, cancel <-chan struct{}) {
	r.longLine.Budget, r.longLine.Cancel = b, cancel
}

// Release frees the memory of the last line.
func (r *LineReader) Release() { r.longLine.Reset() }

// Next returns the next line without its newline. The line must not be used
// after the next call, which may unmap its memory. A line over the limit is
// consumed in bounded memory, and its [Outline] is returned with [ErrTooLarge];
// reading can continue.
func (r *LineReader) Next() ([]byte, error) {
	r.Release()
	for {
		part, err := r.r.ReadSlice('\n')
		if err == nil {
			part = part[:len(part)-1]
		}
		incomplete, buffered := errors.Is(err, bufio.ErrBufferFull), len(r.longLine.Bytes())
		if buffered+len(part) > r.limit {
			return r.skipLine(part, incomplete), ErrTooLarge
		}
		if incomplete || buffered > 0 {
			if !r.longLine.Append(part) {
				r.Release()
				return nil, io.ErrClosedPipe
			}
			part = r.longLine.Bytes()
		}
		switch {
		case incomplete:
		case len(part) > 0:
			return part, nil // a last line needs no newline
		default:
			return part, err
		}
	}
}

// skipLine consumes the rest of a line that is over the limit, and returns its outline.
func (r *LineReader) skipLine(part []byte, incomplete bool) []byte {
	var o Outliner
	o.Append(r.longLine.Bytes())
	r.Release()
	o.Append(part)
	if r.OnOverflow != nil {
		r.OnOverflow(o.completeMembers())
	}
	for incomplete {
		part, err := r.r.ReadSlice('\n')
		o.Append(part)
		incomplete = errors.Is(err, bufio.ErrBufferFull)
	}
	return bytes.TrimSpace(o.outline)
}
