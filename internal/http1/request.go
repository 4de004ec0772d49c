package http1

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// defaultUserAgent is that of net/http, which makes the same program's other requests.
const defaultUserAgent = "Go-http-client/1.1"

var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// writeRequest writes req and a small body at once, or starts the upload of a large one.
func (c *conn) writeRequest(req *http.Request, body io.ReadCloser) error {
	buffer := writeBuffers.Get().(*[]byte)
	defer writeBuffers.Put(buffer)
	isInline := req.ContentLength <= maxInlineBody
	data, err := appendHead((*buffer)[:0], req)
	if err == nil && isInline && hasBody(req) {
		headSize, bodySize := len(data), int(req.ContentLength)
		data = slices.Grow(data, bodySize)[:headSize+bodySize]
		_, err = io.ReadFull(body, data[headSize:])
	}
	if err == nil {
		*buffer = data
		var written int
		written, err = c.stream.Write(data)
		c.wroteAny = written > 0 || c.stream != c.socket // TLS counts only whole records
	} else {
		c.isReused = false // another connection would fail in the same way
	}
	if err != nil || isInline {
		closeBody(body)
		return err
	}
	c.uploadResult = make(chan error, 1)
	go c.uploadBody(body, req.ContentLength, c.uploadResult)
	return nil
}

// uploadBody leaves a connection that fails open, since its response may say why.
func (c *conn) uploadBody(body io.ReadCloser, size int64, result chan<- error) {
	source := &uploadSource{body: body}
	written, err := io.CopyN(c.stream, source, size)
	if written < size && source.err != nil {
		c.close() // the server would wait for the rest
	}
	closeBody(body)
	result <- err
}

// uploadSource tells a body's error from the socket's.
type uploadSource struct {
	body io.Reader
	err  error
}

func (s *uploadSource) Read(p []byte) (n int, _ error) {
	n, s.err = s.body.Read(p)
	return n, s.err
}

func closeBody(body io.ReadCloser) {
	if body != nil {
		_ = body.Close() // it has been read, or is not needed
	}
}

// addsGzip reports whether the transport asks for compression, and so must undo it.
func addsGzip(req *http.Request) bool {
	return req.Header["Accept-Encoding"] == nil && req.Header["Range"] == nil && req.Method != http.MethodHead
}

// appendHead appends the request line and the headers. Its errors quote no URL
// and no header value, which may be secrets.
func appendHead(dst []byte, req *http.Request) ([]byte, error) {
	method, target := cmp.Or(req.Method, http.MethodGet), req.URL.RequestURI()
	host, err := httpguts.PunycodeHostPort(removeZone(cmp.Or(req.Host, req.URL.Host)))
	switch {
	case err != nil || !httpguts.ValidHostHeader(host):
		return nil, errors.New("the request's host is invalid")
	case !httpguts.ValidHeaderFieldName(method): // both are tokens
		return nil, fmt.Errorf("the request's method %q is invalid", method)
	case strings.ContainsFunc(target, func(r rune) bool { return r < ' ' || r == '\x7f' }):
		return nil, errors.New("the request's URL has a control character")
	case req.ContentLength > 0 && !hasBody(req):
		return nil, fmt.Errorf("the request has ContentLength %d and no body", req.ContentLength)
	}
	dst = append(append(append(append(dst, method...), ' '), target...), " HTTP/1.1\r\n"...)
	dst = appendField(dst, "Host", host)
	for name, values := range req.Header {
		switch name {
		case "Host", "Content-Length", "Transfer-Encoding", "Trailer":
			continue
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return nil, fmt.Errorf("the request's header %q has an invalid name or value", name)
			}
			dst = appendField(dst, name, value)
		}
	}
	if req.Header["User-Agent"] == nil {
		dst = appendField(dst, "User-Agent", defaultUserAgent)
	}
	if addsGzip(req) {
		dst = appendField(dst, "Accept-Encoding", "gzip")
	}
	if req.Close {
		dst = appendField(dst, "Connection", "close")
	}
	if hasBody(req) || method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch {
		dst = append(strconv.AppendInt(append(dst, "Content-Length: "...), max(req.ContentLength, 0), 10), "\r\n"...)
	}
	return append(dst, "\r\n"...), nil
}

func appendField(dst []byte, name, value string) []byte {
	return append(append(append(append(dst, name...), ": "...), value...), "\r\n"...)
}

// removeZone returns host without an IPv6 zone, which has no meaning at the server.
func removeZone(host string) string {
	address, rest, hasZone := strings.Cut(host, "%")
	if end := strings.LastIndexByte(rest, ']'); hasZone && end >= 0 {
		return address + rest[end:]
	}
	return host
}
