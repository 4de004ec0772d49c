package httpclient

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
)

// Body is the body of a request, which can be sent any number of times. The zero
// value is no body.
type Body struct {
	owned  []byte
	shared *sharedParts
}

// NewBody returns a body that keeps data, which nothing may modify afterwards.
func NewBody(data []byte) Body { return Body{owned: data} }

// NewSharedBody returns the concatenation of parts as a body, without a copy. They
// must stay valid until [Body.Release].
func NewSharedBody(parts [][]byte) Body {
	shared := &sharedParts{parts: parts}
	for _, part := range parts {
		shared.size += int64(len(part))
	}
	return Body{shared: shared}
}

// Release ends all use of shared parts. A transport may read a body even after
// its request has failed or has had a response.
func (b Body) Release() {
	if b.shared != nil {
		b.shared.mu.Lock()
		defer b.shared.mu.Unlock()
		b.shared.isReleased = true
	}
}

// NewRequest returns a request that a client can repeat after a redirect or a 401.
// It shares u and header.
func NewRequest(ctx context.Context, method string, u *url.URL, header http.Header, body Body) *http.Request {
	req := http.Request{Method: method, URL: u, Header: header}
	switch {
	case body.shared != nil:
		req.ContentLength, req.GetBody = body.shared.size, body.shared.newReader
	case len(body.owned) > 0:
		// net/http sends a reader of this type in one packet with the headers.
		req.ContentLength = int64(len(body.owned))
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body.owned)), nil }
	default:
		return req.WithContext(ctx)
	}
	req.Body, _ = req.GetBody() // it never fails
	return req.WithContext(ctx)
}

type sharedParts struct {
	parts [][]byte
	size  int64

	mu         sync.Mutex // held while parts are read
	isReleased bool
}

func (b *sharedParts) newReader() (io.ReadCloser, error) {
	return io.NopCloser(&sharedReader{source: b, unread: slices.Clone(b.parts)}), nil
}

type sharedReader struct {
	source *sharedParts
	unread net.Buffers
}

var errBodyReleased = errors.New("the request has ended")

func (r *sharedReader) Read(p []byte) (int, error) {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	if r.source.isReleased && len(r.unread) > 0 {
		return 0, errBodyReleased
	}
	return r.unread.Read(p)
}
