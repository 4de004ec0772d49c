package core

import (
	"sync"

	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
)

// Retained is a request that stays valid until it is released. A large one shares
// the memory that the frontend read it into, so it is held once however many keep it.
type Retained struct {
	Message
	buf   []byte        // of a small message
	block *budget.Block // of a large one
}

var retainedPool = sync.Pool{New: func() any { return new(Retained) }}

// Retain is [Message.Clone] without an allocation. The result must be released,
// and counts against no budget.
func Retain(m *Message) *Retained {
	r := retainedPool.Get().(*Retained)
	var raw []byte
	if len(m.Raw) > budget.SmallMessage {
		var unlimited *budget.Budget
		var parts [][]byte
		parts, r.block = unlimited.Retain([][]byte{m.Raw})
		raw = parts[0]
	} else {
		r.buf = buffer.Append(r.buf, m.Raw)
		raw = r.buf
	}
	if len(raw) > 0 && &raw[0] == &m.Raw[0] {
		r.Message = *m
		return r
	}
	_ = r.Scan(raw) // as in Builder.scan
	r.Annotations = m.Annotations
	return r
}

// Release invalidates the message and every slice of it.
func (r *Retained) Release() {
	if r.block != nil {
		r.block.Release()
	}
	*r = Retained{buf: buffer.Reset(r.buf)}
	retainedPool.Put(r)
}
