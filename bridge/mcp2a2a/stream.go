package mcp2a2a

import (
	"bytes"
	"errors"
	"io"
	"strconv"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const lastEventIDHeader = "Last-Event-ID"

// streamFromMessage streams a task from where it accepted the request's message.
func (r *a2aRequest) streamFromMessage(accepted acceptedMessage) error {
	if err := r.view.waitUntil(accepted.cursor, httpserve.Closing(r.http), accepted.isInView); err != nil {
		accepted.cursor.Close()
		return r.wrapReadError(accepted, err)
	}
	return r.wrapReadError(accepted, r.streamTask(accepted.journal, accepted.cursor))
}

// subscribeToTask streams a task from now or, given Last-Event-ID, from that event.
// Only in the second case may the task have ended.
func (r *a2aRequest) subscribeToTask(ref taskRef) error {
	cursor, err := r.view.openCursor(ref.journal, ref.stream)
	if err != nil {
		return err
	}
	if id := r.http.Request.Header.Peek(lastEventIDHeader); len(id) == 0 {
		err = r.view.readStored(cursor)
	} else {
		err = r.readThroughEvent(cursor, id)
	}
	if err == nil && r.view.isTerminal() {
		err = jsonrpc.Errorf(a2a.CodeUnsupported, "the task is %v, so nothing more will happen; get it instead", r.view.task.Status.State)
	}
	if err != nil {
		cursor.Close()
		return err
	}
	return r.streamTask(ref.journal, cursor)
}

// readThroughEvent reads the task up to the event with the given id.
func (r *a2aRequest) readThroughEvent(cursor eventstore.Cursor, id []byte) error {
	seq, _ := strconv.ParseUint(string(id), 10, 64) // no event is numbered 0
	err := r.view.readUntil(cursor, func(v *taskView) bool { return v.seq >= eventstore.Seq(seq) })
	switch {
	case errors.Is(err, eventstore.ErrGap):
		return errTaskNotFound
	case isEndOfStored(err), err == nil && r.view.seq != eventstore.Seq(seq):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "%s %.40q is not an event of this task", lastEventIDHeader, id)
	case err == nil:
		r.frontend.opts.Stats.Resumes.Add(1)
	}
	return err
}

// streamTask responds with the task in r.view, and then with the cursor's events until
// the task next is interrupted or terminal. It takes ownership of the cursor.
func (r *a2aRequest) streamTask(j *journal, cursor eventstore.Cursor) error {
	r.identity.Retain()
	e := &sseEncoder{events: cursor, journal: j, envelope: r.envelope}
	e.envelope.id = bytes.Clone(e.envelope.id)
	snapshot := a2a.Event{Task: r.view.limitHistory(r.params.HistoryLength)}
	if e.envelope.dialect == a2a.Draft {
		snapshot.Kind = a2a.StatusEvent // its streams have no snapshots
	}
	if err := e.endFrame(snapshot.AppendJSON(e.startFrame(r.view.seq, r.view.sizeBytes()), e.envelope.dialect)); err != nil {
		e.Close()
		return err
	}
	httpserve.NewStream(r.http, e).Send(r.http, e, httpserve.CoalesceDelay)
	return nil
}

// sseEncoder yields a task's events as SSE frames in one client's dialect. It is both
// the [httpserve.Cursor] and the [httpserve.Framer] of the response.
type sseEncoder struct {
	events   eventstore.Cursor
	journal  *journal
	envelope envelope
	event    a2a.Event
	frame    []byte
	unsent   blobReader // the rest of frame
	isLast   bool       // frame is the stream's last
}

func (e *sseEncoder) startFrame(seq eventstore.Seq, size int) []byte {
	frame := strconv.AppendUint(append(buffer.Grow(buffer.Reset(e.frame), size+256), "id: "...), uint64(seq), 10)
	return e.envelope.appendPrefix(append(frame, "\ndata: "...))
}

func (e *sseEncoder) endFrame(frame []byte) error {
	e.frame = append(e.envelope.appendSuffix(frame), "\n\n"...)
	e.unsent.Close()
	return e.unsent.addJSON(e.frame, e.journal)
}

func (e *sseEncoder) encodeEvent(stored eventstore.Event) error {
	e.isLast = stored.Data[0] == tagStatus
	json := stored.Data[1:]
	frame := e.startFrame(stored.Seq, len(json))
	if e.envelope.dialect == a2a.V1 {
		return e.endFrame(append(frame, json...))
	}
	_ = e.event.Read(json) // we wrote it, and the store has verified it
	e.event.Final = e.isLast
	return e.endFrame(e.event.AppendJSON(frame, e.envelope.dialect))
}

// NextChunk implements [httpserve.Cursor].
func (e *sseEncoder) NextChunk() (eventstore.Event, error) {
	for e.unsent.remaining == 0 {
		if e.isLast {
			return eventstore.Event{}, io.EOF
		}
		stored, err := e.events.Next()
		if err == nil && stored.Data[0] != tagMessage {
			err = e.encodeEvent(stored)
		}
		if err != nil {
			return eventstore.Event{}, err
		}
	}
	return e.unsent.NextChunk()
}

// Ready implements [httpserve.Cursor].
func (e *sseEncoder) Ready() <-chan struct{} { return e.events.Ready() }

// Close implements [httpserve.Cursor].
func (e *sseEncoder) Close() {
	e.unsent.Close()
	e.events.Close()
	e.frame = buffer.Reset(e.frame)
	e.journal.identity.Release()
}

// AppendEvent implements [httpserve.Framer].
func (*sseEncoder) AppendEvent(dst []byte, chunk eventstore.Event) []byte {
	return buffer.Append(dst, chunk.Data)
}

// AppendEnd implements [httpserve.Framer]. It adds nothing: the task continues, and a
// client would take an error for its end.
func (*sseEncoder) AppendEnd(dst []byte, _ error) []byte { return dst }

// Done implements [httpserve.Framer].
func (*sseEncoder) Done(bool) {}
