package stdio2http

import (
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// eventParts is the memory for the parts of one event, so that a message gets
// its client's id without being copied. Replacing two values yields five slices.
type eventParts [5][]byte

// readdress returns m as the client at address expects it, or nil if the client
// did not ask for it. The parts refer to m and to address.
func (p *eventParts) readdress(address *core.Address, m *core.Message) [][]byte {
	edits, shouldDeliver := address.Edits(m)
	if !shouldDeliver {
		return nil
	}
	parts := p[:0]
	for part := range jsonrpc.SplicedParts(m.Raw, edits[:]...) {
		parts = append(parts, part)
	}
	return parts
}

// reset drops the references, so that a pooled call does not keep a message alive.
func (p *eventParts) reset() { clear(p[:]) }
