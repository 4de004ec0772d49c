package taskjournal

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
)

// storeTimeout bounds the wait for the store to confirm a write.
const storeTimeout = 10 * time.Second

// ReadOnlyEvent reads the event of a stream that has just one into buffer, which it
// resets first and which may wait for its budget. The caller resets it afterwards. It
// fails with [eventstore.ErrGap] if the stream has expired or has no event.
func ReadOnlyEvent(ctx context.Context, j eventstore.Journal, stream eventstore.StreamID, buffer *budget.Buffer) ([]byte, error) {
	cursor, err := j.Read(stream, 0)
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	chunk, err := waitForChunk(ctx, cursor)
	buffer.Reset()
	buffer.Capacity, buffer.Cancel = len(chunk.Data)+chunk.Remaining, ctx.Done()
	for ; err == nil; chunk, err = cursor.NextChunk() {
		if !buffer.Append(chunk.Data) {
			return nil, context.Cause(ctx)
		}
		if chunk.Remaining == 0 {
			return buffer.Bytes(), nil
		}
	}
	return nil, err
}

func waitForChunk(ctx context.Context, cursor eventstore.Cursor) (eventstore.Event, error) {
	for timeout := time.After(storeTimeout); ; {
		chunk, err := cursor.NextChunk()
		if errors.Is(err, io.EOF) {
			return chunk, eventstore.ErrGap
		} else if !errors.Is(err, eventstore.ErrPending) {
			return chunk, err
		}
		select {
		case <-cursor.Ready():
		case <-timeout:
			return chunk, eventstore.ErrUnavailable
		case <-ctx.Done():
			return chunk, context.Cause(ctx)
		}
	}
}
