package http1

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
)

// responseBody holds a connection until the response's end, an error, or Close.
// Close may be called during Read.
type responseBody struct {
	ctx        context.Context
	source     io.Reader
	isReusable bool

	mu        sync.Mutex
	conn      *conn // nil once given up
	err       error // what Read returns from then on
	isReading bool
}

// attachBody makes the body of resp responsible for c.
func (c *conn) attachBody(req *http.Request, resp *http.Response) {
	isReusable := !resp.Close && !req.Close
	if resp.Body == http.NoBody {
		c.endRequest(isReusable)
		return
	}
	resp.Body = &responseBody{ctx: req.Context(), source: resp.Body, isReusable: isReusable, conn: c}
	if encoding := resp.Header["Content-Encoding"]; encoding != nil && strings.EqualFold(encoding[0], "gzip") && addsGzip(req) {
		resp.Body = &gzipBody{ReadCloser: resp.Body}
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		resp.ContentLength, resp.Uncompressed = -1, true
	}
}

func (b *responseBody) Read(p []byte) (int, error) {
	if err := b.startRead(); err != nil {
		return 0, err
	}
	n, err := b.source.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isReading = false
	switch {
	case err == nil || b.conn == nil:
	case errors.Is(err, io.EOF):
		b.finish(io.EOF)
	default:
		b.finish(explainError(b.ctx, err))
	}
	return n, b.err
}

func (b *responseBody) startRead() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isReading = b.conn != nil
	return b.err
}

// Close never waits for the server. It keeps the connection if the rest of the
// response has been received already.
func (b *responseBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.conn == nil {
		return nil
	}
	isComplete := false
	if !b.isReading {
		b.conn.readLimit = 0
		_, err := io.Copy(io.Discard, b.source)
		isComplete = err == nil
	}
	b.conn.endRequest(b.isReusable && isComplete)
	b.conn, b.err = nil, http.ErrBodyReadAfterClose
	return nil
}

// finish requires b.mu.
func (b *responseBody) finish(err error) {
	b.conn.endRequest(b.isReusable && errors.Is(err, io.EOF))
	b.conn, b.err = nil, err
}

// gzipBody reads the gzip header at its first Read, since a stream may have sent none yet.
type gzipBody struct {
	io.ReadCloser
	reader *gzip.Reader
	err    error
}

func (b *gzipBody) Read(p []byte) (int, error) {
	if b.reader == nil && b.err == nil {
		b.reader, b.err = gzip.NewReader(b.ReadCloser)
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.reader.Read(p)
}
