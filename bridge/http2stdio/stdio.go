package http2stdio

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// DefaultDrain is the default of [StdioOptions.Drain].
const DefaultDrain = 5 * time.Minute

// StdioOptions configures [ServeStdio]. The zero value is ready.
type StdioOptions struct {
	// MaxMessage limits one line from the host, in bytes. A longer request gets an
	// error response. The default is [core.DefaultMaxMessage].
	MaxMessage int
	// Budget is the one that the backend counts its large messages against. While
	// it is exhausted, a large request waits. The default is no bound.
	Budget *budget.Budget
	// Drain is how long calls may continue after the input ends. Those that take
	// longer are cancelled and get an error response. The default is [DefaultDrain].
	Drain time.Duration
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// ServeStdio presents server to a host of either era, which writes one message
// a line to in and reads them from out. It returns nil once in has ended and
// every call has its response, or when ctx ends. It returns an error if reading
// or writing fails, or if server ends a connection, which [bridge.Revive] prevents.
//
// A host that stops reading blocks the server: nothing is dropped, and memory
// does not grow. A read of in may still be pending after the return.
func ServeStdio(ctx context.Context, server core.Server, in io.Reader, out io.Writer, options StdioOptions) error {
	serving, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	h := &host{
		ctx: serving, server: server, sessionID: rand.Text(), budget: options.Budget,
		out:           newHostWriter(serving, out, stop),
		log:           cmp.Or(options.Logger, slog.Default()),
		maxMessage:    cmp.Or(options.MaxMessage, core.DefaultMaxMessage),
		endCause:      make(chan error, 1),
		calls:         callIndex{newest: map[string]*hostCall{}},
		inputRequests: map[string]bool{},
	}
	go func() { h.signalEnd(h.readMessages(in)) }()

	var err error
	select {
	case err = <-h.endCause:
		h.drainCalls(cmp.Or(options.Drain, DefaultDrain))
	case <-serving.Done():
	}
	h.close()
	h.out.flush(ctx)
	if ctx.Err() != nil {
		return nil
	}
	return cmp.Or(err, context.Cause(serving))
}

// host is the state of one [ServeStdio].
type host struct {
	ctx        context.Context
	server     core.Server
	sessionID  string
	out        *hostWriter
	log        *slog.Logger
	maxMessage int
	budget     *budget.Budget

	endCause    chan error   // why there will be no more calls
	finiteCalls wait.Counter // the calls in flight, except subscriptions

	// handshakeDone is closed once the latest initialize has its response. Only
	// the reading goroutine uses the field.
	handshakeDone chan struct{}

	mu            sync.Mutex
	conns         [2]core.Conn // by era; nil until first needed
	calls         callIndex
	inputRequests map[string]bool // the ids of those that wait for the host's response
	draining      bool
}

var errInputClosed = errors.New("the host has closed the bridge's input")

func (h *host) signalEnd(cause error) {
	select {
	case h.endCause <- cause:
	default:
	}
}

// ensureConn returns the connection of an era. Only the reading goroutine calls it.
func (h *host) ensureConn(era core.Era) (core.Conn, error) {
	if conn := h.findConn(era); conn != nil {
		return conn, nil
	}
	conn, err := h.server.Connect(h.ctx, core.Caller{Era: era}, hostClient{host: h, era: era})
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	draining := h.draining
	if !draining {
		h.conns[era] = conn
	}
	h.mu.Unlock()
	if draining {
		conn.Close()
		return nil, core.ErrClosed
	}
	return conn, nil
}

func (h *host) findConn(era core.Era) core.Conn {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.conns[era]
}

// drainCalls waits for the calls in flight, whose input requests can no longer
// get a response from the host.
func (h *host) drainCalls(timeout time.Duration) {
	h.mu.Lock()
	pending := h.inputRequests
	h.draining, h.inputRequests = true, nil
	h.mu.Unlock()
	for id := range pending {
		h.sendToServer(core.Legacy, core.NewError(errInputClosed).WithID([]byte(id)))
	}

	ctx, cancel := context.WithTimeout(h.ctx, timeout)
	defer cancel()
	if h.finiteCalls.WaitZero(ctx) != nil && h.ctx.Err() == nil {
		h.cancelCalls(h.calls.all, errInputClosed.Error(), jsonrpc.Errorf(jsonrpc.CodeInternal,
			"the call was cancelled, as it was still running %v after the bridge's input closed (--drain)", timeout))
		_ = h.finiteCalls.WaitZero(h.ctx) // ServeStdio reports the cause
	}
}

func (h *host) close() {
	h.cancelCalls(h.calls.all, "the host has disconnected", nil)
	h.mu.Lock()
	h.draining, h.inputRequests = true, nil
	conns := h.conns
	h.mu.Unlock()
	for _, conn := range conns {
		if conn != nil {
			conn.Close()
		}
	}
}

// sendToServer forwards a notification or a response, if the era has a connection.
func (h *host) sendToServer(era core.Era, m *core.Message) {
	conn := h.findConn(era)
	if conn == nil {
		return
	}
	if err := conn.Send(m); err != nil {
		h.log.Warn("a message from the host did not reach the server", "method", string(m.Method), "error", err)
	}
}

// addInputRequest records an input request for the host. If the host cannot
// respond, it declines the request and reports false.
func (h *host) addInputRequest(era core.Era, request *core.Message, call *hostCall) bool {
	h.mu.Lock()
	conn, draining := h.conns[era], h.draining
	if era == core.Legacy && !draining {
		id := string(request.ID)
		h.inputRequests[id] = true
		if call != nil {
			call.inputRequestIDs = append(call.inputRequestIDs, id)
		}
	}
	h.mu.Unlock()
	switch {
	case conn == nil:
	case draining:
		core.Decline(conn, request, errInputClosed.Error())
	case era == core.Modern:
		core.Decline(conn, request, "a "+core.Version20260728+" host accepts no requests")
	default:
		return true
	}
	return false
}

func (h *host) removeInputRequest(id []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.inputRequests, string(id))
}

// trackServerMessage updates inputRequests for a notification or a request from
// the server, and reports whether the host should get it. Call may be nil.
func (h *host) trackServerMessage(era core.Era, m *core.Message, call *hostCall) bool {
	if m.Kind == jsonrpc.Request {
		return h.addInputRequest(era, m, call)
	}
	if m.Is(core.MethodCancelled) {
		h.removeInputRequest(m.RequestID)
	}
	return true
}

// hostClient is the [core.Client] of one era's connection.
type hostClient struct {
	core.NopClient
	host *host
	era  core.Era
}

func (c hostClient) Deliver(m *core.Message) {
	if c.host.trackServerMessage(c.era, m, nil) {
		c.host.out.writeLine(m.Raw)
	}
}

func (hostClient) Waiting() bool { return true }

func (c hostClient) Closed(cause error) {
	c.host.signalEnd(fmt.Errorf("the server ended the connection: %w", cause))
}
