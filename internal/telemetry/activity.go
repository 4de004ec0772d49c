package telemetry

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxClientNames bounds the cache of clients' names.
const maxClientNames = 256

// activity holds the open connections and the latest failures, for the status.
type activity struct {
	connsMu sync.Mutex
	conns   map[*conn]struct{}

	namesMu sync.Mutex
	// clientNames interns names, so that 2026-07-28 clients which
	// alternate on one connection cause no allocations.
	clientNames map[string]string

	failuresMu   sync.Mutex
	failures     [status.MaxFailures]failure // a ring, in which failure n is at n % MaxFailures
	failureCount int
}

type failure struct {
	callRecord
	result outcome
	code   []byte
	ended  time.Time
}

func newActivity() *activity {
	return &activity{conns: map[*conn]struct{}{}, clientNames: map[string]string{}}
}

func (a *activity) addConn(c *conn) {
	a.connsMu.Lock()
	defer a.connsMu.Unlock()
	a.conns[c] = struct{}{}
}

// removeConn reports whether c was still listed.
func (a *activity) removeConn(c *conn) bool {
	a.connsMu.Lock()
	defer a.connsMu.Unlock()
	_, found := a.conns[c]
	delete(a.conns, c)
	return found
}

// internClientName returns the name and version in clientInfo.
func (a *activity) internClientName(clientInfo []byte) string {
	var buffer [2*maxNameLength + 1]byte
	key := append(buffer[:0], truncateName(jsonrpc.Text(jsonrpc.Get(clientInfo, "name")))...)
	key = append(append(key, ' '), truncateName(jsonrpc.Text(jsonrpc.Get(clientInfo, "version")))...)
	key = bytes.TrimSpace(key)
	a.namesMu.Lock()
	defer a.namesMu.Unlock()
	name, found := a.clientNames[string(key)]
	if !found {
		if len(a.clientNames) >= maxClientNames {
			clear(a.clientNames)
		}
		name = string(key)
		a.clientNames[name] = name
	}
	return name
}

// addFailure reuses the memory of the oldest failure.
func (a *activity) addFailure(r *callRecord, result outcome, code []byte, now time.Time) {
	a.failuresMu.Lock()
	defer a.failuresMu.Unlock()
	slot := &a.failures[a.failureCount%len(a.failures)]
	a.failureCount++
	record := *r
	record.tool, record.taskID, record.span = append(slot.tool[:0], r.tool...), nil, nil //nolint:gocritic // it copies r.tool into the slot's memory
	*slot = failure{record, result, append(slot.code[:0], truncateName(code)...), now}
}

func (a *activity) listFailures() (failures []status.Failure) {
	a.failuresMu.Lock()
	defer a.failuresMu.Unlock()
	for n := a.failureCount - 1; n >= max(0, a.failureCount-len(a.failures)); n-- {
		f := &a.failures[n%len(a.failures)]
		code, _ := strconv.Atoi(string(f.code)) // 0 if it is absent or not a number
		call := f.describeCall()
		call.Session = formatLabel(call.Session)
		failures = append(failures, status.Failure{Call: call, Ended: f.ended, Outcome: outcomeNames[f.result], Code: code})
	}
	return failures
}

// describeCall leaves the session's id in Session, for the caller to replace with its label.
func (r *callRecord) describeCall() status.Call {
	return status.Call{
		Server: r.server.name, Method: r.method.name, Tool: string(r.tool),
		Identity: r.identity, Client: r.clientName, Session: r.session, Started: r.started,
	}
}

// DescribeActivity returns the sessions, calls and failures for the status. It holds
// each connection's lock briefly, and hashes only the ids that it shows.
func (t *Telemetry) DescribeActivity() status.Activity {
	t.activity.connsMu.Lock()
	conns := slices.AppendSeq(make([]*conn, 0, len(t.activity.conns)), maps.Keys(t.activity.conns))
	t.activity.connsMu.Unlock()

	var calls []status.Call
	sessions := make([]status.Session, 0, len(conns))
	indexByID := make(map[string]int, len(conns)) // a session at /mcp has a connection to each entry
	for _, c := range conns {
		c.mu.Lock()
		for o := c.calls; o != nil; o = o.next {
			if o.method.name != core.MethodListen {
				calls = append(calls, o.describeCall())
			}
		}
		session := status.Session{Label: c.session, Client: c.clientName, Identity: c.identity, Started: c.started, LastUsed: c.lastUsed}
		c.mu.Unlock()
		if c.era == core.Legacy && session.Label == "" {
			continue // it has made no call yet
		}
		i, found := indexByID[session.Label]
		if !found || session.Label == "" {
			i, sessions = len(sessions), append(sessions, session)
			indexByID[session.Label] = i
		}
		sessions[i].Servers = append(sessions[i].Servers, c.layer.series.name)
		if session.LastUsed.After(sessions[i].LastUsed) {
			sessions[i].LastUsed = session.LastUsed
		}
	}

	slices.SortFunc(sessions, func(a, b status.Session) int { return b.LastUsed.Compare(a.LastUsed) })
	slices.SortFunc(calls, func(a, b status.Call) int { return a.Started.Compare(b.Started) })
	result := status.Activity{
		SessionCount: len(sessions), Sessions: sessions[:min(len(sessions), status.MaxSessions)],
		CallCount: len(calls), Calls: calls[:min(len(calls), status.MaxCalls)],
		Failures: t.activity.listFailures(), History: t.history.listSamples(),
	}
	for i, session := range result.Sessions {
		result.Sessions[i].Label = formatLabel(session.Label)
		slices.Sort(session.Servers)
	}
	for i, call := range result.Calls {
		result.Calls[i].Session = formatLabel(call.Session)
	}
	return result
}

// InferState returns the state of the named server as its latest calls show it.
func (t *Telemetry) InferState(serverName string) status.State {
	server := t.metrics.findExistingSeries(serverName)
	switch {
	case server == nil || server.reachability.Load() == 0:
		return status.Unknown
	case server.reachability.Load() == unreachable:
		return status.Down
	}
	return status.Up
}
