package mcp2a2a

import (
	"bytes"
	"errors"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// envelope is the framing of a result for the client that requested it.
type envelope struct {
	dialect   a2a.Dialect
	isJSONRPC bool   // or else HTTP+JSON
	id        []byte // of a JSON-RPC request
}

func (e *envelope) appendPrefix(dst []byte) []byte {
	if !e.isJSONRPC {
		return dst
	}
	return append(append(append(dst, `{"jsonrpc":"2.0","id":`...), e.id...), `,"result":`...)
}

func (e *envelope) appendSuffix(dst []byte) []byte {
	if !e.isJSONRPC {
		return dst
	}
	return append(dst, '}')
}

// isA2AError reports whether err has an A2A code. The server's errors come
// wrapped: their codes are MCP's, and would mean other things here.
func isA2AError(err error) bool {
	_, isUnwrapped := err.(*jsonrpc.Error) //nolint:errorlint // a wrapped one is the server's
	return isUnwrapped
}

// writeError writes err if it is an A2A error, and otherwise returns it for the
// HTTP server to write. It does nothing for nil.
func (r *a2aRequest) writeError(err error) error {
	if err == nil {
		return nil
	}
	if httpErr, ok := errors.AsType[*httpserve.Error](err); ok {
		return httpErr
	}
	switch e, hasCode := errors.AsType[*jsonrpc.Error](err); {
	case isA2AError(err):
		r.writeA2AError(e)
		return nil
	case hasCode:
		err = jsonrpc.Errorf(jsonrpc.CodeInternal, "%v (MCP error %d)", err, e.Code)
	}
	return httpserve.WithID(r.envelope.id, err)
}

func (r *a2aRequest) writeA2AError(e *jsonrpc.Error) {
	if r.envelope.isJSONRPC {
		r.setBody(a2a.AppendError(r.out[:0], r.envelope.id, e, r.envelope.dialect))
		return
	}
	body, status := a2a.AppendHTTPError(r.out[:0], e)
	r.http.SetStatusCode(status)
	r.setBody(body)
}

// rejectRoute writes the error for an unknown path or method, and returns nil.
func (r *a2aRequest) rejectRoute(status int) error {
	base := r.frontend.opts.Prefix
	r.writeA2AError(jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "there is no %s %.200s; the agent is at %s, and its card at %s",
		r.http.Method(), strings.ToValidUTF8(string(r.http.Path()), "?"), base+agentPath, base+a2a.CardPath))
	r.http.SetStatusCode(status)
	return nil
}

// startResponse returns a response up to its result, with room for size more bytes.
func (r *a2aRequest) startResponse(size int) []byte {
	r.out = buffer.Grow(r.out[:0], size+256)
	return r.envelope.appendPrefix(r.out)
}

// writeResult responds with a result that has no blob reference, and returns nil.
func (r *a2aRequest) writeResult(result []byte) error {
	r.setBody(r.envelope.appendSuffix(append(r.startResponse(len(result)), result...)))
	return nil
}

// writeTaskResponse completes a response from startResponse that has a task of journal j.
func (r *a2aRequest) writeTaskResponse(response []byte, j eventstore.Journal) error {
	response = r.envelope.appendSuffix(response)
	if !hasBlobReference(response) {
		r.setBody(response)
		return nil
	}
	body := new(blobReader)
	if err := body.addJSON(bytes.Clone(response), j); err != nil {
		body.Close()
		return err
	}
	return r.setBlobBody(body)
}

// setBlobBody responds with body, which it closes afterwards.
func (r *a2aRequest) setBlobBody(body *blobReader) error {
	if body.blobs == nil {
		defer body.Close()
		out := bytes.NewBuffer(buffer.Grow(r.out[:0], body.remaining))
		_, _ = body.WriteTo(out) // literals cannot fail
		r.setBody(out.Bytes())
		return nil
	}
	r.identity.Retain()
	body.onClose = append(body.onClose, r.identity.Release)
	stream := httpserve.NewStream(r.http, body)
	first, err := stream.Next(0)
	if err != nil {
		stream.Close()
		return err
	}
	stream.Buffer = buffer.Append(stream.Buffer, first.Data)
	r.http.SetContentType(r.chooseContentType())
	stream.SendBuffer(r.http)
	return nil
}

// setBody takes ownership of body, which is r.out or has replaced it.
func (r *a2aRequest) setBody(body []byte) {
	r.http.SetContentType(r.chooseContentType())
	r.out = httpserve.SetBody(r.http, body)
}

// chooseContentType returns A2A's own media type for an HTTP+JSON client that names
// it. Clients of 1.0.0 expect application/json.
func (r *a2aRequest) chooseContentType() string {
	header, a2aType := &r.http.Request.Header, []byte(a2a.ContentType)
	if !r.envelope.isJSONRPC && (bytes.Contains(header.Peek(fasthttp.HeaderAccept), a2aType) || bytes.HasPrefix(header.ContentType(), a2aType)) {
		return a2a.ContentType
	}
	return "application/json"
}
