// Package a2a2mcp offers the skills of A2A agents as the tools of an MCP server.
//
// The server speaks MCP 2026-07-28 and knows no transport: put
// [github.com/agentbridge/agentbridge/bridge.Adapt] above it for legacy hosts, and
// any frontend above that. The host carries the state of a call, sealed, so any
// process that has the same [Options.Secret] can resume it.
package a2a2mcp

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/a2aclient"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/workers"
)

// Defaults of [Options].
const (
	DefaultRefresh       = 5 * time.Minute
	DefaultTimeout       = time.Hour
	DefaultInputTimeout  = 24 * time.Hour
	DefaultResumeTimeout = 2 * time.Minute
	DefaultMaxCalls      = 10_000
	DefaultMaxEvents     = 1_000_000
)

// RecommendedDetachAfter is an [Options.DetachAfter] below the 60 s after which
// most hosts cancel a call.
const RecommendedDetachAfter = 50 * time.Second

const (
	// startupTimeout is how long hosts wait for the agents' first cards.
	startupTimeout = 3 * time.Second
	// closeTimeout is how long Close waits for cancellations to reach agents.
	closeTimeout = 2 * time.Second
)

// Agent says where an agent is.
type Agent struct {
	// URL is the agent's origin, its endpoint or its card. Nothing that the agent
	// sends can lead to a more private class of address than this has.
	URL string
	// Name is the prefix of its tools' names. The default is the name in its card.
	Name string
	// Header is sent to the origin of URL, and to no other.
	Header http.Header
	// Transport, if set, makes every request for this agent. It must then guard
	// addresses itself, and send its own credentials only to the origin of URL.
	// For gRPC without TLS, it must use HTTP/2 where a request's ProtoMajor is 2.
	Transport http.RoundTripper
}

