package core

import (
	"context"
	"sync"
)

// CancelToken carries the cancellation of a call: a latched flag and one
// handler. A cancellation therefore cannot overtake its call, and no layer needs
// a table of calls to route one. Whoever holds the call at the moment sets the
// handler, replacing that of the layer above, and does so before the call can end.
//
// A token is a small value that is safe for concurrent use. The zero token is
// never cancelled. Calls made in sequence for one request may share a token.
type CancelToken struct {
	state      *cancelState
	generation CallID // the token is stale once this differs from state.generation
}

type cancelState struct {
	mu         sync.Mutex
	generation CallID
	cancelled  bool
	reason     string
	handler    CancelHandler
	handlerID  CallID
}

// CancelHandler stops a call. It runs on the goroutine that cancels, which may
// be inside a [Sink], so it must neither wait nor use the call's sink there. It
// may run after the call has ended, and must then ignore the id.
type CancelHandler interface {
	CancelCall(id CallID, reason string)
}

// CancelFunc is a [CancelHandler] that needs no id.
type CancelFunc func(reason string)

// CancelCall calls f.
func (f CancelFunc) CancelCall(_ CallID, reason string) { f(reason) }

// NewCancelToken returns a token that is not cancelled.
func NewCancelToken() CancelToken { return CancelToken{}.Renew() }

// Renew returns a new token in t's memory, for a pooled call. All copies of t
// then behave like the zero token, so a late Cancel cannot reach the next call.
func (t CancelToken) Renew() CancelToken {
	s := t.state
	if s == nil {
		s = new(cancelState)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.generation++
	s.cancelled, s.reason, s.handler = false, "", nil
	return CancelToken{s, s.generation}
}

// Cancel latches the token and runs its handler. Only the first call has an effect.
func (t CancelToken) Cancel(reason string) {
	if t.state != nil {
		t.state.CancelCall(t.generation, reason)
	}
}

// CancelCall cancels the token of the given generation.
func (s *cancelState) CancelCall(generation CallID, reason string) {
	s.mu.Lock()
	if s.generation != generation || s.cancelled {
		s.mu.Unlock()
		return
	}
	handler, id := s.handler, s.handlerID
	s.cancelled, s.reason, s.handler = true, reason, nil
	s.mu.Unlock()
	if handler != nil {
		handler.CancelCall(id, reason)
	}
}

// Cancelled reports whether the token has been cancelled.
func (t CancelToken) Cancelled() bool {
	if t.state == nil {
		return false
	}
	t.state.mu.Lock()
	defer t.state.mu.Unlock()
	return t.state.generation == t.generation && t.state.cancelled
}

// OnCancel replaces the handler, which may be nil, and reports true. If the
// token is cancelled already, it reports false and the handler is never run.
func (t CancelToken) OnCancel(handler CancelHandler, id CallID) bool {
	_, ok := t.setHandler(handler, id)
	return ok
}

func (t CancelToken) setHandler(handler CancelHandler, id CallID) (reason string, ok bool) {
	s := t.state
	if s == nil {
		return "", true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.generation != t.generation:
	case s.cancelled:
		return s.reason, false
	default:
		s.handler, s.handlerID = handler, id
	}
	return "", true
}

// PropagateTo makes the cancellation of t, past or future, cancel inner too. It
// replaces the handler of t, and does not allocate. Inner must not be zero.
func (t CancelToken) PropagateTo(inner CancelToken) {
	if reason, ok := t.setHandler(inner.state, inner.generation); !ok {
		inner.Cancel(reason)
	}
}

// Context returns a child of parent that ends with the cause [ErrCancelled] when
// t is cancelled. It replaces the handler of t.
func (t CancelToken) Context(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	if !t.OnCancel(CancelFunc(func(string) { cancel(ErrCancelled) }), 0) {
		cancel(ErrCancelled)
	}
	return ctx, func() { cancel(nil) }
}
