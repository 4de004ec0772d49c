package load

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"strconv"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// a2aCaller sends a message, and resumes by subscribing to its task. A2A has no
// replay: a subscription starts with a snapshot, so a status that passed during
// a break is no loss, but a piece of an artifact is. "bridge mcp2a2a" does
// replay from Last-Event-ID, so every step of its progress is required.
type a2aCaller struct {
	*checker
	tool          string
	tenant        []byte
	head          string
	sendTemplate  template
	resumeRequest []byte

	task       []byte // its id, as JSON
	cursor     []byte // the id of the last event, if events have ids
	taskEnded  bool   // the agent refused to subscribe, so the task is to be fetched
	resuming   bool   // the next event must be a snapshot
	maySkip    bool   // progress may skip ahead, over a break
	snapshot   uint64 // the hash of the last event, if that was the task
	artifact   []byte // the id of the first artifact
	resultText []byte // its text so far, as an unclosed JSON string

	message jsonrpc.Message
	event   a2a.Event
}

func newA2ACaller(e *endpoint, o *Options, spec *callSpec, c *checker) *a2aCaller {
	a := &a2aCaller{checker: c, tool: o.Tool, tenant: spec.tenant, head: e.formatRequestHead("POST") + a2a.VersionHeader + ": " + a2a.V1.String() + "\r\n"}
	op, part := a2a.Send, a2a.NewTextPart(o.Text)
	if o.cutsStreams() || spec.steps > 0 && spec.canStream {
		op = a2a.Stream
	}
	if o.Tool != "" {
		part = a.newToolPart(string(spec.arguments))
	}
	a.sendTemplate = newTemplate(a.formatSend(op, Placeholder, part))
	return a
}

func (a *a2aCaller) newToolPart(arguments string) a2a.Part {
	return a2a.Part{Kind: a2a.DataPart, Value: fmt.Appendf(nil, `{"tool":%s,"arguments":%s}`, jsonrpc.String(a.tool), arguments)}
}

func (a *a2aCaller) formatSend(op a2a.Op, id string, part a2a.Part) []byte {
	message := a2a.Message{ID: jsonrpc.String(rand.Text() + id), Role: a2a.User, Parts: []a2a.Part{part}}
	return a.appendRequest(nil, []byte(id), &a2a.Request{Op: op, Message: message})
}

func (a *a2aCaller) formatToolCall(arguments string) []byte {
	return a.formatSend(a2a.Send, "-"+string(a.id), a.newToolPart(arguments))
}

