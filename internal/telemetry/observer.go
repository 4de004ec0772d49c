package telemetry

import (
	"crypto/sha256"
	"encoding/hex"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// outcome is how a call ended.
type outcome uint8

const (
	outcomeOK outcome = iota
	outcomeToolError
	outcomeError
	outcomeCancelled
	outcomeInputRequired
	outcomeTask
	outcomeNotStarted
	outcomeDenied
)

var outcomeNames = [...]string{"ok", "tool_error", "error", "cancelled", "input_required", "task", "not_started", "denied"}

func (o outcome) isFailure() bool {
	return o == outcomeToolError || o == outcomeError || o == outcomeNotStarted || o == outcomeDenied
}

// classifyResponse returns the outcome of a response.
func classifyResponse(response *core.Message, isToolCall bool) outcome {
	switch {
	case response.Cancelled():
		return outcomeCancelled
	case response.Error != nil:
		return outcomeError
	}
	for key, value := range response.Members(response.Result) {
		switch name := string(jsonrpc.Text(key)); {
		case name == "resultType" && string(value) == core.ResultInputRequired:
			return outcomeInputRequired
		case !isToolCall:
		case name == "isError" && jsonrpc.IsTrue(value):
			return outcomeToolError
		case name == "resultType" && string(value) == core.ResultTask, name == "task" && jsonrpc.IsObject(value):
			return outcomeTask
		}
	}
	return outcomeOK
}

// callRecord is what the audit log, the debug log and the status say of a call.
type callRecord struct {
	server               *serverSeries
	method               *methodSeries
	tool                 []byte
	identity, clientName string
	// session and taskID give access, so only their labels are ever written.
	session string
	taskID  []byte
	started time.Time
	span    trace.Span // nil without traces
}

func (r *callRecord) isToolCall() bool { return r.method.name == core.MethodCallTool }

// appendLabel appends a short hash of a session's or task's id, or nothing for an empty id.
func appendLabel[T string | []byte](dst []byte, id T) []byte {
	if len(id) == 0 {
		return dst
	}
	var buffer [128]byte // keeps the conversion of a string off the heap
	sum := sha256.Sum256(append(buffer[:0], id...))
	return hex.AppendEncode(dst, sum[:4])
}

func formatLabel[T string | []byte](id T) string { return string(appendLabel(nil, id)) }

// recordEnd counts and logs a call. The code is a JSON-RPC error's, or nil.
func (t *Telemetry) recordEnd(r *callRecord, result outcome, code []byte, now time.Time) {
	duration := now.Sub(r.started)
	r.method.observeCall(result, duration)
	if r.isToolCall() {
		t.history.addCall(result, duration)
	}
	t.logEnd("call ended", r, result, code, now)
	if r.span != nil {
		endSpan(r.span, result, code)
	}
}

// logEnd writes the end of a call or a task to the audit log, the status and the debug log.
func (t *Telemetry) logEnd(message string, r *callRecord, result outcome, code []byte, now time.Time) {
	if t.audit != nil && r.isToolCall() {
		t.audit.writeLine(r, result, now.Sub(r.started))
	}
	if result.isFailure() {
		t.activity.addFailure(r, result, code, now)
	}
	if t.isDebugging() {
		t.logger.Debug(message, "session", formatLabel(r.session), "server", r.server.name, "method", r.method.name, "tool", string(r.tool),
			"outcome", outcomeNames[result], "duration", now.Sub(r.started).String())
	}
}

// observer is the sink of one call.
type observer struct {
	core.Sink
	callRecord
	conn *conn
	// previous and next link the calls of conn, under its lock.
	previous, next *observer
}

var observerPool = sync.Pool{New: func() any { return new(observer) }}

func acquireObserver(call core.Call, server *serverSeries, identity string) *observer {
	o := observerPool.Get().(*observer)
	o.Sink, o.server, o.identity, o.session, o.started = call.Sink, server, identity, call.Session, time.Now()
	o.method = server.findMethod(call.Request.Method)
	if name := truncateName(jsonrpc.Text(call.Request.Name)); o.isToolCall() {
		o.tool = append(o.tool, name...)
	} else if call.Request.NamesTask() {
		o.taskID = append(o.taskID, name...)
	}
	return o
}

func releaseObserver(o *observer) {
	*o = observer{tool: o.tool[:0], taskID: o.taskID[:0]}
	observerPool.Put(o)
}

// Deliver records a response before it passes it on, so that no client has a
// result that the audit log lacks.
func (o *observer) Deliver(m *core.Message) {
	sink := o.Sink
	if m.Kind != jsonrpc.Response {
		o.conn.observeTaskNotification(m)
		sink.Deliver(m)
		return
	}
	o.server.recordReachability(m.Cause)
	result := classifyResponse(m, o.isToolCall())
	if result == outcomeTask {
		o.conn.layer.startTask(&o.callRecord, m)
	} else if len(o.taskID) > 0 {
		o.conn.observeTaskResponse(&o.callRecord, m)
	}
	o.endCall(result, jsonrpc.Get(m.Error, "code"))
	sink.Deliver(m)
}

// endCall records the call and releases o.
func (o *observer) endCall(result outcome, code []byte) {
	now := time.Now()
	o.conn.removeCall(o, now)
	o.server.inFlight.Dec()
	o.conn.layer.recordEnd(&o.callRecord, result, code, now)
	releaseObserver(o)
}
