package stdio2http

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxBatch limits the messages of one POST.
const maxBatch = 1000

// noTimeout is the wait for a response that has no keep-alive.
const noTimeout = math.MaxInt64

// postBody is the messages of one POST.
type postBody struct {
	messages     []core.Message
	batch        bool
	requestCount int
	claim        keyClaim
}

var bodyPool = sync.Pool{New: func() any { return new(postBody) }}

func (b *postBody) parse(data []byte) error {
	b.batch = jsonrpc.IsBatch(data)
	if !b.batch {
		return b.addMessage(data)
	}
	data, err := jsonrpc.Validate(data)
	if err != nil {
		return err
	}
	for element := range jsonrpc.Elements(data) {
		if len(b.messages) == maxBatch {
			return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "a batch may have at most %d messages", maxBatch)
		}
		if err := b.addMessage(element); err != nil {
			return err
		}
	}
	if len(b.messages) == 0 {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "the batch is empty")
	}
	return nil
}

func (b *postBody) addMessage(data []byte) error {
	b.messages = append(b.messages, core.Message{})
	m := &b.messages[len(b.messages)-1]
	err := m.ParseFromClient(data)
	if m.Kind == jsonrpc.Request {
		b.requestCount++
	}
	return err
}

// errorID returns the id of an error response to the whole body, or nil.
func (b *postBody) errorID() []byte {
	if b.batch || len(b.messages) == 0 || b.messages[0].Kind == jsonrpc.Response {
		return nil
	}
	return b.messages[0].ID
}

func (b *postBody) hasRequest(method string) bool {
	return slices.ContainsFunc(b.messages, func(m core.Message) bool { return m.Kind == jsonrpc.Request && m.Is(method) })
}

func (b *postBody) release() {
	clear(b.messages)
	*b = postBody{messages: b.messages[:0]}
	bodyPool.Put(b)
}

// servePost serves a POST. With isHTTPSSE, it is to a session of the HTTP+SSE transport.
func (f *Front) servePost(ctx *fasthttp.RequestCtx, isHTTPSSE bool) error {
	b := bodyPool.Get().(*postBody)
	defer b.release()
	if err := b.parse(ctx.PostBody()); err != nil {
		return httpserve.NewError(fasthttp.StatusBadRequest, b.errorID(), err)
	}
	for i := range b.messages {
		if m := &b.messages[i]; m.Is(core.MethodCallTool) {
			if err := httpserve.AuthorizeTool(ctx, jsonrpc.Text(m.Name)); err != nil {
				return err
			}
			m.Scopes = httpserve.PrincipalOf(ctx).Scopes
		}
	}
	accepts, version := parseAccept(ctx), ctx.Request.Header.Peek(mcpheader.Version)
	switch first := &b.messages[0]; {
	case isHTTPSSE:
		return f.postToSession(ctx, b, ctx.QueryArgs().Peek(sessionParam), accepts)
	case b.requestCount > 0 && !accepts.json && !accepts.events:
		return httpserve.Errorf(fasthttp.StatusNotAcceptable, b.errorID(), "the Accept header must allow application/json or text/event-stream")
	case b.batch && (b.hasRequest(core.MethodInitialize) || isModern(version)):
		return httpserve.Errorf(fasthttp.StatusBadRequest, nil, "a batch cannot hold initialize, or be of a revision after %s", core.Version20250326)
	case isModern(jsonrpc.Text(first.Version)) && !b.batch:
		return f.postModern(ctx, first, accepts)
	case b.hasRequest(core.MethodInitialize):
		return f.serveInitialize(ctx, b, accepts)
	case isModern(version):
		return f.postModern(ctx, first, accepts)
	default:
		return f.postToSession(ctx, b, ctx.Request.Header.Peek(mcpheader.Session), accepts)
	}
}

// isModern reports whether a version is given and is not a legacy one.
func isModern(version []byte) bool {
	return len(version) > 0 && !core.IsLegacyVersion(string(version))
}

func (f *Front) serveInitialize(ctx *fasthttp.RequestCtx, b *postBody, accepts acceptedTypes) error {
	s, err := f.openSession(httpserve.PrincipalOf(ctx), false)
	if err != nil {
		return toHTTPError(b.errorID(), err)
	}
	defer s.release()
	requested := jsonrpc.Text(jsonrpc.Get(b.messages[0].Params, "protocolVersion"))
	err = s.serveCalls(ctx, b, accepts, string(requested) >= core.Version20251125)
	if err == nil && ctx.Response.StatusCode() == fasthttp.StatusOK && !s.initializeFailed.Load() {
		ctx.Response.Header.Set(mcpheader.Session, s.id)
		announceIdempotency(&ctx.Response.Header)
	}
	return err
}

