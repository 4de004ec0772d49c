package remote

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/oauthclient"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// standaloneStream is the state of a legacy session's GET stream, which carries
// the messages that belong to no POST.
type standaloneStream struct {
	startOnce sync.Once
	attempted chan struct{} // closed after the first attempt to open it
	ended     chan struct{} // closed once it will not be opened again

	mu            sync.Mutex
	gap           chan struct{} // closed, and replaced, when messages may have been lost
	changeMethods []string      // the list_changed notifications that the server has declared
}

func (s *standaloneStream) init() {
	s.attempted, s.ended, s.gap = make(chan struct{}), make(chan struct{}), make(chan struct{})
}

func (s *standaloneStream) setCapabilities(capabilities []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, list := range [...]string{"tools", "prompts", "resources"} {
		if string(jsonrpc.Get(capabilities, list, "listChanged")) == "true" {
			s.changeMethods = append(s.changeMethods, "notifications/"+list+"/list_changed")
		}
	}
}

// nextGap returns a channel that is closed when messages may next have been lost.
func (s *standaloneStream) nextGap() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.gap
}

func (s *standaloneStream) signalGap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.gap)
	s.gap = make(chan struct{})
}

func (s *session) startStandaloneStream() {
	s.standalone.startOnce.Do(func() { go s.runStandaloneStream() })
}

// runStandaloneStream keeps the stream open for as long as the session.
func (s *session) runStandaloneStream() {
	const maxDelay = 10 * time.Second
	defer close(s.standalone.ended)
	markAttempted := sync.OnceFunc(func() { close(s.standalone.attempted) })
	reader := acquireReader(s, nil)
	defer releaseReader(reader)
	backoff := retryBackoff{delays: wait.NewBackoff(initialRetryDelay, maxDelay), timeout: s.options.ResumeTimeout}
	for offered, stale := false, false; s.ctx.Err() == nil; {
		resp, err := s.getStream(oauthclient.WithoutSignIn(s.ctx), reader.lastEventID)
		markAttempted()
		if err == nil {
			if stale {
				s.announceListChanges()
			}
			offered, err = true, reader.readStream(resp, &backoff)
			// A server that ends the stream knows that it has none, and can hold its messages.
			stale = len(reader.lastEventID) == 0 && !errors.Is(err, errStreamEnded)
			if len(reader.lastEventID) == 0 {
				s.standalone.signalGap()
			}
		}
		switch {
		case isRetryable(err):
		// The next call may get a token that the server accepts.
		case isOAuthError(err) || hasStatus(err, http.StatusUnauthorized):
		// From a server that never had this stream, a 404 is about the route.
		case offered && isSessionExpired(err, s.route.Load()):
			_ = s.markLost(err)
			return
		case len(reader.lastEventID) > 0 || errors.Is(err, errTooLarge):
			s.log.Warn("the server's GET stream cannot be resumed and restarts, so notifications may be missing", "error", err)
			reader.lastEventID, stale = reader.lastEventID[:0], true
			s.standalone.signalGap()
		case offered:
			s.log.Warn("the server's GET stream cannot be opened again, so its notifications will be missing", "error", err)
			return
		default:
			s.log.Debug("the server offers no GET stream", "error", err)
			return
		}
		if !backoff.sleep(s.ctx, err, reader.retryDelay) { // the outage has lasted for ResumeTimeout
			s.standalone.signalGap()
			backoff.deadline = time.Time{}
		}
	}
}

// announceListChanges replaces the list_changed notifications that a gap in the
// stream may have lost, so that the client keeps no outdated list.
func (s *session) announceListChanges() {
	s.standalone.mu.Lock()
	methods := s.standalone.changeMethods
	s.standalone.mu.Unlock()
	for _, method := range methods {
		s.mux.Receive(core.NewNotification(method, nil), 0)
	}
}

// waitOnStandaloneStream waits for the response to a request that the server
// accepted with 202, as some do against the specification. Gap is from before the POST.
func (c *call) waitOnStandaloneStream(gap <-chan struct{}) error {
	c.startStandaloneStream() // for initialize, it has not been started yet
	c.detached.Store(true)
	for timeout := (<-chan time.Time)(nil); !c.responded.Load(); {
		select {
		case <-c.ctx.Done():
			return c.ctx.Err()
		case <-gap: // the response may be lost, or the call may still be running
			gap, timeout = nil, time.After(c.options.ResumeTimeout)
		case <-timeout:
			return fmt.Errorf("the server accepted it with HTTP 202, its GET stream broke, and %v has passed (--resume-timeout)", c.options.ResumeTimeout)
		case <-c.standalone.ended:
			if c.request.isHandshake() {
				return fmt.Errorf("%w: it responded with HTTP 202, and has no GET stream", errNotMCP)
			}
			return errors.New("the server accepted it with HTTP 202, and has no GET stream for the response")
		}
	}
	return nil
}
