package translate

import (
	"strconv"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The members that a legacy server's results get for a modern client. Nothing
// is known of who may cache them, or for how long.
var (
	resultComplete = []byte(core.ResultComplete)
	zeroTTL        = []byte("0")
	privateScope   = []byte(`"private"`)
)

// capabilityByMethod names the client capability that each input request needs.
var capabilityByMethod = map[string]string{core.MethodElicit: "elicitation", core.MethodSample: "sampling", core.MethodListRoots: "roots"}

// toLegacyCall is a modern client's call to a legacy server, and the sink for it
// there. While it is suspended for input, it outlives the client's request.
type toLegacyCall struct {
	session     *legacySession
	token       core.CancelToken // of the call to the server
	cacheable   bool
	allowsInput bool   // its result may be input_required
	digest      uint64 // of the request, if it allows input

	mu          sync.Mutex
	sink        core.Sink // nil while suspended
	minSeverity int       // of the log messages to pass on; 0 for none
	suspension  *suspension
}

var toLegacyCallPool = sync.Pool{New: func() any { return new(toLegacyCall) }}

func acquireToLegacyCall(s *legacySession, call core.Call) *toLegacyCall {
	request := call.Request
	c := toLegacyCallPool.Get().(*toLegacyCall)
	*c = toLegacyCall{session: s, token: c.token.Renew(), sink: call.Sink, minSeverity: core.LogSeverity(request.LogLevel)}
	call.Token.PropagateTo(c.token)
	switch string(request.Method) {
	case core.MethodCallTool, core.MethodGetPrompt:
		c.allowsInput = true
	case core.MethodRead:
		c.allowsInput, c.cacheable = true, true
	case core.MethodListTools, core.MethodListPrompts, core.MethodListResources, core.MethodListTemplates, core.MethodListSkills, core.MethodGetSkill:
		c.cacheable = true
	}
	c.allowsInput = c.allowsInput && s.capabilityKey != "{}"
	if c.allowsInput {
		c.digest = computeDigest(request)
	}
	return c
}

func releaseToLegacyCall(c *toLegacyCall) {
	c.session, c.sink = nil, nil
	toLegacyCallPool.Put(c)
}

func (s *legacySession) startCall(call core.Call) error {
	request, c := call.Request, acquireToLegacyCall(s, call)
	scratch := core.AcquireScratch()
	defer core.ReleaseScratch(scratch)
	// A server of both eras would take these keys for a modern request.
	scratch.Value = jsonrpc.AppendObject(scratch.Value, request.Meta,
		jsonrpc.NewMember(core.MetaVersion, nil), jsonrpc.NewMember(core.MetaCapabilities, nil),
		jsonrpc.NewMember(core.MetaClientInfo, nil), jsonrpc.NewMember(core.MetaLogLevel, nil))
	var task []byte
	call.Session, call.Sink, call.Token = "", c, c.token
	if s.requiresTask(request) {
		task, call.Sink = core.EmptyObject, taskResultSink{c}
	}
	call.Request = scratch.With(request,
		jsonrpc.NewMember("_meta", omitIfEmpty(scratch.Value)), jsonrpc.NewMember("inputResponses", nil), jsonrpc.NewMember("task", task))
	return s.conn.Call(call)
}

func (*toLegacyCall) Checkpoint(*core.Message) {}

func (c *toLegacyCall) Deliver(m *core.Message) {
	switch {
	case m.Kind == jsonrpc.Request && c.allowsInput && c.session.clientsDeclare(capabilityByMethod[string(m.Method)]):
		c.addInputRequest(m)
	case m.Kind == jsonrpc.Request:
		core.Decline(c.session.conn, m, "the client has not declared that capability, or its request cannot carry input")
	case m.Is(core.MethodCancelled):
		c.withdrawInputRequest(m.RequestID)
	case m.Kind == jsonrpc.Notification:
		c.deliverNotification(m)
	case c.suspension != nil: // only deliveries set it, and they are made one at a time
		c.session.callCount.Add(-1)
		c.setResponse(m)
	default:
		c.session.callCount.Add(-1)
		c.deliverResponse(c.sink, m)
		releaseToLegacyCall(c)
	}
}

// deliverNotification passes on progress or a log message, or buffers it while the call is suspended.
func (c *toLegacyCall) deliverNotification(m *core.Message) {
	c.mu.Lock()
	sink := c.sink
	shouldDeliver := m.Is(core.MethodProgress) ||
		m.Is(core.MethodLog) && c.minSeverity > 0 && core.LogSeverity(m.Get(m.Params, "level")) >= c.minSeverity
	if shouldDeliver && sink == nil {
		c.suspension.bufferNotification(m)
	}
	c.mu.Unlock()
	if shouldDeliver && sink != nil {
		sink.Deliver(m)
	}
}

// deliverResponse passes on a legacy response in its modern form.
func (c *toLegacyCall) deliverResponse(sink core.Sink, m *core.Message) {
	if m.Error != nil {
		sink.Deliver(c.translateError(m))
		return
	}
	var meta, ttl, scope []byte
	_ = m.Pick(m.Result, jsonrpc.NewField("_meta", &meta), jsonrpc.NewField("ttlMs", &ttl), jsonrpc.NewField("cacheScope", &scope)) // a result may have any keys
	if c.cacheable && ttl == nil {
		ttl = zeroTTL
	}
	if c.cacheable && scope == nil {
		scope = privateScope
	}
	scratch := core.AcquireScratch()
	defer core.ReleaseScratch(scratch)
	scratch.Value = jsonrpc.AppendObject(scratch.Value, meta,
		jsonrpc.NewMember(core.MetaServerInfo, c.session.serverInfo), jsonrpc.NewMember(core.MetaRelatedTask, nil))
	sink.Deliver(scratch.MoveWith(m, jsonrpc.NewMember("resultType", resultComplete),
		jsonrpc.NewMember("ttlMs", ttl), jsonrpc.NewMember("cacheScope", scope), jsonrpc.NewMember("_meta", scratch.Value)))
}

// translateError replaces the error codes that the modern era forbids.
func (c *toLegacyCall) translateError(m *core.Message) *core.Message {
	err := m.Err()
	switch err.Code {
	case core.CodeResourceNotFound:
		err.Code = jsonrpc.CodeInvalidParams
	case core.CodeURLElicitationRequired:
		// The call is over, and the client's retry is a new one, as the server expects.
		var requests []inputrequest.Request
		for params := range jsonrpc.Elements(jsonrpc.Get(err.Data, "elicitations")) {
			requests = append(requests, buildModernRequest("url-"+strconv.Itoa(len(requests)), core.MethodElicit, params))
		}
		if c.allowsInput && requests != nil && c.session.clientsDeclare("elicitation", "url") {
			return core.NewResult(inputrequest.Result{Requests: requests}.Encode())
		}
		err.Code = jsonrpc.CodeInternal
	default:
		return m
	}
	return core.NewError(err)
}

func buildModernRequest(key, method string, params []byte) inputrequest.Request {
	return inputrequest.Request{Key: key, Method: method, Params: jsonrpc.AppendObject(nil, params, jsonrpc.NewMember("elicitationId", nil))}
}
