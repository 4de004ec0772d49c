package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/mux"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/oauthclient"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/internal/workers"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// session is one connection to a [Server], and the [mux.Transport] of its mux.
// Messages are posted concurrently, except those that wait for the barrier.
type session struct {
	*Server
	era        core.Era
	mux        *mux.Conn
	client     *closeOnceClient
	httpClient *http.Client    // has the session's cookies
	ctx        context.Context // ends with the session's last request
	stop       context.CancelFunc

	route        atomic.Pointer[route]
	toolHeaders  *toolHeaders // nil in the legacy era
	standalone   standaloneStream
	runningCalls wait.Counter // calls with a request open or still to make
	pendingSends wait.Counter // notifications and responses not yet accepted

	workers workers.Pool[*call]

	mu         sync.Mutex
	closeCause error // why no more messages are accepted, or nil
	calls      map[core.CallID]*call
	// barrier is closed once the server has accepted the latest message that later
	// ones must not overtake: initialize, or a notification.
	barrier <-chan struct{}
}

// route is what the handshake has negotiated. It is replaced, never modified.
type route struct {
	postURL            *url.URL
	sessionID, version string
	httpSSE            bool          // the 2024-11-05 transport: all responses come on one stream
	idempotent         bool          // the server honours Idempotency-Key
	idleTimeout        time.Duration // 0 unless the server is known to send keep-alives
}

const (
	// maxPendingSends bounds the notifications and responses that wait for the server.
	maxPendingSends = 10_000
	// lostSessionGrace is how long the calls of a lost session have to get their
	// own HTTP responses, which say whether they ran.
	lostSessionGrace = 5 * time.Second
	// closeTimeout bounds each step of ending a session.
	closeTimeout = 2 * time.Second
)

var noBarrier = func() <-chan struct{} {
	barrier := make(chan struct{})
	close(barrier)
	return barrier
}()

func newSession(server *Server, era core.Era, client core.Client) core.Conn {
	s := &session{
		Server: server, era: era, client: &closeOnceClient{Client: client},
		httpClient: httpclient.New(server.options.Transport, httpclient.Options{Cookies: true}),
		workers:    workers.NewPool((*call).run), calls: map[core.CallID]*call{}, barrier: noBarrier,
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.standalone.init()
	s.route.Store(&route{postURL: server.url})
	s.mux = mux.New(s, s.client)
	if era == core.Modern {
		s.toolHeaders = newToolHeaders(s.mux, server.log)
	}
	server.openSessions.Add(1)
	server.sessions.Store(conn{s.mux, s}, nil)
	return conn{s.mux, s}
}

// unregister is the last step of a session, whether closed or lost.
func (s *session) unregister() {
	s.sessions.Delete(conn{s.mux, s})
	s.openSessions.Add(-1)
}

// conn is a session's mux, except that closing a lost session leaves its calls
// their [lostSessionGrace].
type conn struct {
	*mux.Conn
	session *session
}

func (c conn) Close() {
	if c.session.setCloseCause(core.ErrClosed) {
		c.Conn.Close()
	}
}

// closeOnceClient lets a session report its end before its mux does.
type closeOnceClient struct {
	core.Client
	once sync.Once
}

func (c *closeOnceClient) Closed(cause error) { c.once.Do(func() { c.Client.Closed(cause) }) }

// Write implements [mux.Transport].
func (s *session) Write(id core.CallID, m *core.Message, edits [2]jsonrpc.Edit) error {
	if id != 0 && m.Kind != jsonrpc.Request {
		s.cancelCall(id, m)
		return nil
	}
	outgoing := s.acquireMessage(m, edits)
	err := s.startPost(id, m.Kind, outgoing)
	if err != nil {
		s.releaseMessage(&outgoing)
	}
	return err
}

// startPost passes outgoing to a goroutine, which posts and releases it.
func (s *session) startPost(id core.CallID, kind jsonrpc.Kind, outgoing outgoingMessage) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closeCause != nil {
		return fmt.Errorf("%w: %w", core.ErrClosed, s.closeCause)
	}
	if kind == jsonrpc.Request {
		c := s.newCall(id, outgoing, s.barrier)
		if outgoing.method == core.MethodInitialize {
			s.barrier = c.accepted
		}
		s.calls[id] = c
		s.runningCalls.Add(1)
		s.workers.Start(c, s.ctx.Done())
		return nil
	}
	if s.pendingSends.Load() >= maxPendingSends {
		return fmt.Errorf("%w: %d notifications and responses are waiting for it", core.ErrBusy, maxPendingSends)
	}
	s.pendingSends.Add(1)
	if kind == jsonrpc.Response {
		// The server may not release the barrier until it has this response.
		go s.sendWithRetry(outgoing)
		return nil
	}
	previous, accepted := s.barrier, make(chan struct{})
	s.barrier = accepted
	go s.sendInOrder(outgoing, previous, accepted)
	return nil
}

