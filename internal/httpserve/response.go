package httpserve

import (
	"io"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/eventstore"
)

// SetBody responds with a plain body, and returns an empty buffer for the caller
// to use in its place. A large body is not copied, and a client that stalls is
// disconnected as on a stream.
func SetBody(ctx *fasthttp.RequestCtx, body []byte) (spare []byte) {
	if len(body) <= maxWriteSize {
		ctx.SetBody(body)
		return body[:0]
	}
	s := NewStream(ctx, emptyCursor{})
	spare, s.Buffer = s.Buffer, body
	s.SendBuffer(ctx)
	return spare
}

type emptyCursor struct{}

func (emptyCursor) NextChunk() (eventstore.Event, error) { return eventstore.Event{}, io.EOF }
func (emptyCursor) Ready() <-chan struct{}               { return nil }
func (emptyCursor) Close()                               {}

// writeUnchunked writes a response of unknown length to an HTTP/1.0 client, and
// closes the connection to end it (RFC 9112, section 6.1). fasthttp would use
// chunks whatever the version.
func writeUnchunked(ctx *fasthttp.RequestCtx) {
	conn := ctx.Conn()
	defer conn.Close()
	ctx.Response.Header.Del(fasthttp.HeaderTransferEncoding)
	ctx.SetConnectionClose()
	_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout)) // a closed connection fails the write too
	if _, err := conn.Write(ctx.Response.Header.Header()); err == nil && !ctx.IsHead() {
		_ = ctx.Response.BodyWriteTo(conn) // it fails only if the client has disconnected
	}
}
