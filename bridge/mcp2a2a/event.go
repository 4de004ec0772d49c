package mcp2a2a

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/buffer"
)

// A stored event is one of these tags, and then the event in A2A 1.0.
const (
	tagTask     = 'T' // the first event, with the user's message in its history
	tagMessage  = 'M' // a further message of the user, which streams omit
	tagResumed  = 'W' // the working status that follows an interrupted one
	tagProgress = 'P' // any other working status
	tagArtifact = 'A'
	tagStatus   = 'S' // a status that is interrupted or terminal
)

// encoder is the memory in which an event or a request is built.
type encoder struct {
	event                     a2a.Event
	parts                     []a2a.Part
	history                   [1]a2a.Message
	finalEvent                [1][]byte
	buf, timestamp, messageID []byte
	time                      time.Time // of the event's status
	builder                   core.Builder
}

var encoderPool = sync.Pool{New: func() any { return new(encoder) }}

func acquireEncoder() *encoder { return encoderPool.Get().(*encoder) }

func releaseEncoder(e *encoder) {
	clear(e.parts)
	clear(e.finalEvent[:])
	e.event, e.parts, e.history, e.buf = a2a.Event{}, e.parts[:0], [1]a2a.Message{}, buffer.Reset(e.buf)
	e.builder.Reset()
	encoderPool.Put(e)
}

// writeEvent stores the encoder's event, and its status in the index. A terminal
// status finishes the stream.
func (t *task) writeEvent(tag byte, e *encoder) error {
	e.event.ID, e.event.ContextID = t.id, t.contextID
	e.buf = e.event.AppendJSON(append(e.buf[:0], tag), a2a.V1)
	state := e.event.Status.State
	if state.Terminal() {
		e.finalEvent[0] = e.buf
		return t.journal.FinishTask(newIndexEntry(t.stream, t.contextID, state, e.time), e.finalEvent[:])
	}
	err := t.journal.Append(t.stream, e.buf)
	if err == nil && state != a2a.Unknown {
		t.journal.Update(newIndexEntry(t.stream, t.contextID, state, e.time))
	}
	return err
}

// setEventStatus sets the event's status, with the current time and the ids of its message.
func (t *task) setEventStatus(e *encoder, status a2a.Status) {
	e.time = time.Now()
	e.timestamp = a2a.AppendTimestamp(e.timestamp[:0], e.time)
	status.Timestamp = e.timestamp
	if status.Message.Parts != nil {
		e.messageID = t.appendMessageID(e.messageID[:0])
		status.Message.ID, status.Message.Role = e.messageID, a2a.Agent
		t.setMessageIDs(&status.Message)
	}
	e.event.Status = status
}

func (t *task) writeStatus(tag byte, status a2a.Status, metadata []byte) error {
	e := acquireEncoder()
	defer releaseEncoder(e)
	e.event.Kind, e.event.Metadata = a2a.StatusEvent, metadata
	t.setEventStatus(e, status)
	return t.writeEvent(tag, e)
}

// writeFirstEvent stores the task with its first message, whose ids it sets.
func (t *task) writeFirstEvent(m *a2a.Message) (err error) {
	e := acquireEncoder()
	defer releaseEncoder(e)
	e.history[0], err = t.prepareUserMessage(e, m)
	if err != nil {
		return err
	}
	e.event.History = e.history[:]
	t.setEventStatus(e, a2a.Status{State: a2a.Working})
	return t.writeEvent(tagTask, e)
}

// writeMessage stores a further message, whose ids it sets.
func (t *task) writeMessage(m *a2a.Message) (err error) {
	e := acquireEncoder()
	defer releaseEncoder(e)
	e.event.Kind = a2a.MessageEvent
	e.event.Message, err = t.prepareUserMessage(e, m)
	if err != nil {
		return err
	}
	return t.writeEvent(tagMessage, e)
}

// prepareUserMessage sets the ids of m, and returns the copy that is stored.
func (t *task) prepareUserMessage(e *encoder, m *a2a.Message) (a2a.Message, error) {
	t.setMessageIDs(m)
	stored := *m
	e.parts = slices.Insert(e.parts[:0], 0, m.Parts...)
	stored.Parts = e.parts
	return stored, t.moveValuesToBlob(stored.Parts)
}

// writeArtifact may modify the artifact's parts.
func (t *task) writeArtifact(e *encoder, artifact a2a.Artifact) error {
	if err := t.moveValuesToBlob(artifact.Parts); err != nil {
		return err
	}
	e.buf = buffer.Grow(e.buf[:0], sumValueSizes(artifact.Parts)+1024)
	e.event.Kind, e.event.Artifact, e.event.LastChunk = a2a.ArtifactEvent, artifact, true
	return t.writeEvent(tagArtifact, e)
}

// setMessageIDs gives a message the task's ids, and one of its own if it has none.
func (t *task) setMessageIDs(m *a2a.Message) {
	m.TaskID, m.ContextID = t.id, t.contextID
	if m.ID == nil {
		m.ID = t.appendMessageID(nil)
	}
}

func (t *task) appendMessageID(dst []byte) []byte {
	t.lastMessageNumber++
	dst = append(append(dst, t.id[:len(t.id)-1]...), '-')
	return append(strconv.AppendInt(dst, int64(t.lastMessageNumber), 10), '"')
}
