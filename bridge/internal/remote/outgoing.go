package remote

import (
	"bytes"
	"slices"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// outgoingMessage is a message to post, the same on every attempt. Except for
// method, only the goroutine that posts it uses its fields.
type outgoingMessage struct {
	method string
	body   httpclient.Body
	// source is the message without our ids. It is nil unless the modern era's
	// headers are derived from it, or a large body refers to it.
	source      *core.Retained
	reservation budget.Reservation
	key         []string         // the value of keyHeader, or nil
	params      mcpheader.Params // the arguments that a modern tools/call mirrors in headers
}

// acquireMessage returns m with the edits applied, which must be released.
func (s *session) acquireMessage(m *core.Message, edits [2]jsonrpc.Edit) outgoingMessage {
	outgoing, isLarge := outgoingMessage{method: string(m.Method)}, len(m.Raw) > budget.SmallMessage
	if isLarge || s.era == core.Modern {
		outgoing.source = core.Retain(m)
	}
	if !isLarge {
		outgoing.body = httpclient.NewBody(copyWithEdits(m.Raw, edits[:]...))
		return outgoing
	}
	s.options.Budget.Charge(&outgoing.reservation, budget.Requests, len(m.Raw))
	outgoing.body = httpclient.NewSharedBody(spliceParts(m.Raw, outgoing.source.Raw, edits))
	return outgoing
}

func (s *session) releaseMessage(m *outgoingMessage) {
	m.body.Release()
	if m.source != nil {
		m.source.Release()
	}
	s.options.Budget.Release(&m.reservation)
}

// spliceParts applies the edits of original to retained, which has the same bytes.
func spliceParts(original, retained []byte, edits [2]jsonrpc.Edit) [][]byte {
	for i, edit := range edits {
		if edit.Old != nil {
			before, _ := jsonrpc.Around(original, edit.Old)
			edits[i] = jsonrpc.Edit{Old: retained[len(before):][:len(edit.Old)], New: bytes.Clone(edit.New)}
		}
	}
	return slices.Collect(jsonrpc.SplicedParts(retained, edits[:]...))
}

func (m *outgoingMessage) isHandshake() bool {
	return m.method == core.MethodInitialize || m.method == core.MethodDiscover
}

func copyWithEdits(raw []byte, edits ...jsonrpc.Edit) []byte {
	const editAllowance = 40
	return jsonrpc.AppendSpliced(make([]byte, 0, len(raw)+editAllowance), raw, edits...)
}