// cancelCall closes a call's request, which is all that the modern era needs. A
// legacy server also needs the notification, which should not precede the call.
func (s *session) cancelCall(id core.CallID, notification *core.Message) {
	const acceptTimeout = 200 * time.Millisecond
	c := s.findCall(id)
	if c != nil && (s.era == core.Modern || !c.tracker.Sent()) {
		c.stop()
	}
	if s.era == core.Modern {
		return
	}
	outgoing := s.acquireMessage(notification, [2]jsonrpc.Edit{})
	s.pendingSends.Add(1)
	go func() {
		if c != nil {
			waitForClose(s.ctx, c.accepted, acceptTimeout)
			c.stop()
			if !c.tracker.Sent() {
				s.releaseMessage(&outgoing)
				s.pendingSends.Add(-1)
				return
			}
		}
		s.sendWithRetry(outgoing)
	}()
}

func (s *session) findCall(id core.CallID) *call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[id]
}

// setCloseCause stops new messages, and reports whether it was the first to do so.
func (s *session) setCloseCause(cause error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closeCause != nil {
		return false
	}
	s.closeCause = cause
	return true
}

var errSessionLost = errors.New("the server has ended the session")

func (s *session) isLost() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Is(s.closeCause, errSessionLost)
}

// markLost records that the server no longer knows the session, for a reason
// that may be nil, and returns the cause. The client is told at once, so that its
// next call opens a new session.
func (s *session) markLost(reason error) error {
	cause := errSessionLost
	if reason != nil {
		cause = fmt.Errorf("%w: %v", errSessionLost, reason) //nolint:errorlint // its HTTP status is not that of any other call
	}
	first := s.setCloseCause(cause)
	if s.isLost() {
		s.client.Closed(cause) // each caller waits for this before it ends its call
	}
	if first {
		s.log.Info("the session is lost", "cause", cause)
		go func() {
			waitForZero(s.ctx, &s.runningCalls, lostSessionGrace)
			s.mux.Fail(newUnknownOutcomeError(cause))
			s.stop()
			s.unregister()
		}()
	}
	return cause
}

// Close implements [mux.Transport]. What the client sent before is still posted.
func (s *session) Close() {
	go func() {
		defer s.unregister()
		waitForZero(s.ctx, &s.pendingSends, closeTimeout)
		s.stop()
		r := s.route.Load()
		if r.sessionID == "" {
			return
		}
		ctx, cancel := context.WithTimeout(oauthclient.WithoutSignIn(context.Background()), closeTimeout)
		defer cancel()
		// A server that misses this, or does not allow it, expires the session.
		if resp, err := s.doRequest(r.newRequest(ctx, http.MethodDelete, http.Header{}, httpclient.Body{}), 0); err == nil { //nolint:bodyclose // DiscardBody does
			httpclient.DiscardBody(resp)
		}
	}()
}

func waitForZero(ctx context.Context, counter *wait.Counter, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = counter.WaitZero(ctx) // the caller continues either way
}

// waitForClose waits until signal is closed, ctx ends or timeout has passed.
func waitForClose(ctx context.Context, signal <-chan struct{}, timeout time.Duration) {
	select {
	case <-signal:
	case <-ctx.Done():
	case <-time.After(timeout):
	}
}
