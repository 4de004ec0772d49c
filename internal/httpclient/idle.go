package httpclient

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// ErrIdleTimeout reports a connection that is open but transfers nothing. It is retryable.
var ErrIdleTimeout = errors.New("the connection was idle for too long")

// DoWithIdleTimeout is client.Do, except that the request fails with
// [ErrIdleTimeout] when the upload stalls for timeout, the response headers take
// that long after it, or one Read of the response body does. The time that the
// caller spends between reads does not count. A timeout of 0 means none.
//
// It modifies req, and its errors have no URL. Use a timeout only towards a server
// that is known to send keep-alives, or for a request that is safe to repeat.
func DoWithIdleTimeout(client *http.Client, req *http.Request, timeout time.Duration) (*http.Response, error) {
	if timeout <= 0 {
		resp, err := client.Do(req)
		return resp, StripURL(err)
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	body := &idleBody{Context: ctx, cancel: cancel, timeout: timeout}
	body.timer = time.AfterFunc(timeout, func() { cancel(ErrIdleTimeout) })
	*req = *req.WithContext(body)
	upload := body.watchUpload(req)
	resp, err := client.Do(req)
	upload.stop()
	body.timer.Stop()
	if err != nil {
		err = body.explainError(StripURL(err))
		cancel(nil)
		return nil, err
	}
	body.source, resp.Body = resp.Body, body
	return resp, nil
}

// SetIdleTimeout replaces the timeout, which must not be 0, for the rest of a
// response from [DoWithIdleTimeout].
func SetIdleTimeout(resp *http.Response, timeout time.Duration) {
	resp.Body.(*idleBody).timeout = timeout
}

// PauseIdleTimeout lets a transport wait for something other than the server, such
// as a sign-in. ctx is that of its request, which may have no idle timeout.
func PauseIdleTimeout(ctx context.Context) (resume func()) {
	b, ok := ctx.Value(idleBodyKey{}).(*idleBody)
	if !ok {
		return func() {}
	}
	b.timer.Stop()
	return func() { b.timer.Reset(b.timeout) }
}

type idleBodyKey struct{}

// idleBody is a request's context, and then its response's body, whose timer runs
// only during Read.
type idleBody struct {
	context.Context
	source  io.ReadCloser
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	timeout time.Duration
}

func (b *idleBody) Value(key any) any {
	if key == (idleBodyKey{}) {
		return b
	}
	return b.Context.Value(key)
}

func (b *idleBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.source.Read(p)
	b.timer.Stop()
	return n, b.explainError(err)
}

func (b *idleBody) Close() error {
	defer b.cancel(nil)
	return b.source.Close()
}

// explainError replaces the error of a request that the timer cancelled. HTTP/2
// reports context.Canceled in place of the cause.
func (b *idleBody) explainError(err error) error {
	if err != nil && !errors.Is(err, io.EOF) && errors.Is(context.Cause(b.Context), ErrIdleTimeout) {
		return ErrIdleTimeout
	}
	return err
}

// uploadWatcher restarts the timer whenever the transport takes more of the request body.
type uploadWatcher struct {
	mu   sync.Mutex
	body *idleBody // nil once the response has arrived
}

// watchUpload wraps the body of req. It returns nil for a small body, which fits
// in the socket's buffer, and which net/http sends in one packet with the
// headers only if it is not wrapped.
func (b *idleBody) watchUpload(req *http.Request) *uploadWatcher {
	const smallBody = 64 << 10
	if req.ContentLength <= smallBody {
		return nil
	}
	w := &uploadWatcher{body: b}
	req.Body = uploadBody{req.Body, w}
	if getBody := req.GetBody; getBody != nil {
		req.GetBody = func() (io.ReadCloser, error) {
			body, err := getBody()
			return uploadBody{body, w}, err
		}
	}
	return w
}

func (w *uploadWatcher) stop() {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.body = nil
	}
}

type uploadBody struct {
	io.ReadCloser
	watcher *uploadWatcher
}

func (u uploadBody) Read(p []byte) (int, error) {
	u.watcher.mu.Lock()
	if b := u.watcher.body; b != nil {
		b.timer.Reset(b.timeout)
	}
	u.watcher.mu.Unlock()
	return u.ReadCloser.Read(p)
}