func (f *Front) postToSession(ctx *fasthttp.RequestCtx, b *postBody, id []byte, accepts acceptedTypes) error {
	s, err := f.acquireRequestSession(ctx, id, b.errorID())
	if err != nil {
		return err
	}
	defer s.release()
	version := s.getVersion(ctx)
	sendsPrimingEvent := version >= core.Version20251125
	firstStream, repeat, err := s.claimKey(ctx, b, accepts)
	defer b.claim.abort()
	switch {
	case err != nil:
		return err
	case repeat:
		return s.serveRepeat(ctx, b, firstStream, accepts, sendsPrimingEvent)
	case b.batch && version > core.Version20250326:
		return httpserve.Errorf(fasthttp.StatusBadRequest, nil, "revision %s has no batches", version)
	case b.requestCount > 0 && f.draining.Load() && (b.batch || !b.messages[0].ContinuesWork()):
		return toHTTPError(b.errorID(), errDraining)
	default:
		return s.serveCalls(ctx, b, accepts, sendsPrimingEvent)
	}
}

// serveCalls forwards a body, and responds with the stream of its requests.
func (s *session) serveCalls(ctx *fasthttp.RequestCtx, b *postBody, accepts acceptedTypes, sendsPrimingEvent bool) error {
	id, cursor, err := s.forwardMessages(b, accepts.prefersEvents)
	switch {
	case err != nil:
		return toHTTPError(b.errorID(), err)
	case cursor == nil:
		ctx.SetStatusCode(fasthttp.StatusAccepted)
		return nil
	}
	return s.serveResponseStream(ctx, b, id, cursor, accepts, sendsPrimingEvent)
}

// serveResponseStream responds with a stream from its start, as SSE or as JSON.
func (s *session) serveResponseStream(ctx *fasthttp.RequestCtx, b *postBody, id eventstore.StreamID, cursor eventstore.Cursor, accepts acceptedTypes, sendsPrimingEvent bool) error {
	if !accepts.prefersEvents && b.batch {
		return s.writeJSONBatch(ctx, id, cursor)
	} else if !accepts.prefersEvents {
		return writeJSONResponse(ctx, httpserve.NewStream(ctx, cursor), b)
	}
	stream, encoder, flushDelay := httpserve.NewStream(ctx, cursor), s.acquireEncoder(id, b.errorID()), httpserve.CoalesceDelay
	if !s.isInitialized() {
		flushDelay = httpserve.KeepAliveInterval // whether there is a session depends on the response
	} else if !stream.WaitReady(flushDelay) {
		flushDelay = 0
	}
	if sendsPrimingEvent {
		stream.Buffer = encoder.AppendEvent(stream.Buffer, eventstore.Event{})
	}
	stream.Send(ctx, encoder, flushDelay)
	return nil
}

// writeJSONResponse waits for the stream's one event, and responds with it.
func writeJSONResponse(ctx *fasthttp.RequestCtx, stream *httpserve.Stream, b *postBody) error {
	stream.WaitReady(httpserve.CoalesceDelay)
	event, err := stream.Next(noTimeout)
	if err != nil && !errors.Is(err, io.EOF) {
		stream.Close()
		return httpserve.NewError(fasthttp.StatusBadGateway, b.errorID(), newDeliveryError(err))
	}
	stream.Buffer = buffer.Append(stream.Buffer, event.Data)
	ctx.SetContentType(contentTypeJSON)
	stream.SendBuffer(ctx)
	return nil
}

// newDeliveryError is the error for a call whose response cannot be delivered.
func newDeliveryError(cause error) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeInternal, "%v; the call may have run, and was not repeated", cause)
}

// forwardMessages passes on the messages of a body in order. If any is a request, it
// returns the stream of the responses, unless the session uses HTTP+SSE.
func (s *session) forwardMessages(b *postBody, carriesEvents bool) (id eventstore.StreamID, cursor eventstore.Cursor, err error) {
	var w *responseWriter
	inStream := b.batch || b.claim.isHeld() // a repeat must see an error too
	if b.requestCount > 0 {
		w, cursor, err = s.beginResponse(b, carriesEvents)
		if err != nil {
			return 0, nil, err
		}
		id = w.stream
		defer w.release()
		if err := w.commitKey(&b.claim); err != nil {
			if cursor != nil {
				cursor.Close()
			}
			return 0, nil, err
		}
	}
	next := 0
	for i := range b.messages {
		switch m := &b.messages[i]; {
		case m.Kind == jsonrpc.Request:
			err = cmp.Or(err, w.calls[next].start(m, inStream))
			next++
		case m.Is(core.MethodCancelled):
			s.cancelCall(m)
		default:
			s.removeInputRequest(m.ID)
			err = cmp.Or(err, s.conn.Send(m))
		}
	}
	if err == nil || b.batch && w != nil {
		// This stores the key of a body without requests. If that fails, a repeat after a restart is forwarded again.
		_ = b.claim.commit(0)
		return id, cursor, nil
	}
	if cursor != nil {
		cursor.Close()
	}
	return 0, nil, err
}

// cancelCall cancels the call that a notification names. If a client has given
// several the same id, it cancels none of them.
func (s *session) cancelCall(m *core.Message) {
	var matches []core.CancelToken
	s.mu.Lock()
	for _, c := range s.calls {
		if bytes.Equal(c.address.ID, m.RequestID) {
			matches = append(matches, c.token)
		}
	}
	s.mu.Unlock()
	if len(matches) == 1 {
		matches[0].Cancel(string(jsonrpc.Text(jsonrpc.Get(m.Params, "reason"))))
	}
}
