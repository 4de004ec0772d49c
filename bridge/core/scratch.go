package core

import (
	"bytes"
	"slices"
	"sync"

	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Scratch is pooled memory for editing one message without an allocation: a
// [Builder], and a buffer for a value that goes into the message.
type Scratch struct {
	Builder
	Value []byte
	block *budget.Block // the builder's memory, if the message is large
}

// maxPooledMessage is the largest message that a [Scratch] builds on the heap.
const maxPooledMessage = 4 << 20

var scratchPool = sync.Pool{New: func() any { return new(Scratch) }}

// AcquireScratch returns an empty scratch from the pool.
func AcquireScratch() *Scratch { return scratchPool.Get().(*Scratch) }

// With is [Builder.With]. It builds a large message in memory that a frontend
// can retain without a copy, and that is freed as soon as it is released.
func (s *Scratch) With(m *Message, set ...jsonrpc.Member) *Message {
	s.allocateIfLarge(len(m.Raw) + len(s.Value))
	return s.Builder.With(m, set...)
}

// MoveWith is With for a successful response. It takes the values out of a large one,
// as [Sink.Deliver] allows, so that they are held once.
func (s *Scratch) MoveWith(m *Message, set ...jsonrpc.Member) *Message {
	if !s.allocateIfLarge(len(m.Raw) + len(s.Value)) {
		return s.Builder.With(m, set...)
	}
	before, after := jsonrpc.Around(m.Raw, m.Result)
	buf := append(append(s.buf, before...), '{')
	for key, value := range m.Members(m.Result) {
		name := string(jsonrpc.Text(key))
		if !slices.ContainsFunc(set, func(member jsonrpc.Member) bool { return member.Key == name }) {
			buf = append(budget.Move(append(append(buf, key...), ':'), value), ',')
		}
	}
	added := jsonrpc.Object(set...)
	if len(added) == len("{}") {
		buf = bytes.TrimSuffix(buf, []byte(","))
	}
	return s.scan(append(append(buf, added[1:]...), after...), m.Annotations)
}

// Splice is [Builder.Splice], in the same memory as With.
func (s *Scratch) Splice(m *Message, edits ...jsonrpc.Edit) *Message {
	s.allocateIfLarge(measureSpliced(m, edits))
	return s.Builder.Splice(m, edits...)
}

// MoveSpliced is Splice for a response. If the outcome is large, it takes the bytes
// out of m and of the new values, which must not be slices of m.
func (s *Scratch) MoveSpliced(m *Message, edits ...jsonrpc.Edit) *Message {
	if !s.allocateIfLarge(measureSpliced(m, edits)) {
		return s.Builder.Splice(m, edits...)
	}
	buf := s.buf
	for part := range jsonrpc.SplicedParts(m.Raw, edits...) {
		buf = budget.Move(buf, part)
	}
	return s.scan(buf, m.Annotations)
}

// measureSpliced returns at least the size of m with the edits applied.
func measureSpliced(m *Message, edits []jsonrpc.Edit) int {
	size := len(m.Raw)
	for _, edit := range edits {
		size += len(edit.New)
	}
	return size
}

// allocateIfLarge reports whether a message of about size bytes is large, and if so
// makes s.buf an empty block for it.
func (s *Scratch) allocateIfLarge(size int) bool {
	s.releaseBlock()
	if size > maxPooledMessage {
		s.buf, s.block = budget.Allocate(size + envelopeSize)
	}
	return s.block != nil
}

func (s *Scratch) releaseBlock() {
	if s.block != nil {
		s.block.Release()
		s.buf, s.block = nil, nil
	}
}

// ReleaseScratch returns s to the pool, which invalidates the message built in it.
func ReleaseScratch(s *Scratch) {
	s.Value = buffer.Reset(s.Value)
	s.releaseBlock()
	s.Reset()
	scratchPool.Put(s)
}
