// Package remote is the backend for an MCP server at a URL: a client of
// Streamable HTTP in both eras, and of the HTTP+SSE transport of 2024-11-05.
//
// A broken stream is resumed if the server gave it event ids. A request that may
// have reached the server is sent again only if it is a handshake, or if the
// server has announced that it honours Idempotency-Key.
package remote

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// DefaultResumeTimeout is the default of [Options.ResumeTimeout].
const DefaultResumeTimeout = 5 * time.Minute

// Options configures a [Server]. The zero value is ready.
type Options struct {
	// Transport makes the requests, and adds any credentials. The default
	// reaches no address more private than the server's own.
	Transport http.RoundTripper
	// SSE says that the URL is of the HTTP+SSE transport, so that it gets a
	// Streamable HTTP request only if that transport fails.
	SSE bool
	// MaxMessage limits one message from the server, in bytes. A longer one ends
	// its call with an error. The default is [core.DefaultMaxMessage].
	MaxMessage int
	// Budget bounds the memory of large messages. The default is no bound.
	Budget *budget.Budget
	// ResumeTimeout is how long a call whose connection broke is retried without
	// progress. The default is [DefaultResumeTimeout].
	ResumeTimeout time.Duration
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Stats, if not nil, counts resumed streams.
	Stats *core.Stats
}

// Server is a [core.Server] at a URL.
type Server struct {
	url       *url.URL
	options   Options
	log       *slog.Logger
	sanitizer jsonrpc.UTF8Sanitizer
	connSlots *semaphore.Weighted

	reached       atomic.Bool // the server has sent at least one HTTP response
	assumeHTTPSSE atomic.Bool // Options.SSE, until the server contradicts it
	sessions      sync.Map    // its keys are the conns that openSessions counts
	openSessions  wait.Counter
}

// New returns the server at an http or https URL. It makes no request yet.
func New(u *url.URL, options Options) *Server {
	if options.Transport == nil {
		options.Transport = netguard.NewTransportFor(u)
	}
	options.MaxMessage = cmp.Or(options.MaxMessage, core.DefaultMaxMessage)
	options.ResumeTimeout = cmp.Or(options.ResumeTimeout, DefaultResumeTimeout)
	options.Stats = cmp.Or(options.Stats, new(core.Stats))
	log := cmp.Or(options.Logger, slog.Default()).With("upstream", u.Host)
	s := &Server{
		url: u, options: options, log: log,
		sanitizer: jsonrpc.UTF8Sanitizer{Logger: log}, connSlots: semaphore.NewWeighted(maxConnSlots),
	}
	s.assumeHTTPSSE.Store(options.SSE)
	return s
}

// Connect implements [core.Server]. The first call makes the first request.
func (s *Server) Connect(_ context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	return newSession(s, caller.Era, client), nil
}

// Close closes the connections that are still open, and waits until all have
// ended their sessions at the server, which takes a few seconds at most. The
// error is always nil.
func (s *Server) Close() error {
	for open := range s.sessions.Range {
		open.(conn).Close()
	}
	return s.openSessions.WaitZero(context.Background())
}

// A burst of quick calls reuses a few connections instead of opening one each. A
// slow call loses its slot after maxSlotTime, so slow calls are not limited.
const (
	maxConnSlots = 256
	maxSlotTime  = 250 * time.Millisecond
)

// acquireConnSlot waits for a slot, which lasts until release or for maxSlotTime.
func (s *Server) acquireConnSlot(ctx context.Context) (release func(), err error) {
	if err := s.connSlots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	timer := time.AfterFunc(maxSlotTime, func() { s.connSlots.Release(1) })
	return func() {
		if timer.Stop() {
			s.connSlots.Release(1)
		}
	}, nil
}