func (a *a2aCaller) appendRequest(dst, id []byte, r *a2a.Request) []byte {
	body := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"method":%q,"params":`, id, r.Op.Method(a2a.V1))
	r.Tenant = a.tenant
	head := a.head
	if r.Op == a2a.Subscribe && len(a.cursor) > 0 {
		head += "Last-Event-ID: " + string(a.cursor) + "\r\n"
	}
	return appendPost(dst, head, append(r.AppendParams(body, a2a.V1), '}'))
}

func (a *a2aCaller) start() []byte {
	a.task, a.cursor, a.artifact, a.resultText = a.task[:0], a.cursor[:0], a.artifact[:0], append(a.resultText[:0], '"')
	a.taskEnded, a.resuming, a.maySkip, a.snapshot = false, false, false, 0
	return a.sendTemplate.render(a.id)
}

func (a *a2aCaller) position() []byte { return jsonrpc.Text(a.task) }

func (a *a2aCaller) resume() []byte {
	request := a2a.Request{Op: a2a.Subscribe, TaskID: a.task}
	if a.taskEnded {
		request.Op = a2a.Get
	}
	a.resuming = true
	a.resumeRequest = a.appendRequest(a.resumeRequest[:0], a.id, &request)
	return a.resumeRequest
}

func (a *a2aCaller) receive(e sse.Event) (advanced bool) {
	if len(e.ID) > 0 {
		a.cursor = append(a.cursor[:0], e.ID...)
	}
	if len(e.Data) == 0 {
		return false
	}
	a.counts.Events++
	err := a.message.Parse(e.Data)
	if err == nil && a.message.Error != nil {
		return a.receiveError(a.message.Err())
	}
	if err == nil {
		err = a.event.Read(a.message.Result)
	}
	switch {
	case err != nil:
		a.addFault(&a.counts.Altered, "the event %.100q is not A2A: %v", e.Data, err)
	case !a.isOwnID("id", a.message.ID):
	case len(a.task) > 0 && a.event.ID != nil && !matchesJSON(a.event.ID, a.task):
		a.addFault(&a.counts.Foreign, "an event came for another task, %.100q", jsonrpc.Text(a.event.ID))
	default:
		a.receiveEvent(&a.event)
		return a.hasAdvanced()
	}
	return true
}

// hasAdvanced reports whether the latest event is more than the same snapshot again,
// which a task that is stuck gives to every subscription.
func (a *a2aCaller) hasAdvanced() bool {
	last := a.snapshot
	a.snapshot = 0
	if a.event.Kind == a2a.TaskEvent && !a.ended {
		a.snapshot = maphash.Bytes(hashSeed, a.message.Result)
	}
	return a.snapshot == 0 || a.snapshot != last
}

func (a *a2aCaller) receiveError(e *jsonrpc.Error) (advanced bool) {
	switch {
	case !a.resuming:
		a.recordError(e.Message)
	case e.Code == a2a.CodeUnsupported && !a.taskEnded:
		a.taskEnded = true
	case e.Code == jsonrpc.CodeInternal:
		return false // worth another try
	default:
		a.recordLoss(fmt.Errorf("resuming got the error %d, %.200q", e.Code, e.Message))
	}
	return true
}

func (a *a2aCaller) receiveEvent(e *a2a.Event) {
	if a.resuming && e.Kind != a2a.TaskEvent {
		a.addFault(&a.counts.Lost, "a subscription began without a snapshot of the task")
	}
	if len(a.task) == 0 {
		a.task = append(a.task, e.ID...)
	}
	switch e.Kind {
	case a2a.MessageEvent:
		a.appendText(e.Message.Parts)
		e.Status.State, a.maySkip = a2a.Completed, true
	case a2a.TaskEvent:
		if a.resuming {
			a.maySkip = a.maySkip || len(a.cursor) == 0
		} else {
			a.maySkip = e.Status.State.EndsStream() || e.Status.Message.ProgressParams() != nil
		}
		if len(e.Artifacts) > 0 {
			a.artifact = a.artifact[:0]
			a.receiveArtifact(&e.Artifacts[0], false)
		}
	case a2a.ArtifactEvent:
		if a.ended {
			a.addFault(&a.counts.Reordered, "an artifact came after the task's end")
		}
		a.receiveArtifact(&e.Artifact, e.Append)
	case a2a.StatusEvent:
		a.receiveStatus(&e.Status.Message)
	}
	a.resuming = false
	if state := e.Status.State; state == a2a.Completed {
		a.recordResult(append(a.resultText, '"'), nil)
	} else if state.EndsStream() {
		a.recordError(fmt.Sprintf("the task is %v: %s", state, a2a.JoinText(e.Status.Message.Parts)))
	}
}

func (a *a2aCaller) receiveArtifact(artifact *a2a.Artifact, appended bool) {
	if len(a.artifact) == 0 {
		a.artifact = append(a.artifact, artifact.ID...)
	}
	if bytes.Equal(artifact.ID, a.artifact) {
		if !appended {
			a.resultText = a.resultText[:1]
		}
		a.appendText(artifact.Parts)
	}
}

func (a *a2aCaller) appendText(parts []a2a.Part) {
	for _, part := range parts {
		if part.Kind == a2a.TextPart {
			a.resultText = append(a.resultText, part.Value[1:len(part.Value)-1]...)
		}
	}
}

// receiveStatus checks the progress that "bridge mcp2a2a" carries in a status.
func (a *a2aCaller) receiveStatus(m *a2a.Message) {
	params := m.ProgressParams()
	if !a.isNewEvent(m.ID) || params == nil {
		return
	}
	value, _ := strconv.ParseFloat(string(jsonrpc.Get(params, "progress")), 64)
	if a.maySkip {
		a.skipSteps(int(value) - 1)
	}
	a.receiveProgress(params)
	a.maySkip = false
}

func (a *a2aCaller) finish() {
	if a.maySkip || !a.hasProgress {
		a.skipSteps(a.steps)
	}
	a.countGaps()
}
