package http2stdio

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// readMessages handles the host's messages in order, and returns nil at their end.
func (h *host) readMessages(in io.Reader) error {
	lines := jsonrpc.NewLineReader(in, h.maxMessage)
	defer lines.Release()
	m := new(core.Message)
	for h.ctx.Err() == nil {
		line, err := lines.Next()
		switch {
		case errors.Is(err, jsonrpc.ErrTooLarge):
			h.rejectMessage(line, jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "the message is over the limit of %d bytes (--max-message)", h.maxMessage), nil)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("read from the host: %w", err)
		case len(bytes.TrimSpace(line)) > 0:
			h.handleLine(m, line)
		}
	}
	return nil
}

func (h *host) handleLine(m *core.Message, line []byte) {
	if !jsonrpc.IsBatch(line) {
		h.handleMessage(m, line, nil)
		return
	}
	data, err := jsonrpc.Validate(line)
	if err != nil {
		h.rejectMessage(jsonrpc.Outline(line), err, nil)
		return
	}
	b, size := &batch{out: h.out, pending: 1}, 0
	for range jsonrpc.Elements(data) {
		size++
	}
	if size == 0 || size > maxCalls {
		h.rejectMessage(nil, jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "a batch must have 1 to %d messages", maxCalls), nil)
		return
	}
	for element := range jsonrpc.Elements(data) {
		h.handleMessage(m, element, b)
	}
	b.finishPending()
}

// handleMessage handles one message, which is part of b unless b is nil.
func (h *host) handleMessage(m *core.Message, data []byte, b *batch) {
	if err := m.ParseFromClient(data); err != nil {
		h.rejectMessage(jsonrpc.Outline(data), err, b)
		return
	}
	if m.Kind == jsonrpc.Response {
		h.forwardResponse(m)
		return
	}
	h.waitForHandshake()
	switch {
	case m.Kind == jsonrpc.Request:
		if err := h.startCall(m, b); err != nil {
			h.writeError(b, m.ID, err)
		}
	case m.Is(core.MethodCancelled):
		reason := jsonrpc.Text(jsonrpc.Get(m.Params, "reason"))
		// A host that gave several calls one id cannot distinguish their responses
		// either, so this cancels all of them.
		h.cancelCalls(h.calls.withID(string(m.RequestID)), string(reason), nil)
	default:
		h.sendToServer(h.detectEra(m), m)
	}
}

// waitForHandshake keeps a script that writes all its lines at once from
// overtaking its own initialize.
func (h *host) waitForHandshake() {
	if h.handshakeDone == nil {
		return
	}
	select {
	case <-h.handshakeDone:
		h.handshakeDone = nil
	case <-h.ctx.Done():
	}
}

func (h *host) forwardResponse(m *core.Message) {
	h.removeInputRequest(m.ID)
	h.sendToServer(core.Legacy, m)
}

// detectEra returns a message's era from its _meta. Within a session, a message
// that names a legacy revision there is legacy.
func (h *host) detectEra(m *core.Message) core.Era {
	if m.Version == nil {
		if m.Is(core.MethodDiscover) || m.Is(core.MethodListen) {
			return core.Modern
		}
		return core.Legacy
	}
	if core.IsLegacyVersion(string(jsonrpc.Text(m.Version))) && (m.Is(core.MethodInitialize) || h.findConn(core.Legacy) != nil) {
		return core.Legacy
	}
	return core.Modern
}

// rejectMessage sends an error for a message that cannot be forwarded, given its
// [jsonrpc.Outline]: to the server if it was a response, and otherwise to the host.
func (h *host) rejectMessage(outline []byte, cause error, b *batch) {
	h.log.Warn("rejected a message from the host", "error", cause)
	var m core.Message
	_ = m.Parse(outline) // the members that it could read are enough
	switch m.Kind {
	case jsonrpc.Response:
		err := jsonrpc.Errorf(jsonrpc.CodeInternal, "the host's response was rejected: %v", cause)
		h.forwardResponse(core.NewError(err).WithID(m.ID))
	case jsonrpc.Notification:
	default:
		h.writeError(b, m.ID, cause)
	}
}

func (h *host) writeError(b *batch, id []byte, err error) {
	h.writeResponse(b, jsonrpc.AppendError(nil, id, jsonrpc.AsError(err)))
}

// writeResponse writes a response, or adds it to b unless b is nil.
func (h *host) writeResponse(b *batch, raw []byte, edits ...jsonrpc.Edit) {
	if b != nil {
		b.addResponse(raw, edits...)
		return
	}
	h.out.writeLine(raw, edits...)
}
