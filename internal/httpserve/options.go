package httpserve

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
)

// The defaults of [Options].
const (
	DefaultAddr          = "127.0.0.1:8080"
	DefaultMaxInFlight   = 512 << 20
	DefaultMaxRate       = 1_000_000
	DefaultMaxConcurrent = 50_000
	DefaultReadTimeout   = 30 * time.Second
	DefaultDrainTimeout  = 10 * time.Second
)

// Options configures a [Server]. The zero value serves loopback only.
type Options struct {
	// Addr is HOST:PORT or unix:PATH.
	Addr string
	// PublicURL is where clients reach the root of this server, if that is not
	// Addr. A proxy in front removes the URL's path from what it passes on.
	PublicURL string
	// AllowOrigins are the web origins, beside our own, whose pages may call.
	AllowOrigins []string

	// TLSCert and TLSKey name PEM files, which are read again when they change.
	TLSCert, TLSKey string
	// ClientCA names the PEM file of the authorities that client certificates
	// are checked against. It is for Auth to require one.
	ClientCA string

	// Auth authenticates callers. Without it all callers are one identity, and
	// an Addr or PublicURL beyond loopback needs NoAuth.
	Auth   Authenticator
	NoAuth bool

	// MaxMessage limits a request's body, by default to [core.DefaultMaxMessage].
	MaxMessage int
	// Budget bounds the large bodies and responses in memory, by default to
	// DefaultMaxInFlight bytes. While it is exceeded, a body waits for at most
	// ReadTimeout, and slow readers of large responses are disconnected.
	Budget *budget.Budget
	// MaxRate limits each identity's requests a second, and MaxConcurrent those
	// that are open at once, streams included.
	MaxRate       float64
	MaxConcurrent int
	// ReadTimeout is how long a client may take over its headers, and over each
	// 64 KiB of a body.
	ReadTimeout time.Duration

	// Drain waits for the calls in flight when [Server.Serve] is told to stop.
	// Requests are still served meanwhile. Its context ends after DrainTimeout.
	Drain        func(context.Context)
	DrainTimeout time.Duration

	// Forward passes a request to the node that owns what it needs, and writes
	// that node's response; see [Handler] and [ErrOwnerChanged].
	Forward func(ctx *fasthttp.RequestCtx, node string) error
	// Peers accepts what other nodes forward, until the drain is over. It must
	// admit no one else: the caller that a peer names is trusted.
	Peers net.Listener

	// Ready returns why no call can be served now, which fails /readyz.
	Ready func() error
	// ComponentErrors returns, by name, the components that fail while the rest
	// serve. /healthz and /readyz list them.
	ComponentErrors func() map[string]error
	// Metrics serves /metrics, to authenticated callers.
	Metrics fasthttp.RequestHandler
	// OnErrorStatus gets the status of each response of 400 or more.
	OnErrorStatus func(status int)
	// OnToolDenied gets the name of each tool that [AuthorizeTool] does not allow.
	OnToolDenied func(ctx *fasthttp.RequestCtx, name []byte)
	// BeforeHandler runs just before the handler, and may replace the body.
	BeforeHandler fasthttp.RequestHandler

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	o.Addr = cmp.Or(o.Addr, DefaultAddr)
	o.MaxMessage = cmp.Or(o.MaxMessage, core.DefaultMaxMessage)
	o.Budget = cmp.Or(o.Budget, budget.New(DefaultMaxInFlight))
	o.MaxRate = cmp.Or(o.MaxRate, DefaultMaxRate)
	o.MaxConcurrent = cmp.Or(o.MaxConcurrent, DefaultMaxConcurrent)
	o.ReadTimeout = cmp.Or(o.ReadTimeout, DefaultReadTimeout)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, DefaultDrainTimeout)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o
}
