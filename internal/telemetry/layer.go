package telemetry

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxNameLength bounds what a client can write into a log, a span or the status.
const maxNameLength = 256

// Layer observes the calls to a server. The name labels them, and must come
// from the operator, never from a client.
func (t *Telemetry) Layer(server core.Server, name string) core.Server {
	return &layer{Telemetry: t, next: server, series: t.metrics.findSeries(name)}
}

type layer struct {
	*Telemetry
	next   core.Server
	series *serverSeries
}

func (l *layer) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	c := &conn{layer: l, identity: auth.Subject(caller.Identity), era: caller.Era, started: time.Now()}
	c.lastUsed = c.started
	l.activity.addConn(c) // first, as the server may close it before Connect returns
	var err error
	c.Conn, err = l.next.Connect(ctx, caller, observedClient{client, c})
	if err != nil {
		l.activity.removeConn(c)
		return nil, err
	}
	return c, nil
}

type conn struct {
	core.Conn
	layer    *layer
	identity string
	era      core.Era
	started  time.Time

	mu       sync.Mutex
	calls    *observer // heads the list of those in flight
	lastUsed time.Time
	// session is the Session of a legacy connection's calls.
	session string
	// clientInfo is the JSON from which clientName was read.
	clientInfo []byte
	clientName string
}

func (c *conn) Call(call core.Call) error {
	l := c.layer
	o := acquireObserver(call, l.series, c.identity)
	o.conn = c
	if o.isToolCall() {
		l.unrouted.remove(call.ID)
	}
	l.series.inFlight.Inc()
	if l.tracing != nil {
		// The observer may be released before Call returns, so it cannot own this.
		var traced core.Builder
		defer traced.Reset()
		call.Request = l.tracing.startSpan(o, call.Request, &traced)
	}
	c.addCall(o, call.Request)
	call.Sink = o
	err := c.Conn.Call(call)
	if err != nil {
		l.series.recordReachability(err)
		o.endCall(outcomeNotStarted, nil)
	}
	return err
}

// addCall lists o as in flight, and takes the client's name from its request.
func (c *conn) addCall(o *observer, request *core.Message) {
	var clientInfo []byte
	if c.era == core.Modern {
		clientInfo = jsonrpc.Get(request.Meta, core.MetaClientInfo)
	} else if request.Is(core.MethodInitialize) {
		clientInfo = request.Get(request.Params, "clientInfo")
	}
	c.mu.Lock()
	opensSession := c.era == core.Legacy && c.session == "" && o.session != ""
	if opensSession {
		c.session = o.session
	}
	if (clientInfo != nil || c.era == core.Modern) && string(clientInfo) != string(c.clientInfo) {
		c.clientName = c.layer.activity.internClientName(clientInfo)
		c.clientInfo = append(c.clientInfo[:0], truncateName(clientInfo)...)
	}
	o.clientName, c.lastUsed = c.clientName, o.started
	o.next, c.calls = c.calls, o
	if o.next != nil {
		o.next.previous = o
	}
	c.mu.Unlock()
	if opensSession {
		c.logSession("session opened")
	}
}

func (c *conn) removeCall(o *observer, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastUsed = now
	if o.next != nil {
		o.next.previous = o.previous
	}
	if o.previous != nil {
		o.previous.next = o.next
	} else {
		c.calls = o.next
	}
}

// Send drops a tool call without an id. MCP has no such notification, but a
// JSON-RPC library would run it, and with no response it would be in no record.
func (c *conn) Send(m *core.Message) error {
	if m.Is(core.MethodCallTool) {
		return nil
	}
	return c.Conn.Send(m)
}

func (c *conn) Close() {
	c.recordClose()
	c.Conn.Close()
}

func (c *conn) recordClose() {
	if c.layer.activity.removeConn(c) {
		c.logSession("session closed")
	}
}

func (c *conn) logSession(message string) {
	if !c.layer.isDebugging() {
		return
	}
	c.mu.Lock()
	session, clientName := c.session, c.clientName
	c.mu.Unlock()
	if session != "" {
		c.layer.logger.Debug(message, "session", formatLabel(session), "server", c.layer.series.name, "client", clientName, "identity", c.identity)
	}
}

func (t *Telemetry) isDebugging() bool {
	return t.logger.Enabled(context.Background(), slog.LevelDebug)
}

func truncateName(name []byte) []byte { return name[:min(len(name), maxNameLength)] }

// observedClient sees the end of its connection, and task notifications that belong to no call.
type observedClient struct {
	core.Client
	conn *conn
}

func (c observedClient) Deliver(m *core.Message) {
	c.conn.observeTaskNotification(m)
	c.Client.Deliver(m)
}

func (c observedClient) Closed(cause error) {
	c.conn.recordClose()
	c.Client.Closed(cause)
}
