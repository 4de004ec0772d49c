package telemetry

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// mergedName labels a call whose tool names no entry. No entry's name has a slash.
const mergedName = "/mcp"

// MergedLayer records the tool calls to a merged server that reach no entry's
// [Telemetry.Layer], as when the entry is broken. The merged server must keep each call's ID.
func (t *Telemetry) MergedLayer(server core.Server) core.Server {
	t.hasMergedLayer.Store(true)
	return mergedLayer{t, server}
}

type mergedLayer struct {
	*Telemetry
	next core.Server
}

func (l mergedLayer) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	next, err := l.next.Connect(ctx, caller, client)
	if err != nil {
		return nil, err
	}
	return &mergedConn{next, l.Telemetry, auth.Subject(caller.Identity)}, nil
}

type mergedConn struct {
	core.Conn
	telemetry *Telemetry
	identity  string
}

func (c *mergedConn) Call(call core.Call) error {
	if !call.Request.Is(core.MethodCallTool) {
		return c.Conn.Call(call)
	}
	s := mergedSinkPool.Get().(*mergedSink)
	s.Sink, s.conn, s.id, s.session, s.started = call.Sink, c, call.ID, call.Session, time.Now()
	s.name = append(s.name, truncateName(jsonrpc.Text(call.Request.Name))...)
	c.telemetry.unrouted.add(call.ID)
	call.Sink = s
	err := c.Conn.Call(call)
	if err != nil {
		s.endCall(outcomeNotStarted, nil)
	}
	return err
}

// mergedSink is the sink of one tool call.
type mergedSink struct {
	core.Sink
	conn    *mergedConn
	id      core.CallID
	session string
	name    []byte
	started time.Time
}

var mergedSinkPool = sync.Pool{New: func() any { return new(mergedSink) }}

func (s *mergedSink) Deliver(m *core.Message) {
	sink := s.Sink
	if m.Kind == jsonrpc.Response {
		result := outcomeNotStarted
		if m.Cancelled() {
			result = outcomeCancelled
		}
		s.endCall(result, jsonrpc.Get(m.Error, "code"))
	}
	sink.Deliver(m)
}

// endCall records the call unless an entry's layer has, and releases s.
func (s *mergedSink) endCall(result outcome, code []byte) {
	if t := s.conn.telemetry; t.unrouted.remove(s.id) {
		server, tool := t.resolveMergedName(s.name)
		t.recordEnd(&callRecord{
			server: server, method: server.findMethod([]byte(core.MethodCallTool)),
			tool: tool, identity: s.conn.identity, session: s.session, started: s.started,
		}, result, code, time.Now())
	}
	*s = mergedSink{name: s.name[:0]}
	mergedSinkPool.Put(s)
}

// resolveMergedName splits a tool's name at the merged endpoint into its entry and the rest.
func (t *Telemetry) resolveMergedName(name []byte) (server *serverSeries, tool []byte) {
	entry, tool, isPrefixed := bytes.Cut(name, []byte(core.NameSeparator))
	if server := t.metrics.findExistingSeries(string(entry)); server != nil && isPrefixed {
		return server, tool
	}
	return t.metrics.findSeries(mergedName), name
}

// callSet is a set of call ids. The zero value is empty.
type callSet struct {
	size atomic.Int64 // spares remove the lock while the set is empty
	mu   sync.Mutex
	ids  map[core.CallID]struct{}
}

func (s *callSet) add(id core.CallID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids == nil {
		s.ids = map[core.CallID]struct{}{}
	}
	s.ids[id] = struct{}{}
	s.size.Store(int64(len(s.ids)))
}

// remove reports whether id was in the set.
func (s *callSet) remove(id core.CallID) bool {
	if s.size.Load() == 0 {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := s.ids[id]
	delete(s.ids, id)
	s.size.Store(int64(len(s.ids)))
	return found
}
