package sse

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/internal/buffer"
)

// ErrTooLarge reports an event over the reader's limit. The stream cannot be
// read any further.
var ErrTooLarge = errors.New("event too large")

// Event is one event. Its slices are valid until the reader's next use.
type Event struct {
	Name  []byte
	ID    []byte // empty unless this event has an id of its own
	Data  []byte
	Retry time.Duration // 0 unless this event has a retry field
	// Overflowed says that the data went to [Reader.Overflow], and Data is empty.
	Overflowed bool
}

// Reader reads events. It holds an event's data once, in the buffer that it reads
// into. The zero value is ready after [Reader.Reset].
type Reader struct {
	// Overflow, if set after Reset, receives in pieces the data of an event over
	// the limit, in place of [ErrTooLarge]. Its error ends the stream.
	Overflow io.Writer

	source  io.Reader
	err     error // from source
	limit   int
	event   Event
	started bool // the byte-order mark, if any, has been skipped
	afterCR bool // a LF that comes next belongs to the previous line

	// buf[dataStart:dataEnd] is the event's data so far, and buf[lineStart:] is
	// unparsed. buf[lineStart:scanned] has no line terminator.
	buf                []byte
	hasData            bool
	dataStart, dataEnd int
	lineStart, scanned int
	overflowEndsLine   bool // a LF joins what Overflow has to any further data
}

const (
	dataPrefix    = "data: "
	byteOrderMark = "\xef\xbb\xbf"
	// minRead and maxRead bound the size of one read from the source.
	minRead, maxRead = 2 << 10, 256 << 10
)

// NewReader returns a reader of events whose data has at most limit bytes.
func NewReader(r io.Reader, limit int) *Reader {
	reader := new(Reader)
	reader.Reset(r, limit)
	return reader
}

// Reset starts on another stream, reusing r's memory.
func (r *Reader) Reset(source io.Reader, limit int) {
	*r = Reader{source: source, limit: limit, buf: buffer.Reset(r.buf), event: Event{Name: r.event.Name, ID: r.event.ID}}
}

