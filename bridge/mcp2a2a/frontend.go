// Package mcp2a2a publishes an MCP server as an A2A agent: each tool is a skill,
// and each call a task.
//
// A task is one stream of the event store, and its id says which. Every response
// is read back from that stream, so what a client has seen survives a crash,
// and a finished task costs no memory.
package mcp2a2a

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// Options configures a [Front]. The zero value is safe.
type Options struct {
	// Prefix is the path under which the frontend is mounted, such as "/files".
	// Frontends that share a store need different ones, and tasks are found again
	// only under the same.
	Prefix string
	// Name and Description go into the agent card. By default they are the
	// server's own.
	Name, Description string
	// CardKey signs the agent card. Its key id is its RFC 7638 thumbprint.
	CardKey crypto.Signer
	// PublicCard lists the tools in the card of a caller without a credential,
	// although the HTTP server authenticates callers.
	PublicCard bool
	// GRPCAddress, if not empty, is listed in the card as the agent's gRPC interface.
	GRPCAddress string
	// DefaultTool gets the messages that name no tool.
	DefaultTool string
	// InputTimeout is how long a task waits for input before it fails. The
	// default is [bridge.DefaultInputTimeout].
	InputTimeout time.Duration
	// PrivateWebhooks lets push notifications go to loopback and private
	// addresses, and so lets every caller make requests there.
	PrivateWebhooks bool
	// SoleUser says that all callers without an identity are one person, who may
	// list every task. Otherwise they can list only within a context.
	SoleUser bool
	// Stats, if not nil, counts resumed streams.
	Stats *core.Stats
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// Front is the A2A frontend. It is a client of the [core.Modern] era, so put
// [bridge.Adapt] over a server that may be older.
type Front struct {
	server core.Server
	store  eventstore.Store
	opts   Options
	cards  *cardCache
	pusher *pusher

	identities   *taskjournal.Pool[*identityState] // by journal prefix
	prefixes     *lru.Cache[string, string]        // by identity; saves a request the HMAC
	openOutboxes sync.Map                          // *outbox by journal name

	ctx        context.Context // ends at Close
	cancel     context.CancelCauseFunc
	background sync.WaitGroup
	inFlight   wait.Counter // working tasks, and undelivered notifications of a task's end
	draining   atomic.Bool
}

// NewFront returns a frontend for server. It sends the push notifications that an
// earlier process, or a replica that has exited, left undelivered.
func NewFront(server core.Server, store eventstore.Store, opts Options) (*Front, error) {
	opts.Prefix = strings.TrimSuffix(opts.Prefix, "/")
	opts.InputTimeout = cmp.Or(opts.InputTimeout, bridge.DefaultInputTimeout)
	opts.Stats = cmp.Or(opts.Stats, new(core.Stats))
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	cards, err := newCardCache(opts.CardKey)
	if err != nil {
		return nil, err
	}
	f := &Front{server: server, store: store, opts: opts, cards: cards, identities: taskjournal.NewPool[*identityState](identityIdleTimeout)}
	f.prefixes, _ = lru.New[string, string](maxCachedPrefixes) // the size is valid
	f.ctx, f.cancel = context.WithCancelCause(context.Background())
	f.pusher = newPusher(opts)
	if err := f.recoverOutboxes(); err != nil {
		return nil, errors.Join(fmt.Errorf("read the stored push notifications: %w", err), f.Close())
	}
	f.background.Go(func() {
		wait.Every(f.ctx, outboxScanInterval, func() { _ = f.recoverOutboxes() }) // the store logs its own outage
	})
	return f, nil
}

// Handle is [Front.Route] for a plain fasthttp server. It does not check Origin,
// Host or credentials, and [Front.Serve] does.
func (f *Front) Handle(ctx *fasthttp.RequestCtx) { httpserve.WriteError(ctx, f.Route(ctx), Protocol()) }

// Route is an [httpserve.Handler]. It serves these paths below [Options.Prefix], and
// 404 for the rest:
//
//	/a2a, /                     JSON-RPC in every dialect
//	/a2a/message:send, ...      HTTP+JSON
//	/.well-known/agent*.json    the agent card, which is also below /a2a
//	/a2a/tools/NAME             all of the above, for one tool
func (f *Front) Route(ctx *fasthttp.RequestCtx) error {
	r := acquireRequest(f, ctx)
	defer releaseRequest(r)
	path, hasPrefix := bytes.CutPrefix(ctx.URI().PathOriginal(), []byte(f.opts.Prefix))
	path, isBelowAgent := bytes.CutPrefix(bytes.TrimSuffix(path, []byte("/")), []byte(agentPath))
	if rest, ok := bytes.CutPrefix(path, []byte(toolsPath)); ok && isBelowAgent {
		name, _, _ := bytes.Cut(rest, []byte("/"))
		r.pathTool, path = []byte(unescapePath(name)), rest[len(name):]
	}
	switch {
	case !hasPrefix:
	case len(path) == 0:
		return r.writeError(r.serveJSONRPC())
	case string(path) == a2a.CardPath || string(path) == a2a.LegacyCardPath:
		return r.writeError(r.serveCard())
	case isBelowAgent:
		return r.writeError(r.serveHTTP(unescapePath(path)))
	}
	return r.rejectRoute(fasthttp.StatusNotFound)
}

const agentPath, toolsPath = "/a2a", "/tools/"

func unescapePath(path []byte) string {
	text, err := url.PathUnescape(string(path))
	if err != nil {
		return string(path)
	}
	return text
}

// Serve serves [Front.Route] on a loopback address until ctx ends, and rejects
// other web origins and host names. It calls ready with the agent's URL first.
func (f *Front) Serve(ctx context.Context, address string, ready func(url string)) error {
	server, err := httpserve.Listen(httpserve.Options{Addr: address, Drain: f.Drain, Logger: f.opts.Logger})
	if err != nil {
		return err
	}
	ready(server.URL() + f.opts.Prefix + agentPath)
	return server.Serve(ctx, f.Route, Protocol())
}

// Drain rejects new tasks, and waits until no tool is running and the end of each
// task has been pushed, or until ctx ends.
func (f *Front) Drain(ctx context.Context) {
	f.draining.Store(true)
	_ = f.inFlight.WaitZero(ctx) // the caller sees ctx.Err itself
}

// Close ends the connections to the server and closes the journals, but not
// the store. Unfinished tasks read as failed after the next start.
func (f *Front) Close() error {
	f.cancel(taskjournal.ErrShuttingDown)
	f.background.Wait()
	f.identities.Close()
	f.pusher.transport.CloseIdleConnections()
	return nil
}
