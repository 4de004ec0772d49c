//go:build unix

package http1

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// fixture is a transport and a server that sends the bytes which a test chooses.
type fixture struct {
	*Transport
	t            *testing.T
	url          string
	dialCount    atomic.Int32
	requestCount atomic.Int32
	closed       chan struct{} // receives when the server has closed a connection
}

const okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// newFixture calls respond with the number of each request, from 1, once its
// headers have come. The server closes the connection if that returns false.
func newFixture(t *testing.T, respond responder) *fixture { return newFixtureOn(t, "http", respond) }

type responder func(number int32, req *http.Request, socket net.Conn) bool

func newFixtureOn(t *testing.T, scheme string, respond responder) *fixture {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, url: scheme + "://" + listener.Addr().String(), closed: make(chan struct{}, 100)}
	f.Transport = &Transport{MaxIdle: 100, IdleTimeout: time.Hour, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		f.dialCount.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	if scheme == "https" {
		certificateSource := httptest.NewTLSServer(nil)
		certificateSource.Close()
		certificateSource.TLS.DynamicRecordSizingDisabled = true
		listener = tls.NewListener(listener, certificateSource.TLS)
		f.TLSConfig, f.TLSHandshakeTimeout = certificateSource.Client().Transport.(*http.Transport).TLSClientConfig, time.Hour
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			serving.Go(func() {
				for reader := bufio.NewReader(socket); ; {
					req, err := http.ReadRequest(reader)
					if err != nil || !respond(f.requestCount.Add(1), req, socket) {
						break
					}
					_ = req.Body.Close() // which reads the rest
				}
				_ = socket.Close()
				f.closed <- struct{}{}
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		f.CloseIdleConnections()
		serving.Wait()
	})
	return f
}

func writeText(socket net.Conn, text string) bool {
	_, err := io.WriteString(socket, text)
	return err == nil
}

// runOnBothSchemes runs a subtest with TLS and one without.
func runOnBothSchemes(t *testing.T, name string, test func(t *testing.T, scheme string)) {
	for _, scheme := range []string{"http", "https"} {
		t.Run(name+" on "+scheme, func(t *testing.T) { test(t, scheme) })
	}
}

func respondWith(response string) responder {
	return func(_ int32, _ *http.Request, socket net.Conn) bool { return writeText(socket, response) }
}

func (f *fixture) send(ctx context.Context, method, body string) (*http.Response, error) {
	req, _ := http.NewRequestWithContext(ctx, method, f.url, strings.NewReader(body))
	return f.RoundTrip(req)
}

func (f *fixture) fetch(method, body string) (string, error) {
	resp, err := f.send(f.t.Context(), method, body)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func (f *fixture) expectBody(method, want string) {
	f.t.Helper()
	if got, err := f.fetch(method, ""); got != want || err != nil {
		f.t.Fatalf("got %q and error %v, want %q", got, err, want)
	}
}

func (f *fixture) expectCounts(dials, requests int32) {
	f.t.Helper()
	if f.dialCount.Load() != dials || f.requestCount.Load() != requests {
		f.t.Errorf("got %d dials and %d requests, want %d and %d", f.dialCount.Load(), f.requestCount.Load(), dials, requests)
	}
}

// waitUntilReadable waits until what the server did has reached the one idle socket.
func (f *fixture) waitUntilReadable() {
	err := f.idle[0].raw.Read(func(fd uintptr) bool {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN)
	})
	if err != nil {
		f.t.Fatal(err)
	}
}

func TestResponseFraming(t *testing.T) {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(writer, "ok")
	_ = writer.Close()
	for name, c := range map[string]struct {
		response, want string
		dials          int32
	}{
		"length":        {okResponse, "ok", 1},
		"chunks":        {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\nX-Trailer: 1\r\n\r\n", "ok", 1},
		"no content":    {"HTTP/1.1 204 No Content\r\n\r\n", "", 1},
		"informational": {"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + okResponse, "ok", 1},
		"long header":   {"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 100<<10) + "\r\nContent-Length: 2\r\n\r\nok", "ok", 1},
		"gzip":          {fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s", compressed.Len(), &compressed), "ok", 1},
		"close":         {"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", "ok", 3},
		"HTTP/1.0":      {"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", "ok", 3},
		"surplus bytes": {okResponse + "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong", "ok", 3},
	} {
		runOnBothSchemes(t, name, func(t *testing.T, scheme string) {
			f := newFixtureOn(t, scheme, respondWith(c.response))
			for range 3 {
				f.expectBody(http.MethodPost, c.want)
			}
			f.expectCounts(c.dials, 3)
		})
	}
}

func TestBrokenResponsesFail(t *testing.T) {
	for response, want := range map[string]string{
		"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok":                   "unexpected EOF",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n": "unexpected EOF",
		"HTTP/1.1 101 Switching Protocols\r\n\r\n":                         "HTTP 101",
		"SSH-2.0\r\n": "malformed",
		"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", maxHeaderSize+8<<10): "exceed 10 MiB",
	} {
		f := newFixture(t, func(_ int32, _ *http.Request, socket net.Conn) bool {
			writeText(socket, response)
			return false
		})
		if _, err := f.fetch(http.MethodPost, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got the error %v, want %q", response, err, want)
		}
	}
}

func TestStaleConnectionIsReplacedBeforeAnythingIsSent(t *testing.T) {
	for name, lastBytes := range map[string]string{"closed": "", "408": "HTTP/1.1 408 Request Timeout\r\n\r\n"} {
		runOnBothSchemes(t, name, func(t *testing.T, scheme string) {
			isIdle := make(chan struct{})
			f := newFixtureOn(t, scheme, func(number int32, req *http.Request, socket net.Conn) bool {
				body, _ := io.ReadAll(req.Body)
				writeText(socket, fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
				if number > 1 {
					return true
				}
				<-isIdle
				return lastBytes != "" && writeText(socket, lastBytes)
			})
			f.expectBody(http.MethodPost, "")
			close(isIdle)
			f.waitUntilReadable()
			if got, err := f.fetch(http.MethodPost, "second"); got != "second" {
				t.Errorf("got %q and error %v", got, err)
			}
			f.expectCounts(2, 2)
		})
	}
}

func TestSurplusThatTLSHasBufferedIsNoResponse(t *testing.T) {
	// The response is one record that fills the reader's buffer, and the surplus follows in that record.
	const bufferSize = 4096
	head := "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nX: "
	response := head + strings.Repeat("x", bufferSize-len(head)-len("\r\n\r\nok")) + "\r\n\r\nok"
	f := newFixtureOn(t, "https", respondWith(response+"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong"))
	for range 3 {
		f.expectBody(http.MethodPost, "ok")
	}
}

func TestUntrustedServerIsSentNothing(t *testing.T) {
	f := newFixtureOn(t, "https", respondWith(okResponse))
	f.TLSConfig = nil
	if _, err := f.fetch(http.MethodPost, ""); !errors.As(err, new(*tls.CertificateVerificationError)) {
		t.Errorf("got the error %v", err)
	}
	f.expectCounts(1, 0)
}

func TestOnlyGetIsRepeatedAfterItWasSent(t *testing.T) {
	for method, wantRequests := range map[string]int32{http.MethodGet: 3, http.MethodPost: 2, http.MethodDelete: 2} {
		f := newFixture(t, func(number int32, _ *http.Request, socket net.Conn) bool {
			return number != 2 && writeText(socket, okResponse)
		})
		f.expectBody(method, "ok")
		if _, err := f.fetch(method, ""); (err == nil) != (method == http.MethodGet) {
			t.Errorf("%s: got the error %v", method, err)
		}
		f.expectCounts(wantRequests-1, wantRequests)
	}
}

func TestCancellationClosesTheConnection(t *testing.T) {
	const streamHead = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	for _, stage := range []string{"before the headers", "during a read", "with the body unread"} {
		runOnBothSchemes(t, stage, func(t *testing.T, scheme string) {
			errCause := errors.New("the cause")
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			f := newFixtureOn(t, scheme, func(number int32, _ *http.Request, socket net.Conn) bool {
				switch {
				case number == 1:
					return writeText(socket, okResponse)
				case stage == "before the headers":
					cancel(errCause)
					return true
				}
				return writeText(socket, streamHead)
			})
			f.expectBody(http.MethodGet, "ok")
			resp, err := f.send(ctx, http.MethodGet, "")
			if err == nil {
				defer resp.Body.Close()
				go cancel(errCause)
				if stage == "with the body unread" {
					<-f.closed
				}
				_, err = io.ReadAll(resp.Body)
			}
			if stage != "with the body unread" {
				<-f.closed
			}
			if !errors.Is(err, errCause) {
				t.Errorf("got the error %v", err)
			}
			f.expectCounts(1, 2)
		})
	}
}

func TestCloseKeepsOnlyTheConnectionOfACompleteResponse(t *testing.T) {
	for response, wantDials := range map[string]int32{okResponse: 1, strings.TrimSuffix(okResponse, "k"): 2} {
		f := newFixture(t, respondWith(response))
		for range 2 {
			resp, err := f.send(t.Context(), http.MethodPost, "")
			if err != nil {
				t.Fatal(err)
			}
			_ = resp.Body.Close()
			if _, err := resp.Body.Read(make([]byte, 1)); !errors.Is(err, http.ErrBodyReadAfterClose) {
				t.Errorf("a read after Close got %v", err)
			}
		}
		f.expectCounts(wantDials, 2)
	}
}

func TestResponseThatRejectsAnUploadIsReturned(t *testing.T) {
	isDone := make(chan struct{})
	defer close(isDone)
	f := newFixture(t, func(_ int32, _ *http.Request, socket net.Conn) bool {
		writeText(socket, "HTTP/1.1 413 Content Too Large\r\nContent-Length: 2\r\n\r\nno")
		<-isDone // without reading the body
		return false
	})
	for range 2 {
		if got, err := f.fetch(http.MethodPost, strings.Repeat("x", 32<<20)); got != "no" {
			t.Fatalf("got %q and error %v", got, err)
		}
	}
	f.expectCounts(2, 2)
}

func TestIdleConnectionsAreLimitedAndExpire(t *testing.T) {
	f := newFixture(t, respondWith(okResponse))
	f.MaxIdle = 1
	first, _ := f.send(t.Context(), http.MethodGet, "")
	f.expectBody(http.MethodGet, "ok")
	_ = first.Body.Close()
	<-f.closed
	f.expectBody(http.MethodGet, "ok")
	f.expectCounts(2, 3)

	f = newFixture(t, respondWith(okResponse))
	f.IdleTimeout = time.Millisecond
	for range 2 {
		f.expectBody(http.MethodGet, "ok")
		<-f.closed
	}
}

func TestInvalidRequestsAreNotSent(t *testing.T) {
	f := newFixture(t, respondWith(okResponse))
	for name, corrupt := range map[string]func(*http.Request){
		"header value": func(req *http.Request) { req.Header.Set("X", "secret\r\nY: 1") },
		"header name":  func(req *http.Request) { req.Header["X Y"] = []string{"secret"} },
		"query":        func(req *http.Request) { req.URL.RawQuery = "secret\r\nY: 1" },
		"host":         func(req *http.Request) { req.Host = "a\r\nY: 1" },
		"short body":   func(req *http.Request) { req.ContentLength++ },
	} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, f.url, strings.NewReader("body"))
		corrupt(req)
		if _, err := f.RoundTrip(req); err == nil || strings.Contains(err.Error(), "secret") { //nolint:bodyclose // there is no response
			t.Errorf("%s: got the error %v", name, err)
		}
		<-f.closed
	}
	f.expectCounts(5, 0)
}

// The server is net/http's, and so is the transport that gives the expected requests.
func TestConcurrentRequestsMatchThoseOfNetHTTP(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, r.Method, r.Host, r.RequestURI, r.Header, string(body))
	}))
	defer server.Close()
	transport := &Transport{Dial: new(net.Dialer).DialContext, MaxIdle: 4, IdleTimeout: time.Hour}
	defer transport.CloseIdleConnections()
	var group sync.WaitGroup
	for worker := range 8 {
		group.Go(func() {
			for round, size := range []int{0, 0, 1, 5000, maxInlineBody, maxInlineBody + 1, 1 << 20, 1} {
				var echoes []string
				for _, transport := range []http.RoundTripper{transport, server.Client().Transport} {
					method := []string{http.MethodGet, http.MethodPost}[min(round, 1)]
					req, _ := http.NewRequestWithContext(t.Context(), method, server.URL+"/a%2Fb?c=d", strings.NewReader(strings.Repeat(fmt.Sprint(worker), size)))
					req.Header["x-values"] = []string{"1", "2"}
					resp, err := transport.RoundTrip(req)
					if err != nil {
						t.Error(err)
						return
					}
					echo, _ := io.ReadAll(resp.Body)
					_ = resp.Body.Close()
					echoes = append(echoes, string(echo))
				}
				if echoes[0] != echoes[1] {
					t.Errorf("with %d bytes, got %.300q, want %.300q", size, echoes[0], echoes[1])
				}
			}
		})
	}
	group.Wait()
}
