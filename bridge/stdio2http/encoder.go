package stdio2http

import (
	"bytes"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// sseEncoder is the [httpserve.Framer] of one HTTP response that reads one of a
// session's streams. It holds a reference to the session.
type sseEncoder struct {
	session      *session
	stream       eventstore.StreamID
	requestID    []byte // of the one request that the stream responds to, if known
	eventID      []byte
	prefixLength int           // how much of eventID all events share
	stop         chan struct{} // set if this is the session's listener
}

// eventName is the default type of an SSE event. Some clients drop an event that does not state it.
const eventName = "message"

var encoderPool = sync.Pool{New: func() any { return new(sseEncoder) }}

// An event id is TAG-STREAM-SEQ, the numbers in hexadecimal. The tag marks it
// as one session's. A cursor event adds a fourth part, which only makes it unique.
const eventIDBase = 16

func (s *session) acquireEncoder(stream eventstore.StreamID, requestID []byte) *sseEncoder {
	s.retain()
	e := encoderPool.Get().(*sseEncoder)
	id := append(append(e.eventID[:0], s.eventIDTag...), '-')
	id = append(strconv.AppendUint(id, uint64(stream), eventIDBase), '-')
	*e = sseEncoder{session: s, stream: stream, requestID: append(e.requestID[:0], requestID...), eventID: id, prefixLength: len(id)}
	return e
}

func parseEventID(id []byte, tag string) (eventstore.StreamID, eventstore.Seq, bool) {
	dash := []byte("-")
	idTag, id, _ := bytes.Cut(id, dash)
	streamText, id, _ := bytes.Cut(id, dash)
	seqText, _, _ := bytes.Cut(id, dash)
	stream, streamErr := strconv.ParseUint(string(streamText), eventIDBase, 64)
	seq, seqErr := strconv.ParseUint(string(seqText), eventIDBase, 64)
	return eventstore.StreamID(stream), eventstore.Seq(seq), string(idTag) == tag && streamErr == nil && seqErr == nil
}

func (e *sseEncoder) setEventID(seq eventstore.Seq) {
	e.eventID = strconv.AppendUint(e.eventID[:e.prefixLength], uint64(seq), eventIDBase)
}

// AppendEvent frames an event. The zero event is the priming one.
func (e *sseEncoder) AppendEvent(dst []byte, event eventstore.Event) []byte {
	if e.stop != nil && event.Remaining == 0 {
		e.session.delivered.Store(uint64(event.Seq))
	}
	if e.session.isHTTPSSE {
		return httpserve.AppendSSE(dst, eventName, nil, event)
	}
	e.setEventID(event.Seq)
	if len(event.Data) == 0 {
		return sse.AppendEvent(dst, "", e.eventID, nil)
	}
	return httpserve.AppendSSE(dst, eventName, e.eventID, event)
}

// appendCursorEvent frames an empty event that names the client's position, for
// clients that forget it with each new connection.
func (e *sseEncoder) appendCursorEvent(dst []byte, after eventstore.Seq) []byte {
	e.setEventID(after)
	e.eventID = strconv.AppendInt(append(e.eventID, '-'), time.Now().UnixNano(), eventIDBase)
	return sse.AppendEvent(dst, "", e.eventID, nil)
}

// AppendEnd ends the call with an error if no resume could bring its response.
func (e *sseEncoder) AppendEnd(dst []byte, cause error) []byte {
	if errors.Is(cause, eventstore.ErrClosed) && e.session.isDeleted() {
		cause = errors.New("the session has ended")
	} else if !errors.Is(cause, eventstore.ErrFull) && !errors.Is(cause, eventstore.ErrGap) {
		return dst
	}
	if len(e.requestID) == 0 {
		return dst // the client's next request is rejected with the cause
	}
	return sse.AppendEvent(dst, eventName, nil, jsonrpc.AppendError(nil, e.requestID, newDeliveryError(cause)))
}

// becomeListener makes e the session's listener, and stops the previous one, whose
// connection may be half open.
func (e *sseEncoder) becomeListener() (stop <-chan struct{}) {
	s := e.session
	e.stop = make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		close(s.listener)
	}
	s.listener = e.stop
	return e.stop
}

// Done implements [httpserve.Framer].
func (e *sseEncoder) Done(bool) {
	s := e.session
	if e.stop != nil {
		s.mu.Lock()
		if s.listener == e.stop {
			s.listener = nil
		}
		s.mu.Unlock()
	}
	if s.isHTTPSSE {
		s.unload(stateDeleted)
	}
	s.release()
	e.session = nil
	encoderPool.Put(e)
}
