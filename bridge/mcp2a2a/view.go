package mcp2a2a

import (
	"errors"
	"io"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/buffer"
)

// taskView is a task as of the events that have been read from its stream. It reuses its memory.
type taskView struct {
	task         a2a.Task
	seq          eventstore.Seq // of the last event
	eventCount   int
	messageIndex int // how often the task has started to work

	event a2a.Event
	// task refers to these. Progress has its own buffer, as only the latest is kept.
	eventData, progressData []byte
}

func (v *taskView) reset() {
	if cap(v.eventData)+cap(v.progressData) > buffer.Small {
		*v = taskView{} // the task's slices would keep large buffers alive
	}
	v.task.Reset()
	v.seq, v.eventCount, v.messageIndex, v.eventData = 0, 0, 0, v.eventData[:0]
}

func (v *taskView) isTerminal() bool { return v.task.Status.State.Terminal() }

// sizeBytes estimates the size of the task as JSON.
func (v *taskView) sizeBytes() int { return len(v.eventData) }

func (v *taskView) applyEvent(e eventstore.Event) error {
	tag, data := e.Data[0], e.Data[1:]
	switch {
	case v.eventCount == 0 && tag != tagTask:
		return errTaskNotFound // the stream is a blob, or part of the index
	case tag == tagProgress:
		v.progressData = append(v.progressData[:0], data...)
		data = v.progressData
	default:
		v.eventData = append(v.eventData, data...) // if it moves, earlier events stay where they were
		data = v.eventData[len(v.eventData)-len(data):]
	}
	if err := v.event.Read(data); err != nil {
		return err
	}
	switch t := &v.task; tag {
	case tagTask, tagResumed:
		v.messageIndex++
	case tagMessage:
		t.Apply(&a2a.Event{Kind: a2a.MessageEvent, Message: t.Status.Message}) // the request for input joins the history
	case tagProgress:
		v.event.ID, v.event.ContextID = t.ID, t.ContextID
	}
	v.task.Apply(&v.event)
	v.seq = e.Seq
	v.eventCount++
	return nil
}

// readUntil applies events until isDone reports true, which gives nil, or until the
// cursor returns an error.
func (v *taskView) readUntil(cursor eventstore.Cursor, isDone func(*taskView) bool) error {
	for v.eventCount == 0 || !isDone(v) {
		e, err := readEvent(cursor)
		if err == nil {
			err = v.applyEvent(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readEvent is Cursor.Next, but returns only the first chunk of a blob.
func readEvent(cursor eventstore.Cursor) (eventstore.Event, error) {
	e, err := cursor.NextChunk()
	if err != nil || e.Remaining == 0 || e.Data[0] == tagBlob {
		return e, err
	}
	data := append(make([]byte, 0, len(e.Data)+e.Remaining), e.Data...)
	for chunk := e; chunk.Remaining > 0 && err == nil; {
		chunk, err = cursor.NextChunk()
		data = append(data, chunk.Data...)
	}
	return eventstore.Event{Seq: e.Seq, Data: data}, err
}

// waitUntil is readUntil that waits for events, unless closing is closed.
func (v *taskView) waitUntil(cursor eventstore.Cursor, closing <-chan struct{}, isDone func(*taskView) bool) error {
	for {
		if err := v.readUntil(cursor, isDone); !errors.Is(err, eventstore.ErrPending) {
			return err
		}
		select {
		case <-cursor.Ready():
		case <-closing:
			return errShuttingDown
		}
	}
}

// openCursor resets v, and returns a cursor at the start of a task.
func (v *taskView) openCursor(j eventstore.Journal, stream eventstore.StreamID) (eventstore.Cursor, error) {
	v.reset()
	return openStream(j, stream)
}

func openStream(j eventstore.Journal, stream eventstore.StreamID) (eventstore.Cursor, error) {
	cursor, err := j.Read(stream, 0)
	if errors.Is(err, eventstore.ErrGap) {
		return nil, errTaskNotFound
	}
	return cursor, err
}

// readStored applies all events that are stored.
func (v *taskView) readStored(cursor eventstore.Cursor) error {
	err := v.readUntil(cursor, func(*taskView) bool { return false })
	switch {
	case errors.Is(err, eventstore.ErrGap), isEndOfStored(err) && v.eventCount == 0:
		return errTaskNotFound
	case isEndOfStored(err):
		return nil
	}
	return err
}

func isEndOfStored(err error) bool {
	return errors.Is(err, eventstore.ErrPending) || errors.Is(err, io.EOF)
}

// loadTask reads a task as it is stored now.
func (v *taskView) loadTask(j eventstore.Journal, stream eventstore.StreamID) error {
	cursor, err := v.openCursor(j, stream)
	if err != nil {
		return err
	}
	defer cursor.Close()
	return v.readStored(cursor)
}

// limitHistory returns the task with its last maxLength messages or, given nil, with all.
func (v *taskView) limitHistory(maxLength *int) a2a.Task {
	t := v.task
	if maxLength != nil {
		t.History = t.History[max(0, len(t.History)-*maxLength):]
	}
	return t
}
