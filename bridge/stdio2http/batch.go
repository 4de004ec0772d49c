package stdio2http

import (
	"errors"
	"io"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// writeJSONBatch responds with a stream's events as one JSON array. It reads them twice,
// first with cursor for the status and the length, so that it holds only a chunk at a time.
func (s *session) writeJSONBatch(ctx *fasthttp.RequestCtx, id eventstore.StreamID, cursor eventstore.Cursor) error {
	firstPass := httpserve.NewStream(ctx, cursor)
	defer firstPass.Close()
	events, err := s.journal.Read(id, 0) // from now on, it keeps them from eviction
	if err != nil {
		return httpserve.NewError(fasthttp.StatusBadGateway, nil, newDeliveryError(err))
	}
	s.retain()
	array := &arrayCursor{Cursor: events, session: s}
	stream := httpserve.NewStream(ctx, array)
	array.remaining, err = measureArray(firstPass)
	var first eventstore.Event
	if err == nil {
		first, err = stream.Next(0)
	}
	if err != nil {
		stream.Close()
		return httpserve.NewError(fasthttp.StatusBadGateway, nil, newDeliveryError(err))
	}
	stream.Buffer = buffer.Append(stream.Buffer, first.Data)
	ctx.SetContentType(contentTypeJSON)
	stream.SendBuffer(ctx)
	return nil
}

// measureArray waits for a stream's end, and returns the size of its events as a JSON array.
func measureArray(stream *httpserve.Stream) (int, error) {
	for size := len("]"); ; {
		event, err := stream.Next(noTimeout)
		switch {
		case errors.Is(err, io.EOF):
			return size, nil
		case err != nil:
			return 0, err
		case event.Offset == 0:
			size += len(",") + len(event.Data) + event.Remaining
		}
	}
}

// arrayCursor yields the events of a finished stream as the chunks of one JSON array.
// It holds a reference to the session.
type arrayCursor struct {
	eventstore.Cursor
	session           *session
	offset, remaining int
	chunk             []byte
}

// NextChunk implements [httpserve.Cursor].
func (c *arrayCursor) NextChunk() (eventstore.Event, error) {
	event, err := c.Cursor.NextChunk()
	if err != nil {
		return event, err
	}
	c.chunk = c.chunk[:0]
	if c.offset == 0 {
		c.chunk = append(c.chunk, '[')
	} else if event.Offset == 0 {
		c.chunk = append(c.chunk, ',')
	}
	c.chunk = append(c.chunk, event.Data...)
	if len(c.chunk)+len("]") == c.remaining {
		c.chunk = append(c.chunk, ']')
	}
	event = eventstore.Event{Data: c.chunk, Offset: c.offset, Remaining: c.remaining - len(c.chunk)}
	c.offset, c.remaining = c.offset+len(c.chunk), event.Remaining
	return event, nil
}

// Close implements [httpserve.Cursor].
func (c *arrayCursor) Close() {
	c.Cursor.Close()
	c.session.release()
}
