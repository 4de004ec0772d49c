package load

import (
	"bytes"
	"fmt"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// mcpCaller calls a tool, and resumes with Last-Event-ID.
type mcpCaller struct {
	*checker
	session        *session
	tool, postHead string
	call           template
	getHead        string
	get            []byte
	cursor         []byte // the id of the last event
	resumed        bool
	message        jsonrpc.Message
	// before and after lie around the value in the call's last good progress
	// event. One that differs only there need not be parsed again, which keeps a
	// long stream cheaper to check than to relay.
	before, after []byte
}

func newMCPCaller(s *session, e *endpoint, tool string, p *callSpec, c *checker) *mcpCaller {
	params := fmt.Sprintf(`"name":%s,"arguments":%s,`, jsonrpc.String(tool), p.arguments)
	head := bytes.NewBufferString(e.formatRequestHead("POST") + s.formatHeaders(core.MethodCallTool))
	if s.modern {
		fmt.Fprintf(head, "%s: %s\r\n", mcpheader.Name, mcpheader.Encode([]byte(tool)))
		for name, value := range p.headerParams.Headers(p.arguments) {
			fmt.Fprintf(head, "%s: %s\r\n", name, value)
		}
	}
	return &mcpCaller{
		checker: c, session: s, tool: tool, postHead: head.String(),
		call:    newTemplate(appendPost(nil, head.String(), s.formatRequest(Placeholder, core.MethodCallTool, params))),
		getHead: e.formatRequestHead("GET") + s.formatHeaders("") + "Accept: text/event-stream\r\nLast-Event-ID: ",
	}
}

func (m *mcpCaller) start() []byte {
	m.cursor, m.before, m.resumed = m.cursor[:0], m.before[:0], false
	return m.call.render(m.id)
}

func (m *mcpCaller) formatToolCall(arguments string) []byte {
	params := fmt.Sprintf(`"name":%s,"arguments":%s,`, jsonrpc.String(m.tool), arguments)
	return appendPost(nil, m.postHead, m.session.formatRequest("-"+string(m.id), core.MethodCallTool, params))
}

func (m *mcpCaller) position() []byte { return m.cursor }

func (m *mcpCaller) resume() []byte {
	m.resumed = true
	m.get = append(append(append(m.get[:0], m.getHead...), m.cursor...), "\r\n\r\n"...)
	return m.get
}

func (m *mcpCaller) receive(e sse.Event) (advanced bool) {
	advanced = len(m.cursor) == 0 && len(e.ID) > 0
	if len(e.ID) > 0 {
		m.cursor = append(m.cursor[:0], e.ID...)
	}
	if len(e.Data) == 0 { // it only gives a cursor, perhaps the same again
		return advanced
	}
	m.counts.Events++
	if !m.isNewEvent(e.ID) {
		return false
	}
	if step, ok := m.matchLastProgress(e.Data); ok {
		m.checkProgress(float64(step))
		return true
	}
	switch err := m.message.Parse(e.Data); {
	case err != nil:
		m.addFault(&m.counts.Altered, "the event %.100q is not JSON-RPC: %v", e.Data, err)
	case m.message.Kind == jsonrpc.Response:
		m.receiveResponse()
	case m.message.Is(core.MethodProgress):
		if !m.isOwnID("progress token", jsonrpc.Get(m.message.Params, "progressToken")) {
			break
		}
		if value := m.receiveProgress(m.message.Params); value != nil {
			before, after := jsonrpc.Around(m.message.Raw, value)
			m.before, m.after = append(m.before[:0], before...), append(m.after[:0], after...)
		}
	}
	return true
}

func (m *mcpCaller) matchLastProgress(data []byte) (step int, ok bool) {
	data, starts := bytes.CutPrefix(data, m.before)
	data, ends := bytes.CutSuffix(data, m.after)
	if len(m.before) == 0 || !starts || !ends {
		return 0, false
	}
	step, err := fasthttp.ParseUint(data)
	return step, err == nil
}

func (m *mcpCaller) receiveResponse() {
	response := &m.message
	// An error that names no call is about the request that it came in response to.
	switch lacksID := response.Error != nil && (response.ID == nil || jsonrpc.IsNull(response.ID)); {
	case lacksID && m.resumed && !m.ended:
		m.recordLoss(fmt.Errorf("resuming got the error %.200q", response.Err().Message))
	case !lacksID && !m.isOwnID("id", response.ID):
	case response.Error != nil:
		m.recordError(response.Err().Message)
	default:
		m.receiveResult(response.Result)
	}
}

func (m *mcpCaller) receiveResult(result []byte) {
	var content, data, isError, resultType []byte
	_ = m.message.Pick(result, field("content", &content), field("structuredContent", &data),
		field("isError", &isError), field("resultType", &resultType))
	switch text := jsonrpc.Get(firstElement(content), "text"); {
	case jsonrpc.IsTrue(isError):
		m.recordError(string(jsonrpc.Text(text)))
	case resultType != nil && string(resultType) != `"complete"`:
		m.recordError("the result is of type " + string(jsonrpc.Text(resultType)))
	default:
		m.recordResult(text, data)
	}
}

func (m *mcpCaller) finish() { m.countGaps() }

func field(key string, value *[]byte) jsonrpc.Field { return jsonrpc.Field{Key: key, Value: value} }

// firstElement returns the first element of an array, or nil.
func firstElement(array []byte) []byte {
	for element := range jsonrpc.Elements(array) {
		return element
	}
	return nil
}
