package merge

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// entryConn is the state that one client's connection has for one entry.
type entryConn struct {
	*entry
	owner  *conn
	ctx    context.Context // ends with the connection, or the entry's removal
	cancel context.CancelFunc

	connectMu   sync.Mutex
	upstream    atomic.Pointer[upstream]
	lastFailure atomic.Pointer[failure]
	// backgroundQueries holds the keys of the running queries that nothing waits for.
	backgroundQueries sync.Map
	// lastLists stand in for the entry's lists while it does not respond.
	lastLists [listKindCount]atomic.Pointer[core.List]
	// omitted marks each list that was last served without the entry.
	omitted [listKindCount]atomic.Bool
}

// upstream is one attempt to connect to an entry, and that connection's [core.Client].
type upstream struct {
	*entryConn
	ctx            context.Context
	fail           context.CancelCauseFunc
	needsHandshake bool

	// Each channel is closed once the field after it is set, or never.
	connected        chan struct{}
	conn             core.LateConn
	initialized      chan struct{}
	initializeResult []byte
	ready            chan struct{} // for the client's calls

	extensions atomic.Pointer[[]byte] // from its last server/discover
	used       atomic.Bool            // it has carried a call of the client's
	catalogs   [listKindCount]*core.Catalog
}

func newEntryConn(owner *conn, e *entry) *entryConn {
	c := &entryConn{entry: e, owner: owner}
	c.ctx, c.cancel = context.WithCancel(owner.ctx)
	return c
}

// ensureUpstream returns the current attempt, or starts one if the last has failed.
func (e *entryConn) ensureUpstream() *upstream {
	e.connectMu.Lock()
	defer e.connectMu.Unlock()
	if u := e.upstream.Load(); u != nil && (u.ctx.Err() == nil || e.ctx.Err() != nil) {
		return u
	}
	caller := e.owner.caller
	caller.Checkpoint = e.owner.session.findEntryState(e.entry).State
	u := &upstream{
		entryConn: e, needsHandshake: caller.Era == core.Legacy && caller.Checkpoint == nil,
		connected: make(chan struct{}), initialized: make(chan struct{}), ready: make(chan struct{}),
	}
	u.ctx, u.fail = context.WithCancelCause(e.ctx)
	for i, kind := range listKinds {
		u.catalogs[i] = core.NewCatalog(&u.conn, caller.Era, core.CatalogOptions{Kind: kind, Client: u})
	}
	e.upstream.Store(u)
	go func() {
		if err := u.connect(caller); err != nil {
			u.Closed(err)
		}
	}()
	return u
}

func (u *upstream) connect(caller core.Caller) (err error) {
	u.conn.Conn, err = u.Server.Connect(u.ctx, caller, u)
	if err != nil {
		return err
	}
	context.AfterFunc(u.ctx, u.conn.Close)
	close(u.connected)
	if u.needsHandshake {
		err = u.replayHandshake()
	} else {
		close(u.initialized)
	}
	if err == nil {
		close(u.ready)
	}
	return err
}

// replayHandshake repeats to the entry what the client has told the merged server.
func (u *upstream) replayHandshake() (err error) {
	session := &u.owner.session
	params := session.copyState().Initialize
	if params == nil {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "the session has not been initialized")
	}
	u.initializeResult, err = u.doRequest(core.NewRequest(core.MethodInitialize, params))
	if err != nil {
		return err
	}
	session.updateEntryState(u.entry, false, func(state *entryState) {
		state.Extensions = jsonrpc.Get(u.initializeResult, "capabilities", "extensions")
	})
	close(u.initialized)
	// A server may send input requests from here on, so the client must be ready too.
	if err := u.waitFor(u.ctx, session.initialized); err != nil {
		return err
	}
	if err := u.conn.Send(core.NewNotification(core.MethodInitialized, nil)); err != nil {
		return err
	}
	u.replayLogLevel()
	return nil
}

func (u *upstream) replayLogLevel() {
	if params := u.owner.session.copyState().Level; params != nil {
		_, _ = u.doRequest(core.NewRequest(core.MethodSetLevel, params)) // a server that does not log has no level to set
	}
}

func (u *upstream) discover(request *core.Message) ([]byte, error) {
	result, err := u.doRequest(request)
	if err == nil {
		u.extensions.Store(new(jsonrpc.Get(result, "capabilities", "extensions")))
	}
	return result, err
}

// doRequest makes a call that may outlast the client's request, up to [core.RequestTimeout].
func (u *upstream) doRequest(request *core.Message) ([]byte, error) {
	ctx, cancel := core.WithRequestTimeout(u.ctx)
	defer cancel()
	return core.DoForClient(ctx, u.conn, u, request)
}

func (u *upstream) waitFor(ctx context.Context, signal <-chan struct{}) error {
	if wait.IsClosed(signal) {
		return nil
	}
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
	case <-u.ctx.Done():
	}
	return u.wrapEntryError(cmp.Or(context.Cause(u.ctx), context.Cause(ctx)))
}

var errDraining = fmt.Errorf("%w: the entry is being replaced", core.ErrBusy)

// forward passes on a call whose request is in the entry's own names.
func (u *upstream) forward(ctx context.Context, call core.Call) error {
	if err := u.waitFor(ctx, u.ready); err != nil {
		return err
	}
	u.used.Store(true)
	u.inFlight.Add(1) // before the check, so that a drain misses no call
	err := errDraining
	if !u.draining.Load() || call.Request.ContinuesWork() {
		call.Sink = acquireSink(u, call)
		err = u.conn.Call(call)
	}
	if err != nil {
		u.inFlight.Add(-1)
		return u.wrapEntryError(err)
	}
	return nil
}

// wrapEntryError names the entry in an error. That its connection is closed must
// not read as if the merged one were.
func (u *upstream) wrapEntryError(err error) error {
	if errors.Is(err, core.ErrClosed) {
		u.fail(err)
		err = errors.New(err.Error())
	}
	return fmt.Errorf("%s: %w", u.Name, err)
}

// observeListChange invalidates the lists whose change m announces.
func (u *upstream) observeListChange(m *core.Message) {
	for _, catalog := range u.catalogs {
		catalog.Observe(m)
	}
}

// Deliver implements [core.Client].
func (u *upstream) Deliver(m *core.Message) {
	u.observeListChange(m)
	u.owner.client.Deliver(u.prefixTasks(m))
}

// Checkpoint implements [core.Client].
func (u *upstream) Checkpoint(checkpoint []byte) {
	if u.ctx.Err() == nil {
		// What a client's call did is saved before its response.
		u.owner.session.updateEntryState(u.entry, u.used.Load(), func(state *entryState) { state.State = bytes.Clone(checkpoint) })
	}
}

// Waiting implements [core.Client].
func (u *upstream) Waiting() bool { return u.owner.client.Waiting() }

// Closed implements [core.Client]. The next use of the entry starts a new attempt.
func (u *upstream) Closed(cause error) {
	if !wait.IsClosed(u.ready) {
		u.Checkpoint(nil) // clear the checkpoint, which may have caused the failure
	}
	u.fail(cause)
}
