package stdio2http

import (
	"container/list"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The records of a session's journal.
const (
	recordVersion    = "version"    // the negotiated revision; a session exists once it has one
	recordCheckpoint = "checkpoint" // the backend's state
	recordDelivered  = "delivered"  // see session.delivered; only an orderly close leaves it
)

// session is a legacy session while it is in memory, and the [core.Client] of
// its connection.
type session struct {
	frontend         *Front
	id               string
	identity         string
	eventIDTag       string // the prefix of its event ids
	isHTTPSSE        bool   // it uses the HTTP+SSE transport
	journal          eventstore.Journal
	conn             core.Conn
	standaloneStream eventstore.StreamID // for messages that belong to no call
	evictionElement  *list.Element       // frontend.mu guards it
	unloaded         chan struct{}       // closed once it is out of the frontend and its journal is closed

	loadKeys sync.Once
	keys     *idempotency.Table // nil until a POST has an Idempotency-Key

	version             atomic.Pointer[string] // nil until initialize succeeds
	initializeFailed    atomic.Bool
	backendClosed       atomic.Bool   // and will not reconnect
	delivered           atomic.Uint64 // the last event of standaloneStream that a listener got
	hasStandaloneEvents atomic.Bool   // some may be undelivered

	mu                    sync.Mutex
	state                 sessionState
	refCount              int  // requests being served, and encoders
	recentlyUsed          bool // since the last eviction scan
	callCount             int  // see [session.IsDisposable]
	lastUsed              time.Time
	calls                 map[core.CallID]*call
	blockingInputRequests []string      // ids of open input requests that some call may be waiting for
	listener              chan struct{} // stops the reader of standaloneStream, if there is one
}

// sessionState says whether a session is in memory.
type sessionState uint8

const (
	stateActive sessionState = iota
	stateStored              // it is only in the store
	stateDeleted
)

func (s *session) isInitialized() bool { return s.version.Load() != nil }

// recordInitialize takes the response to initialize, and stores the session if it is a result.
func (s *session) recordInitialize(response *core.Message) error {
	if response.Result == nil {
		s.initializeFailed.Store(true)
		return nil
	}
	version := string(jsonrpc.Text(jsonrpc.Get(response.Result, "protocolVersion")))
	if !s.isHTTPSSE { // which cannot outlive its connection
		if err := s.journal.Put(recordVersion, jsonrpc.String(version)); err != nil {
			s.initializeFailed.Store(true)
			return err
		}
	}
	s.version.Store(&version)
	return nil
}

// getVersion returns the revision of a request: the session's, unless its header
// names an older one.
func (s *session) getVersion(ctx *fasthttp.RequestCtx) string {
	version := core.Version20241105
	if v := s.version.Load(); v != nil {
		version = *v
	}
	if header := ctx.Request.Header.Peek(mcpheader.Version); len(header) > 0 && string(header) < version {
		return string(header)
	}
	return version
}

// acquire keeps the session in memory until release, unless it is being unloaded.
func (s *session) acquire() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != stateActive {
		return false
	}
	s.refCount++
	s.recentlyUsed = true
	return true
}

// retain is acquire for a caller that holds the session already.
func (s *session) retain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refCount++
}

func (s *session) release() {
	s.mu.Lock()
	s.refCount--
	s.lastUsed = time.Now()
	neverInitialized := s.refCount == 0 && !s.isInitialized()
	s.mu.Unlock()
	if neverInitialized {
		s.unload(stateDeleted)
	} else if s.frontend.isHandingOver() {
		s.handOver()
	}
}

// handOver unloads the session if it has no call and no request but its listener.
func (s *session) handOver() {
	s.unloadIf(func() bool {
		return len(s.calls) == 0 && !s.isHTTPSSE && (s.refCount == 0 || s.refCount == 1 && s.listener != nil)
	}, stateStored)
}

// isUnusedSince needs s.mu, which unloadIf holds for its condition.
func (s *session) isUnusedSince(t time.Time) bool {
	return s.refCount == 0 && len(s.calls) == 0 && !s.lastUsed.After(t)
}

func (s *session) isDeleted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state == stateDeleted
}

func (s *session) unload(state sessionState) {
	s.unloadIf(func() bool { return true }, state)
}

// unloadIf takes the session out of memory if the condition holds, and reports
// whether it did.
func (s *session) unloadIf(condition func() bool, state sessionState) bool {
	s.mu.Lock()
	unloads := s.state == stateActive && condition()
	if unloads {
		s.state = state
	}
	s.mu.Unlock()
	if !unloads {
		return false
	}
	// The journal is closed first, so that the errors from closing the connection
	// are not stored as the responses of calls that can be resumed.
	closeJournal := s.journal.Close
	if state == stateDeleted || !s.isInitialized() || s.isHTTPSSE {
		closeJournal = s.journal.Delete
	} else if s.hasStandaloneEvents.Load() {
		_ = s.journal.Put(recordDelivered, strconv.AppendUint(nil, s.delivered.Load(), 10)) // else it is as after a kill
	}
	if err := closeJournal(); err != nil {
		s.frontend.options.Logger.Warn("cannot close a session's journal", "error", err)
	}
	if state == stateDeleted {
		s.cancelCalls()
	}
	s.conn.Close()
	s.frontend.removeSession(s)
	close(s.unloaded)
	return true
}

// Deliver implements [core.Client].
func (s *session) Deliver(m *core.Message) {
	s.hasStandaloneEvents.Store(true)
	err := s.journal.Append(s.standaloneStream, m.Raw)
	if err == nil {
		return
	}
	s.frontend.options.Stats.Drops.Add(1)
	if m.Kind == jsonrpc.Request {
		core.Decline(s.conn, m, err.Error())
	}
}

// Checkpoint implements [core.Client].
func (s *session) Checkpoint(state []byte) {
	if err := s.journal.Put(recordCheckpoint, state); err != nil && s.journal.Err() == nil {
		s.frontend.options.Logger.Warn("cannot store a session's state", "error", err)
	}
}

// Waiting implements [core.Client].
func (s *session) Waiting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listener != nil
}

// ID implements [core.Session].
func (s *session) ID() string { return s.id }

// IsDisposable implements [core.Session].
func (s *session) IsDisposable() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.callCount <= 1 && s.refCount == 0
}

// Closed implements [core.Client]. The errors of the calls in flight are
// still to come, so the session ends only at its next request.
func (s *session) Closed(error) { s.backendClosed.Store(true) }
