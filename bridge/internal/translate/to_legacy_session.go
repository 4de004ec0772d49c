package translate

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// legacySession is a session that a pool holds with a legacy server for its
// modern clients, and that session's [core.Client].
type legacySession struct {
	core.NopClient
	pool          *identityPool
	capabilityKey string
	ctx           context.Context // ends with the session
	cancel        context.CancelFunc
	conn          core.LateConn
	catalog       *core.Catalog
	enableLogs    sync.Once
	// callCount counts calls in flight. It is negative once the session is closed for being idle.
	callCount atomic.Int64

	serverCapabilities, serverInfo, instructions []byte
}

func (p *identityPool) openSession(capabilities []byte) (*legacySession, error) {
	if err := p.sessions.makeRoom(); err != nil {
		return nil, err
	}
	s := &legacySession{pool: p, capabilityKey: session.CapabilityKey(capabilities)}
	s.ctx, s.cancel = context.WithCancel(p.ctx)
	s.catalog = core.NewCatalog(&s.conn, core.Legacy, core.CatalogOptions{})
	conn, result, err := s.connectShared(s.ctx, s)
	if err != nil {
		s.cancel()
		return nil, err
	}
	s.conn.Conn = conn
	s.serverCapabilities, s.serverInfo, s.instructions = jsonrpc.Get(result, "capabilities"), jsonrpc.Get(result, "serverInfo"), jsonrpc.Get(result, "instructions")
	p.sessions.add(s)
	return s, nil
}

// connectShared returns an initialized connection, which ends with ctx, to the
// server that all such connections of s share, and the result of initialize.
func (s *legacySession) connectShared(ctx context.Context, client core.Client) (core.Conn, []byte, error) {
	caller := core.Caller{Identity: s.pool.caller.Identity, Env: s.pool.caller.Env, Shared: true}
	conn, err := s.pool.next.Connect(ctx, caller, client)
	if err != nil {
		return nil, nil, err
	}
	context.AfterFunc(ctx, conn.Close)
	result, err := core.Initialize(ctx, conn, jsonrpc.Object(
		jsonrpc.NewMember("protocolVersion", jsonrpc.String(core.Version20251125)),
		jsonrpc.NewMember("capabilities", []byte(s.capabilityKey))))
	return conn, result, err
}

func (s *legacySession) close() {
	s.pool.sessions.remove(s)
	s.cancel()
}

func (s *legacySession) closeIfIdle() bool {
	idle := s.callCount.CompareAndSwap(0, math.MinInt64/2)
	if idle {
		s.close()
	}
	return idle
}

func (s *legacySession) Closed(error) { s.close() }

func (s *legacySession) Deliver(m *core.Message) { s.catalog.Observe(m) }

// clientsDeclare reports whether the session's clients have the capability at a path.
func (s *legacySession) clientsDeclare(path ...string) bool {
	return jsonrpc.Get([]byte(s.capabilityKey), path...) != nil
}

func (s *legacySession) forward(call core.Call) error {
	request := call.Request
	switch string(request.Method) {
	case core.MethodDiscover:
		return core.Respond(call, s.buildDiscovery())
	case core.MethodInitialize, core.MethodPing, core.MethodSetLevel, core.MethodSubscribe, core.MethodUnsubscribe,
		core.MethodGetTask, core.MethodCancelTask, core.MethodTaskResult, core.MethodListTasks:
		return core.Rejectf(call, jsonrpc.CodeMethodNotFound, "this server has no method %s under %s", request.Method, core.Version20260728)
	case core.MethodListen:
		return s.serveListen(call)
	}
	switch {
	case request.RequestState != nil:
		return core.Reject(call, core.ErrUnknownRequestState)
	case request.LogLevel != nil && core.LogSeverity(request.LogLevel) == 0:
		return core.Rejectf(call, jsonrpc.CodeInvalidParams, "%.40s is not a log level", request.LogLevel)
	case request.LogLevel != nil:
		s.enableLogs.Do(s.setDebugLevel)
	}
	err := core.ErrClosed
	if s.callCount.Add(1) > 0 {
		err = s.startCall(call)
	}
	if err != nil {
		s.callCount.Add(-1)
	}
	if errors.Is(err, core.ErrClosed) {
		s.close()
	}
	return err
}

func (s *legacySession) buildDiscovery() []byte {
	return jsonrpc.Object(
		jsonrpc.NewMember("resultType", resultComplete),
		jsonrpc.NewMember("supportedVersions", []byte(core.SupportedVersions)),
		jsonrpc.NewMember("capabilities", session.RemoveTaskCapabilities(s.serverCapabilities)),
		jsonrpc.NewMember("instructions", s.instructions),
		jsonrpc.NewMember("ttlMs", zeroTTL),
		jsonrpc.NewMember("cacheScope", privateScope),
		jsonrpc.NewMember("_meta", jsonrpc.Object(jsonrpc.NewMember(core.MetaServerInfo, s.serverInfo))))
}

// setDebugLevel has the server log everything; each call takes what it asked for.
func (s *legacySession) setDebugLevel() {
	if jsonrpc.Get(s.serverCapabilities, "logging") != nil {
		ctx, cancel := context.WithTimeout(s.ctx, probeExclusiveTime)
		defer cancel()
		_, _ = core.Do(ctx, s.conn, core.NewRequest(core.MethodSetLevel, []byte(`{"level":"debug"}`))) // if rejected, the server's default level holds
	}
}
