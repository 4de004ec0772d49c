package stdio2http

import (
	"errors"
	"io"
	"net/url"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/internal/sse"
)

// acquireLegacySession returns the session of a GET or a DELETE, for the caller to release.
func (f *Front) acquireLegacySession(ctx *fasthttp.RequestCtx) (*session, error) {
	switch version := ctx.Request.Header.Peek(mcpheader.Version); {
	case string(version) == core.Version20260728:
		return nil, httpserve.MethodNotAllowed(ctx, "POST")
	case isModern(version):
		return nil, httpserve.NewError(fasthttp.StatusBadRequest, nil, core.UnsupportedVersion(string(version)))
	default:
		return f.acquireRequestSession(ctx, ctx.Request.Header.Peek(mcpheader.Session), nil)
	}
}

func (f *Front) serveDelete(ctx *fasthttp.RequestCtx) error {
	s, err := f.acquireLegacySession(ctx)
	if err != nil {
		return err
	}
	defer s.release()
	s.unload(stateDeleted)
	return nil
}

// serveGet resumes a stream, or opens the one for messages that belong to no call.
func (f *Front) serveGet(ctx *fasthttp.RequestCtx) error {
	s, err := f.acquireLegacySession(ctx)
	if err != nil {
		return err
	}
	defer s.release()
	if !parseAccept(ctx).events {
		return httpserve.Errorf(fasthttp.StatusNotAcceptable, nil, "the Accept header of a GET must allow text/event-stream")
	}
	lastID := ctx.Request.Header.Peek("Last-Event-Id")
	if len(lastID) == 0 {
		cursor, after, err := s.readUndelivered()
		if err != nil {
			return toHTTPError(nil, err)
		}
		s.serveCursor(ctx, s.standaloneStream, after, cursor)
		return nil
	}
	id, after, ok := parseEventID(lastID, s.eventIDTag)
	if !ok {
		return httpserve.Errorf(fasthttp.StatusBadRequest, nil, "the Last-Event-ID is not one of this session's")
	}
	cursor, err := s.journal.Read(id, after)
	switch {
	case errors.Is(err, eventstore.ErrGap):
		return httpserve.Errorf(fasthttp.StatusGone, nil, "cannot resume: %v; see --retention and --store-size", err)
	case err != nil:
		return toHTTPError(nil, err)
	}
	f.options.Stats.Resumes.Add(1)
	s.serveCursor(ctx, id, after, cursor)
	return nil
}

// readUndelivered returns a cursor on what no GET has been sent yet or, if
// some of that has expired, on what comes from now on.
func (s *session) readUndelivered() (eventstore.Cursor, eventstore.Seq, error) {
	after := eventstore.Seq(s.delivered.Load())
	cursor, err := s.journal.Read(s.standaloneStream, after)
	if errors.Is(err, eventstore.ErrGap) {
		for _, u := range s.journal.Unfinished() {
			if u.Stream == s.standaloneStream {
				after = u.Last
			}
		}
		cursor, err = s.journal.Read(s.standaloneStream, after)
	}
	return cursor, after, err
}

func (s *session) serveCursor(ctx *fasthttp.RequestCtx, id eventstore.StreamID, after eventstore.Seq, cursor eventstore.Cursor) {
	stream := httpserve.NewStream(ctx, cursor)
	event, err := stream.Next(0)
	if errors.Is(err, io.EOF) {
		stream.Close()
		ctx.SetStatusCode(fasthttp.StatusNoContent) // tells an SSE client not to reconnect
		return
	}
	encoder := s.acquireEncoder(id, nil)
	if id == s.standaloneStream {
		stream.Stop = encoder.becomeListener()
	}
	if err == nil {
		stream.Buffer = encoder.AppendEvent(stream.Buffer, event)
	} else if s.getVersion(ctx) >= core.Version20251125 {
		stream.Buffer = encoder.appendCursorEvent(stream.Buffer, after)
	}
	stream.Send(ctx, encoder, 0)
}

// sessionParam carries the session of the HTTP+SSE transport.
const sessionParam = "sessionId"

// serveHTTPSSE serves the HTTP+SSE transport of 2024-11-05. A session is one
// stream, which carries every message, and ends with its connection.
func (f *Front) serveHTTPSSE(ctx *fasthttp.RequestCtx) error {
	switch {
	case ctx.IsGet():
		return f.openHTTPSSE(ctx)
	case ctx.IsPost() && ctx.QueryArgs().Has(sessionParam):
		return f.servePost(ctx, true)
	}
	return httpserve.MethodNotAllowed(ctx, "GET")
}

func (f *Front) openHTTPSSE(ctx *fasthttp.RequestCtx) error {
	s, err := f.openSession(httpserve.PrincipalOf(ctx), true)
	if err != nil {
		return toHTTPError(nil, err)
	}
	defer s.release()
	cursor, _, err := s.readUndelivered()
	if err != nil {
		return toHTTPError(nil, err)
	}
	endpoint := url.URL{Path: string(ctx.Path()), RawQuery: sessionParam + "=" + s.id}
	if base, err := url.Parse(httpserve.BaseURL(ctx)); err == nil {
		endpoint.Path = base.Path + endpoint.Path
	}
	stream, encoder := httpserve.NewStream(ctx, cursor), s.acquireEncoder(s.standaloneStream, nil)
	stream.Stop = encoder.becomeListener()
	stream.Buffer = sse.AppendEvent(stream.Buffer, "endpoint", nil, []byte(endpoint.String()))
	stream.Send(ctx, encoder, 0)
	return nil
}
