package stdio2http

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// responseWriter is the writing side of the stream that responds to one POST. It
// lives until its calls have ended, even if the client disconnects.
type responseWriter struct {
	session       *session
	stream        eventstore.StreamID
	carriesEvents bool // else only responses, for a client that reads JSON
	calls         []call
	refCount      atomic.Int32 // the calls in flight, and the goroutine that starts them

	mu           sync.Mutex // orders the responses of a batch
	pendingCount int
	metadata     []byte
}

// call is one request of a legacy session, and its [core.Sink].
type call struct {
	writer        *responseWriter
	id            core.CallID
	token         core.CancelToken
	address       core.Address
	isInitialize  bool
	isSetupOrList bool
	resume        []byte      // the last checkpoint; writer.mu guards it
	storeErr      error       // why an event could not be stored
	inputRequests []string    // ids of the open ones; session.mu guards it
	clientAbsent  atomic.Bool // the client disconnected while one was open
	parts         eventParts
}

var writerPool = sync.Pool{New: func() any { return new(responseWriter) }}

func (s *session) acquireWriter(calls int, carriesEvents bool) *responseWriter {
	w := writerPool.Get().(*responseWriter)
	w.session, w.carriesEvents, w.pendingCount = s, carriesEvents, calls
	w.calls = slices.Grow(w.calls[:0], calls)[:calls]
	for i := range w.calls {
		c := &w.calls[i]
		*c = call{writer: w, id: core.NewCallID(), token: c.token.Renew(), address: c.address}
	}
	w.refCount.Store(int32(calls) + 1)
	return w
}

// beginResponse starts the stream for a body's requests. The caller starts each
// call, and then releases the writer.
func (s *session) beginResponse(b *postBody, carriesEvents bool) (w *responseWriter, cursor eventstore.Cursor, err error) {
	w = s.acquireWriter(b.requestCount, carriesEvents || s.isHTTPSSE)
	next := w.calls
	for i := range b.messages {
		if m := &b.messages[i]; m.Kind == jsonrpc.Request {
			next[0].address.Set(m)
			next[0].isInitialize, next[0].isSetupOrList = m.Is(core.MethodInitialize), m.IsSetupOrList()
			next = next[1:]
		}
	}
	// From here a drain waits for the calls, and so leaves the journal open.
	w.registerCalls()
	if s.isHTTPSSE {
		w.stream = s.standaloneStream
		return w, nil, nil
	}
	w.stream, cursor, err = s.journal.Begin(eventstore.Finite, w.encodeMetadata())
	if err != nil {
		for i := range w.calls {
			w.calls[i].unregister()
		}
		return nil, nil, err
	}
	return w, cursor, nil
}

// registerCalls publishes the calls to other goroutines, so their fields must be set.
func (w *responseWriter) registerCalls() {
	s := w.session
	s.frontend.inFlight.Add(int64(len(w.calls)))
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range w.calls {
		c := &w.calls[i]
		s.calls[c.id] = c
		if !c.isSetupOrList {
			s.callCount++
		}
	}
}

func (c *call) unregister() {
	s := c.writer.session
	s.mu.Lock()
	delete(s.calls, c.id)
	if len(s.calls) == 0 {
		s.blockingInputRequests = nil
	}
	if s.refCount == 0 {
		s.lastUsed = time.Now() // its client has a result to come back for
	}
	s.mu.Unlock()
	if s.frontend.isHandingOver() {
		go s.handOver() // a sink must not wait for the store
	}
	s.frontend.inFlight.Add(-1)
	c.writer.release()
}

func (w *responseWriter) release() {
	if w.refCount.Add(-1) == 0 {
		w.session = nil
		writerPool.Put(w)
	}
}

// start makes the call. If that fails, the error goes on the stream or, unless
// inStream, only to the caller.
func (c *call) start(request *core.Message, inStream bool) error {
	s := c.writer.session
	err := s.conn.Call(core.Call{ID: c.id, Session: s.id, Request: request, Sink: c, Token: c.token})
	switch {
	case err == nil:
	case inStream:
		c.Deliver(core.NewError(err))
	default:
		c.finish(nil)
	}
	return err
}

// Deliver implements [core.Sink].
func (c *call) Deliver(m *core.Message) {
	w, s := c.writer, c.writer.session
	if m.Kind == jsonrpc.Request {
		s.recordInputRequest(c, m)
	} else if m.Is(core.MethodCancelled) {
		s.removeInputRequest(m.RequestID)
	}
	switch {
	case m.Kind == jsonrpc.Response:
		c.finish(c.buildFinalEvent(m))
	case c.storeErr != nil: // the stream must not continue after a gap
	case !w.carriesEvents:
		if !m.Is(core.MethodProgress) {
			s.Deliver(m)
		}
	default:
		if event := c.parts.readdress(&c.address, m); event != nil {
			c.storeErr = s.journal.AppendParts(w.stream, event)
		}
		c.parts.reset()
		if c.storeErr != nil {
			c.token.Cancel("its messages cannot be stored")
		}
	}
}

func (c *call) buildErrorEvent(cause error) [][]byte {
	return [][]byte{jsonrpc.AppendError(nil, c.address.ID, newDeliveryError(cause))}
}

// buildFinalEvent returns the call's last event, or nil for one that the client
// cancelled, to which MCP sends no response.
func (c *call) buildFinalEvent(m *core.Message) [][]byte {
	if c.isInitialize && c.storeErr == nil {
		c.storeErr = c.writer.session.recordInitialize(m)
	}
	switch {
	case c.storeErr != nil:
		return c.buildErrorEvent(c.storeErr)
	case c.clientAbsent.Load() && m.Cancelled():
		return c.buildErrorEvent(errClientAbsent)
	case m.Cancelled() && c.writer.carriesEvents:
		return nil
	}
	return c.parts.readdress(&c.address, m)
}

func (c *call) finish(event [][]byte) {
	w := c.writer
	w.mu.Lock()
	w.pendingCount--
	if err := w.writeResponse(event); err != nil && !errors.Is(err, eventstore.ErrClosed) {
		if w.writeResponse(c.buildErrorEvent(err)) != nil {
			w.pendingCount = math.MaxInt // the stream must not end without this response; recovery will end it
			go w.session.unload(stateStored)
		}
	}
	w.mu.Unlock()
	c.parts.reset()
	c.unregister()
}

func (w *responseWriter) writeResponse(response [][]byte) error {
	switch s := w.session; {
	case w.pendingCount == 0 && !s.isHTTPSSE:
		return s.journal.FinishParts(w.stream, response)
	case response != nil:
		return s.journal.AppendParts(w.stream, response)
	}
	return nil
}

// Checkpoint implements [core.Sink].
func (c *call) Checkpoint(resume *core.Message) {
	w := c.writer
	if w.session.isHTTPSSE {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	c.resume = bytes.Clone(resume.Raw)
	_ = w.session.journal.SetMetadata(w.stream, w.encodeMetadata()) // without it, a restart fails the call
}
