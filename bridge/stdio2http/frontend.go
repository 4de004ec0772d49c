package stdio2http

import (
	"bytes"
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/singleflight"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Defaults of [FrontOptions].
const (
	DefaultMaxSessions    = 20_000
	DefaultSessionTimeout = 24 * time.Hour
)

// FrontOptions configures a [Front]. The zero value is ready.
type FrontOptions struct {
	// Name distinguishes the frontends that share a store. Each finds only the
	// sessions that were created under the same name.
	Name string
	// MaxSessions limits the sessions in memory. Beyond it, one that has not been
	// used lately stays only in the store, until its next request.
	MaxSessions int
	// SessionTimeout is how long an unused session lasts.
	SessionTimeout time.Duration
	// Budget, if set, counts the large results that 2026-07-28 clients have yet to read.
	Budget *budget.Budget
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Stats, if set, counts resumes and drops.
	Stats *core.Stats
}

// Front serves a [core.Server] over Streamable HTTP, in both eras, and over
// the HTTP+SSE transport of 2024-11-05.
type Front struct {
	server     core.Server
	store      eventstore.Store
	options    FrontOptions
	stopExpiry context.CancelFunc
	draining   atomic.Bool
	inFlight   wait.Counter // calls other than subscriptions
	loading    singleflight.Group

	mu            sync.RWMutex // taken before a session's
	closed        bool
	sessions      map[string]*session    // by id
	modernConns   map[string]*modernConn // by identity
	evictionOrder list.List              // of the values of sessions; see findEvictableSession
	allInUseAt    time.Time              // when that last found none
}

// NewFront returns a frontend that keeps its sessions and events in store. The
// server should speak both eras, as [bridge.Adapt] does, and restore its
// sessions, as [bridge.Revive] does. Close the frontend before either.
func NewFront(server core.Server, store eventstore.Store, options FrontOptions) *Front {
	options.MaxSessions = cmp.Or(options.MaxSessions, DefaultMaxSessions)
	options.SessionTimeout = cmp.Or(options.SessionTimeout, DefaultSessionTimeout)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	options.Stats = cmp.Or(options.Stats, new(core.Stats))
	ctx, stop := context.WithCancel(context.Background())
	f := &Front{
		server: server, store: store, options: options, stopExpiry: stop,
		sessions: map[string]*session{}, modernConns: map[string]*modernConn{},
	}
	go wait.Every(ctx, min(max(options.SessionTimeout/4, time.Millisecond), 15*time.Second), f.expireUnused)
	return f
}

// Handle serves Streamable HTTP, whatever the path. It does not check Origin,
// Host or credentials, and [Front.Serve] does.
func (f *Front) Handle(ctx *fasthttp.RequestCtx) { httpserve.WriteError(ctx, f.serveStreamable(ctx)) }

func (f *Front) serveStreamable(ctx *fasthttp.RequestCtx) error {
	switch {
	case ctx.IsPost():
		return f.servePost(ctx, false)
	case ctx.IsGet():
		return f.serveGet(ctx)
	case ctx.IsDelete():
		return f.serveDelete(ctx)
	}
	return httpserve.MethodNotAllowed(ctx, "GET, POST, DELETE")
}

// Route serves the paths /mcp and /sse, with or without a final slash, as an
// [httpserve.Handler] does. It returns [httpserve.ErrNoRoute] for any other.
func (f *Front) Route(ctx *fasthttp.RequestCtx, path []byte) error {
	switch string(bytes.TrimSuffix(path, []byte("/"))) {
	case "/mcp":
		return f.serveStreamable(ctx)
	case "/sse":
		return f.serveHTTPSSE(ctx)
	}
	return httpserve.ErrNoRoute
}

// Protocol returns what the HTTP server must know about MCP.
func Protocol() httpserve.Protocol { return httpserve.Protocol{CompletesRequest: completesRequest} }

// completesRequest reports whether a request is a response, a cancellation or
// the end of a session.
func completesRequest(ctx *fasthttp.RequestCtx) bool {
	var m core.Message
	return ctx.IsDelete() || m.Parse(ctx.PostBody()) == nil && (m.Kind == jsonrpc.Response || m.Is(core.MethodCancelled) && m.ID == nil)
}

// Serve serves [Front.Route] on a loopback address until ctx ends, rejecting
// other web origins and host names. It calls ready with its URL first.
func (f *Front) Serve(ctx context.Context, address string, ready func(url string)) error {
	server, err := httpserve.Listen(httpserve.Options{Addr: address, Drain: f.Drain, Logger: f.options.Logger})
	if err != nil {
		return err
	}
	ready(server.URL() + "/mcp")
	return server.Serve(ctx, func(ctx *fasthttp.RequestCtx) error { return f.Route(ctx, ctx.Path()) }, Protocol())
}

var errDraining = fmt.Errorf("%w: this bridge is shutting down", core.ErrBusy)

// Drain rejects new calls, and returns when those in flight have ended or ctx
// has. Responses, cancellations and resumes are still served.
func (f *Front) Drain(ctx context.Context) {
	f.draining.Store(true)
	if f.isHandingOver() {
		f.forEachSession((*session).handOver)
	}
	_ = f.inFlight.WaitZero(ctx) // Close leaves the remaining calls to recovery
}

// isHandingOver reports whether each session is to be unloaded as soon as its
// calls have ended, so that another replica can own it.
func (f *Front) isHandingOver() bool { return f.draining.Load() && f.store.Shared() != nil }

// forEachSession runs visit concurrently, since closing a journal waits for the store.
func (f *Front) forEachSession(visit func(*session)) {
	const concurrency = 64
	sessions := f.listSessions()
	var workers sync.WaitGroup
	for chunk := range slices.Chunk(sessions, len(sessions)/concurrency+1) {
		workers.Go(func() {
			for _, s := range chunk {
				visit(s)
			}
		})
	}
	workers.Wait()
}

// Close closes every connection to the server. Sessions stay in the store, and
// so do their calls in flight, for the next frontend to resume or fail.
func (f *Front) Close() error {
	f.stopExpiry()
	f.mu.Lock()
	f.closed = true
	conns := f.modernConns
	f.modernConns = nil
	f.mu.Unlock()
	f.forEachSession(func(s *session) {
		s.unload(stateStored)
		<-s.unloaded
	})
	for _, c := range conns {
		c.backend.Close()
	}
	return nil
}

func (f *Front) expireUnused() {
	cutoff := time.Now().Add(-f.options.SessionTimeout)
	for _, s := range f.listSessions() {
		s.expireInputRequests(min(f.options.SessionTimeout, inputRequestTimeout))
		s.unloadIf(func() bool { return s.isUnusedSince(cutoff) }, stateDeleted)
	}
	f.expireModernConns(cutoff)
}

// toHTTPError is [httpserve.WithID], with 404 for a session that does not exist.
func toHTTPError(id []byte, err error) error {
	if errors.Is(err, eventstore.ErrNotFound) {
		return httpserve.Errorf(fasthttp.StatusNotFound, id, "the session is unknown or has ended; send initialize to open a new one")
	}
	return httpserve.WithID(id, err)
}
