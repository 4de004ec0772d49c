package remote

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/redact"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// dispatchPayload handles a message or, from a 2025-03-26 server, a batch of
// them. If overflowed, the payload is in r.large instead of data.
func (r *responseReader) dispatchPayload(data []byte, overflowed bool) {
	if r.large.oversized != nil {
		r.rejectMessage(r.large.oversized.Bytes(), errTooLarge)
		return
	}
	if overflowed {
		data = r.large.buffer.Bytes()
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return
	}
	data = r.session.sanitizer.Sanitize(data)
	if !jsonrpc.IsBatch(data) {
		r.dispatchMessage(data)
		return
	}
	batch, err := jsonrpc.Validate(data)
	if err != nil {
		r.rejectMessage(jsonrpc.Outline(data), err)
		return
	}
	for element := range jsonrpc.Elements(batch) {
		r.dispatchMessage(element)
	}
}

func (r *responseReader) dispatchMessage(data []byte) {
	s, m := r.session, &r.message
	if err := m.Parse(data); err != nil {
		r.rejectMessage(jsonrpc.Outline(data), err)
		return
	}
	if m.Kind == jsonrpc.Request && s.era == core.Modern {
		// Such a server may be sent no response, and would wait for one for ever.
		if !m.Is(core.MethodPing) {
			r.call.fail(newUnknownOutcomeError(fmt.Errorf("the server sent the request %.100q, which MCP %s forbids", m.Method, core.Version20260728)))
		}
		return
	}
	var via core.CallID
	if r.call != nil {
		via = r.call.id
	}
	if s.toolHeaders != nil {
		s.toolHeaders.catalog.Observe(m)
	}
	m = r.redactDiagnostics(m)
	if c := r.findRespondedCall(m); c != nil {
		m = c.recordResponse(m)
	}
	s.mux.Receive(m, via)
}

// redactDiagnostics removes our credentials from an error, a tool's error result
// or a log message, in which servers quote the request that they received.
func (r *responseReader) redactDiagnostics(m *core.Message) *core.Message {
	diagnostics := m.Error
	if m.Is(core.MethodLog) {
		diagnostics = m.Params
	} else if string(m.Get(m.Result, "isError")) == "true" {
		diagnostics = m.Result
	}
	if diagnostics == nil || r.sent == nil {
		return m
	}
	// A short path segment, such as /files, is more likely part of the message than a key.
	urlSecrets := slices.DeleteFunc(httpclient.URLSecrets(r.sent.URL), func(s redact.Secret) bool { return s.Value[0] == '/' })
	redactor := redact.New(append(httpclient.HeaderSecrets(r.sent.Header), urlSecrets...)...)
	var edits []jsonrpc.Edit
	for _, value := range jsonrpc.Members(diagnostics) { // the names of its members stay
		if redacted := redactor.JSON(value); !bytes.Equal(redacted, value) {
			edits = append(edits, jsonrpc.Edit{Old: value, New: redacted})
		}
	}
	if edits == nil {
		return m
	}
	return core.NewMessage(copyWithEdits(m.Raw, edits...))
}

// findRespondedCall returns the call that m is the response to, or nil.
func (r *responseReader) findRespondedCall(m *core.Message) *call {
	if m.Kind != jsonrpc.Response {
		return nil
	}
	id, err := strconv.ParseUint(string(bytes.Trim(m.ID, `"`)), 10, 64)
	anonymous := (err != nil || id == 0) && m.Error != nil // the server could not read the id
	if r.call != nil && (anonymous || core.CallID(id) == r.call.id) {
		return r.call
	}
	return r.session.findCall(core.CallID(id))
}

// rejectMessage fails whatever waits for a message, given its [jsonrpc.Outline].
func (r *responseReader) rejectMessage(outline []byte, cause error) {
	r.session.log.Warn("rejected a message from the server", "error", cause)
	_ = r.message.Parse(outline) // the members that it could read are enough
	err := jsonrpc.Errorf(jsonrpc.CodeInternal, "the server's response was rejected: %v", cause)
	switch c := r.findRespondedCall(&r.message); {
	case c != nil:
		c.fail(err)
	case r.session.era == core.Legacy:
		r.session.mux.Reject(outline, cause)
	case r.message.ID != nil: // the call's response, or a request that may get no response
		r.call.fail(err)
	}
}
