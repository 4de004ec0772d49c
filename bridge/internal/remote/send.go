package remote

import (
	"net/http"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/internal/httpclient"
)

// sendInOrder sends a notification once previous is closed, and then closes accepted.
func (s *session) sendInOrder(m outgoingMessage, previous <-chan struct{}, accepted chan<- struct{}) {
	// A server that never responds to a notification must not block every call.
	const barrierTimeout = 10 * time.Second
	releaseBarrier := sync.OnceFunc(func() { close(accepted) })
	defer releaseBarrier()
	select {
	case <-previous:
	case <-s.ctx.Done():
	}
	defer time.AfterFunc(barrierTimeout, releaseBarrier).Stop()
	s.sendWithRetry(m)
}

// sendWithRetry posts a notification or a response until the server accepts it.
// That is safe without a key too: neither runs anything, and a server ignores a
// second response to one request.
func (s *session) sendWithRetry(m outgoingMessage) {
	defer s.pendingSends.Add(-1)
	defer s.releaseMessage(&m)
	m.key = s.route.Load().newKey()
	for backoff := newRetryBackoff(s.options.ResumeTimeout); ; {
		r := s.route.Load()
		resp, err := s.postMessage(s.ctx, r, &m)
		if err == nil && httpclient.IsSuccess(resp) {
			httpclient.DiscardBody(resp)
			return
		}
		if err == nil {
			err = readHTTPError(resp)
		}
		if isSessionExpired(err, r) {
			_ = s.markLost(err)
			return
		}
		// A 500 is the server's own response to this message, and would be again.
		permanent := !isRetryable(err) || !s.reached.Load() || hasStatus(err, http.StatusInternalServerError)
		if permanent || !backoff.sleep(s.ctx, err, 0) {
			if s.ctx.Err() == nil {
				s.log.Warn("the server did not accept a message", "method", m.method, "error", err)
			}
			return
		}
	}
}