// Next returns the next event that has any field; its data may be empty. An
// event that the stream's end truncates is dropped, its id included, and Next
// returns the source's error.
func (r *Reader) Next() (Event, error) {
	e := &r.event
	*e = Event{Name: e.Name[:0], ID: e.ID[:0]}
	r.clearData()
	r.overflowEndsLine = false
	for hasField := false; ; {
		start, end, err := r.readLine()
		if err != nil {
			return Event{}, err
		}
		if start == end && hasField {
			if e.Overflowed {
				if err := r.flushOverflow(); err != nil {
					return Event{}, err
				}
			}
			e.Data = r.buf[r.dataStart:r.dataEnd:r.dataEnd]
			return *e, nil
		}
		field, value, _ := bytes.Cut(r.buf[start:end], []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(field) {
		case "data":
			r.appendData(end-len(value), end)
			if r.dataEnd-r.dataStart > r.limit {
				if err := r.flushOverflow(); err != nil {
					return Event{}, err
				}
			}
		case "event":
			e.Name = append(e.Name[:0], value...)
		case "id":
			if bytes.IndexByte(value, 0) < 0 {
				e.ID = append(e.ID[:0], value...)
			}
		case "retry":
			if ms, err := strconv.ParseUint(string(value), 10, 32); err == nil {
				e.Retry = time.Duration(ms) * time.Millisecond
			}
		default:
			continue
		}
		hasField = true
	}
}

func (r *Reader) clearData() { r.hasData, r.dataStart, r.dataEnd = false, 0, 0 }

// appendData adds buf[start:end] to the data, moving it only if it is not the first line.
func (r *Reader) appendData(start, end int) {
	if !r.hasData {
		r.hasData, r.dataStart, r.dataEnd = true, start, end
		return
	}
	r.buf[r.dataEnd] = '\n'
	r.dataEnd += 1 + copy(r.buf[r.dataEnd+1:], r.buf[start:end])
}

// flushOverflow moves the data so far, which is whole lines, to Overflow.
func (r *Reader) flushOverflow() error {
	if !r.hasData {
		return nil
	}
	data := r.buf[r.dataStart:r.dataEnd]
	r.clearData()
	return r.writeOverflow(data, true)
}

func (r *Reader) writeOverflow(data []byte, endsLine bool) error {
	if r.Overflow == nil {
		return ErrTooLarge
	}
	if r.overflowEndsLine {
		if _, err := io.WriteString(r.Overflow, "\n"); err != nil {
			return err
		}
	}
	r.event.Overflowed, r.overflowEndsLine = true, endsLine
	_, err := r.Overflow.Write(data)
	return err
}

// readLine returns the bounds in buf of the next line, which LF, CRLF or CR ends.
func (r *Reader) readLine() (start, end int, err error) {
	for {
		if r.afterCR && r.lineStart < len(r.buf) {
			r.afterCR = false
			if r.buf[r.lineStart] == '\n' {
				r.lineStart++
				r.scanned++
			}
		}
		r.scanned += indexLineEnd(r.buf[r.scanned:])
		if r.scanned < len(r.buf) {
			start, end = r.lineStart, r.scanned
			r.lineStart, r.scanned, r.afterCR = end+1, end+1, r.buf[end] == '\r'
			if !r.started && bytes.HasPrefix(r.buf[start:end], []byte(byteOrderMark)) {
				start += len(byteOrderMark)
			}
			r.started = true
			return start, end, nil
		}
		if err := r.limitPartialLine(); err != nil {
			return 0, 0, err
		}
		if r.err != nil {
			return 0, 0, r.err
		}
		r.fill()
	}
}

// limitPartialLine keeps the data and the unterminated line within the limit.
func (r *Reader) limitPartialLine() error {
	line := r.buf[r.lineStart:]
	if r.dataEnd-r.dataStart+len(line) <= r.limit+minRead {
		return nil
	}
	if !r.started {
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
	}
	value, isData := bytes.CutPrefix(line, []byte("data:"))
	if !isData {
		return ErrTooLarge
	}
	if err := r.flushOverflow(); err != nil {
		return err
	}
	if err := r.writeOverflow(bytes.TrimPrefix(value, []byte(" ")), false); err != nil {
		return err
	}
	r.buf = append(r.buf[:r.lineStart], dataPrefix...) // the rest of the line follows
	r.scanned = len(r.buf)
	return nil
}

// fill drops what has been parsed, and reads once.
func (r *Reader) fill() {
	if r.hasData && r.dataStart > 0 {
		r.dataStart, r.dataEnd = 0, copy(r.buf, r.buf[r.dataStart:r.dataEnd])
	}
	// One byte stays free after the data, for the LF that joins the next line.
	if kept := r.dataEnd + 1; r.lineStart > kept {
		r.buf = r.buf[:kept+copy(r.buf[kept:], r.buf[r.lineStart:])]
		r.lineStart, r.scanned = kept, len(r.buf)
	}
	if !r.hasData && r.lineStart == len(r.buf) { // an idle stream holds no large buffer
		r.buf, r.lineStart, r.scanned = buffer.Reset(r.buf), 0, 0
	}
	r.buf = buffer.Grow(r.buf, minRead)
	n, err := r.source.Read(r.buf[len(r.buf):min(cap(r.buf), len(r.buf)+maxRead)])
	r.buf, r.err = r.buf[:len(r.buf)+n], err
}

// indexLineEnd returns the index of the first CR or LF, or len(chunk).
func indexLineEnd(chunk []byte) int {
	for _, terminator := range [...]byte{'\n', '\r'} {
		if i := bytes.IndexByte(chunk, terminator); i >= 0 {
			chunk = chunk[:i]
		}
	}
	return len(chunk)
}
