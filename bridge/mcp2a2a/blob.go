package mcp2a2a

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The large part values of an event are stored in a blob: a stream of their own, whose
// one event is tagBlob and the values, concatenated. In the event, each is replaced by a
// reference. So a task is loaded, listed and converted to any dialect without its large
// values, which are copied from the log to the client in chunks.
//
// A reference is "<NUL>STREAM:SIZE" or, since dialects treat objects differently from
// other values, {"<NUL>STREAM:SIZE":0}. No valid JSON has a NUL byte, so no peer can forge one.
const (
	tagBlob         = 'B' // also the metadata of an unfinished blob
	referenceMarker = 0
	// An event whose values total more than maxInlineBytes has a blob, with those over maxInlineValueBytes.
	maxInlineBytes, maxInlineValueBytes = 64 << 10, 256
)

var blobMetadata = []byte{tagBlob}

func isBlobStream(metadata []byte) bool { return bytes.Equal(metadata, blobMetadata) }

func hasBlobReference(json []byte) bool { return bytes.IndexByte(json, referenceMarker) >= 0 }

func sumValueSizes(parts []a2a.Part) (size int) {
	for i := range parts {
		size += len(parts[i].Value)
	}
	return size
}

// moveValuesToBlob stores the large values of parts without copying them, and replaces
// them with references. The caller holds t.mu.
func (t *task) moveValuesToBlob(parts []a2a.Part) error {
	if sumValueSizes(parts) <= maxInlineBytes {
		return nil
	}
	stream, cursor, err := t.journal.Begin(eventstore.Finite, blobMetadata)
	if err != nil {
		return err
	}
	cursor.Close()
	t.blobStreams = append(t.blobStreams, stream)
	event := [][]byte{blobMetadata}
	for i, part := range parts {
		if len(part.Value) <= maxInlineValueBytes {
			continue
		}
		reference := fmt.Appendf(nil, `"%c%d:%d"`, referenceMarker, stream, len(part.Value))
		if jsonrpc.IsObject(part.Value) {
			reference = fmt.Appendf(nil, `{%s:0}`, reference)
		}
		event, parts[i].Value = append(event, part.Value), reference
	}
	return t.journal.AppendParts(stream, event)
}

// finishBlobs is called after the task's stream has finished, so that retention does
// not remove a blob before its task. The caller holds t.mu.
func (t *task) finishBlobs() {
	for _, stream := range t.blobStreams {
		_ = t.journal.Discard(stream) // after a failure the next owner does it
	}
}

// cutReference splits json around its first reference, which it must have.
func cutReference(json []byte) (before []byte, stream eventstore.StreamID, size int, after []byte) {
	before, after, _ = bytes.Cut(json, []byte{'"', referenceMarker})
	reference, after, _ := bytes.Cut(after, []byte{'"'})
	if rest, isObject := bytes.CutPrefix(after, []byte(":0}")); isObject {
		before, after = bytes.TrimSuffix(before, []byte("{")), rest
	}
	streamText, sizeText, _ := bytes.Cut(reference, []byte(":"))
	id, _ := strconv.ParseUint(string(streamText), 10, 64) // we wrote both
	size, _ = strconv.Atoi(string(sizeText))
	return before, eventstore.StreamID(id), size, after
}

// blobReader yields JSON with its references expanded, as the chunks of one event. It
// is an [httpserve.Cursor].
type blobReader struct {
	segments          []segment
	blobs             []*blobCursor
	offset, remaining int
	onClose           []func()
}

// segment is size bytes of a blob or, if that is nil, literal.
type segment struct {
	literal []byte
	blob    *blobCursor
	size    int
}

type blobCursor struct {
	eventstore.Cursor
	stream eventstore.StreamID
	unread []byte // of the last chunk
}

// addJSON appends json, which it retains, and opens the blobs of journal j to which that refers.
// After an error it has appended nothing.
func (r *blobReader) addJSON(json []byte, j eventstore.Journal) error {
	segmentCount, remaining := len(r.segments), r.remaining
	var blob *blobCursor
	for hasBlobReference(json) {
		before, stream, size, after := cutReference(json)
		// An event's values are written in order and together, in every dialect.
		if blob == nil || blob.stream != stream {
			cursor, err := openStream(j, stream)
			if err != nil {
				r.segments, r.remaining = r.segments[:segmentCount], remaining
				return err
			}
			blob = &blobCursor{Cursor: cursor, stream: stream}
			r.blobs = append(r.blobs, blob)
		}
		r.addLiteral(before)
		r.addSegment(segment{blob: blob, size: size})
		json = after
	}
	r.addLiteral(json)
	return nil
}

func (r *blobReader) addLiteral(text []byte) { r.addSegment(segment{literal: text, size: len(text)}) }

func (r *blobReader) addSegment(s segment) {
	if s.size > 0 {
		r.segments = append(r.segments, s)
		r.remaining += s.size
	}
}

// NextChunk implements [httpserve.Cursor]. It never returns [eventstore.ErrPending].
func (r *blobReader) NextChunk() (chunk eventstore.Event, err error) {
	if len(r.segments) == 0 {
		return chunk, io.EOF
	}
	s := &r.segments[0]
	chunk.Data = s.literal
	if s.blob != nil {
		chunk.Data, err = s.blob.readUpTo(s.size)
		if err != nil {
			return chunk, err
		}
	}
	s.size -= len(chunk.Data)
	if s.size == 0 {
		r.segments = r.segments[1:]
	}
	chunk.Offset = r.offset
	r.offset += len(chunk.Data)
	r.remaining -= len(chunk.Data)
	chunk.Remaining = r.remaining
	return chunk, nil
}

func (c *blobCursor) readUpTo(size int) ([]byte, error) {
	if len(c.unread) == 0 {
		chunk, err := c.NextChunk()
		if errors.Is(err, io.EOF) || errors.Is(err, eventstore.ErrPending) {
			err = io.ErrUnexpectedEOF // a blob is stored before the event that refers to it
		}
		if err != nil {
			return nil, fmt.Errorf("read the blob in stream %d: %w", c.stream, err)
		}
		c.unread = chunk.Data
		if chunk.Offset == 0 {
			c.unread = c.unread[len(blobMetadata):]
		}
	}
	data := c.unread[:min(size, len(c.unread))]
	c.unread = c.unread[len(data):]
	return data, nil
}

// Ready implements [httpserve.Cursor].
func (*blobReader) Ready() <-chan struct{} { return nil }

// Close implements [httpserve.Cursor]. The reader can then be used again.
func (r *blobReader) Close() {
	for _, blob := range r.blobs {
		blob.Close()
	}
	for _, release := range r.onClose {
		release()
	}
	clear(r.segments)
	*r = blobReader{segments: r.segments[:0]}
}

// WriteTo implements [io.WriterTo].
func (r *blobReader) WriteTo(w io.Writer) (int64, error) {
	for {
		chunk, err := r.NextChunk()
		if errors.Is(err, io.EOF) {
			return int64(r.offset), nil
		} else if err == nil {
			_, err = w.Write(chunk.Data)
		}
		if err != nil {
			return int64(r.offset - len(chunk.Data)), err
		}
	}
}