// Options configures a [Server].
type Options struct {
	Agents []Agent
	// Secret is what the keys for request state and handles are derived from. The
	// default is random, so that neither outlives the server, and Close cancels
	// the tasks whose elicitations are still open.
	Secret []byte
	// HandleSecret, if set, replaces Secret for handles alone, so that they can
	// outlive a server whose request state does not.
	HandleSecret []byte
	// TrustedKeys, if there are any, rejects a card that none of them has signed.
	// An [*crypto/x509.Certificate] stands for its key until it expires.
	TrustedKeys []crypto.PublicKey
	// IgnoreCardURL sends requests to [Agent.URL] instead of the URLs in the card.
	IgnoreCardURL bool
	// NoStream polls even if a card offers streaming.
	NoStream bool
	// Refresh is the longest that a card is used without being read again.
	Refresh time.Duration
	// DetachAfter, if above 0, is how long a call runs before it returns a handle
	// with which the next call goes on waiting. It does not apply to a call that
	// can be an MCP task, or to a tool that has no "task" argument.
	DetachAfter time.Duration
	// Timeout is how long a call waits for its agent. The task is not cancelled
	// then: the error has a handle to go on waiting with.
	Timeout time.Duration
	// InputTimeout is how long an elicitation may have no response before its task
	// is cancelled. It does not apply to a task whose handle the host was given.
	InputTimeout time.Duration
	// ResumeTimeout is how long a call retries an agent that it has lost.
	ResumeTimeout time.Duration
	// MaxMessage limits, in bytes, an agent's response and a task's streamed
	// artifacts. The default is [core.DefaultMaxMessage].
	MaxMessage int
	// Budget counts large requests and results. Results wait when it is spent. It may be nil.
	Budget *budget.Budget
	// MaxCalls limits the tool calls in flight; more fail with [core.ErrBusy]. It
	// also limits the detached calls, which are counted separately.
	MaxCalls int
	// MaxEvents limits the events of one call, to end an endless stream.
	MaxEvents int
	// Version is the version in the server's serverInfo.
	Version string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// ParseKeys reads public keys for [Options.TrustedKeys] from a JWK, a JWK set, or
// PEM blocks of public keys and unexpired certificates.
func ParseKeys(data []byte) ([]crypto.PublicKey, error) { return a2aclient.ParseKeys(data) }

// Server is a [core.Server] whose tools are the skills of agents.
type Server struct {
	options      Options
	agents       []*agent
	sealer       *sealer
	handles      *handleSigner
	callSlots    *semaphore.Weighted // one is held for each tools/call request
	workers      workers.Pool[*call]
	elicitations elicitationTimers
	detached     detachedCalls

	ctx      context.Context // ends at Close
	stop     context.CancelFunc
	watchers sync.WaitGroup
	startup  context.Context // ends after the first attempt to read each card

	catalog   atomic.Pointer[catalog]
	catalogMu sync.Mutex // orders the writers of catalog
}

// agent is the client of one [Agent].
type agent struct {
	*a2aclient.Client
	name string // [Agent.Name]

	// Under [Server.catalogMu].
	card  *a2a.Card // that tools were built from
	tools []*tool
}

// New returns a server, which starts to read the agents' cards and must be
// closed. An agent that is down is no error: its tools appear when it comes up.
func New(options Options) (*Server, error) {
	options.Refresh = cmp.Or(options.Refresh, DefaultRefresh)
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	options.InputTimeout = cmp.Or(options.InputTimeout, DefaultInputTimeout)
	options.ResumeTimeout = cmp.Or(options.ResumeTimeout, DefaultResumeTimeout)
	options.MaxMessage = cmp.Or(options.MaxMessage, core.DefaultMaxMessage)
	options.MaxCalls = cmp.Or(options.MaxCalls, DefaultMaxCalls)
	options.MaxEvents = cmp.Or(options.MaxEvents, DefaultMaxEvents)
	options.Version = cmp.Or(options.Version, "unknown")
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if min(options.Refresh, options.DetachAfter, options.Timeout, options.InputTimeout, options.ResumeTimeout) < 0 ||
		min(options.MaxMessage, options.MaxCalls, options.MaxEvents) < 0 {
		return nil, errors.New("a limit or a duration is negative")
	}
	handleSecret := options.HandleSecret
	if len(handleSecret) == 0 {
		handleSecret = options.Secret
	}
	s := &Server{
		options: options, sealer: newSealer(options.Secret), handles: newHandleSigner(handleSecret),
		callSlots: semaphore.NewWeighted(int64(options.MaxCalls)), workers: workers.NewPool((*call).run),
	}
	for _, config := range options.Agents {
		if err := s.addAgent(config); err != nil {
			return nil, err
		}
	}
	s.catalog.Store(newCatalog(nil))
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.watchCards()
	return s, nil
}

func (s *Server) addAgent(config Agent) error {
	o, label := &s.options, config.Name
	if label == "" && len(o.Agents) > 1 { // an origin may have several agents
		label = fmt.Sprint("number ", len(s.agents)+1)
	}
	client, err := a2aclient.New(a2aclient.Options{
		URL: config.URL, Label: label, Header: config.Header, Transport: config.Transport,
		IgnoreCardURL: o.IgnoreCardURL, NoStream: o.NoStream, Extensions: []string{a2a.ExtensionURI, a2a.StructuredInputURI},
		TrustedKeys: o.TrustedKeys, Refresh: o.Refresh, ResumeTimeout: o.ResumeTimeout,
		MaxMessage: o.MaxMessage, Budget: o.Budget, MaxEvents: o.MaxEvents, Logger: o.Logger,
	})
	if err != nil {
		return err
	}
	if s.findAgent(client.Key()) != nil {
		return fmt.Errorf("the agent %s is named twice", client)
	}
	s.agents = append(s.agents, &agent{Client: client, name: config.Name})
	return nil
}

// findAgent returns the agent with the given key, or nil.
func (s *Server) findAgent(key string) *agent {
	for _, a := range s.agents {
		if a.Key() == key {
			return a
		}
	}
	return nil
}

func (s *Server) watchCards() {
	var endStartup context.CancelFunc
	s.startup, endStartup = context.WithTimeout(s.ctx, startupTimeout)
	var firstAttempts sync.WaitGroup
	for _, a := range s.agents {
		firstAttempts.Add(1)
		markAttempted := sync.OnceFunc(firstAttempts.Done)
		s.watchers.Go(func() {
			a.WatchCard(s.ctx, func() {
				s.updateCatalog(a)
				markAttempted()
			})
		})
	}
	s.watchers.Go(func() {
		firstAttempts.Wait()
		endStartup()
	})
}

// Connect opens a connection for a modern caller.
func (s *Server) Connect(_ context.Context, caller core.Caller, _ core.Client) (core.Conn, error) {
	if s.ctx.Err() != nil {
		return nil, core.ErrClosed
	}
	c := &conn{server: s, identity: caller.Identity, calls: map[core.CallID]*call{}}
	c.unregister = context.AfterFunc(s.ctx, c.endCalls)
	return c, nil
}

// Close ends every connection. The agents' tasks go on, except those of calls
// that were cancelled or whose elicitations can no longer get a response. It
// waits briefly for those cancellations.
func (s *Server) Close() {
	s.stop()
	s.watchers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if slotCount := int64(s.options.MaxCalls); s.callSlots.Acquire(ctx, slotCount) == nil {
		s.callSlots.Release(slotCount)
	}
	if open := s.elicitations.removeAll(); len(s.options.Secret) == 0 {
		s.cancelElicitedTasks(ctx, open)
	}
	for _, a := range s.agents {
		a.CloseIdleConnections()
	}
}

// Err says why each agent that has no tools has none, and is nil if all have.
func (s *Server) Err() error {
	var errs []error
	for _, a := range s.agents {
		if err := a.Err(); err != nil {
			errs = append(errs, fmt.Errorf("agent %s: %w", a, err))
		}
	}
	return errors.Join(errs...)
}
