package http2stdio

import (
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// maxCalls bounds the calls that a host has in flight.
	maxCalls = 100_000
	// budgetTimeout bounds the wait of a large request, because the host's next
	// line may be what the calls that hold the budget are waiting for.
	budgetTimeout = 30 * time.Second
)

// hostCall is the [core.Sink] of one of the host's requests.
type hostCall struct {
	host      *host
	token     core.CancelToken
	era       core.Era
	address   core.Address
	batch     *batch        // or nil
	responded chan struct{} // closed after the response, if not nil

	// host.mu guards these.
	indexEntry
	inputRequestIDs []string // of those that were delivered through this call

	suppressed  atomic.Bool                   // the host gets no more of its messages
	cancelError atomic.Pointer[jsonrpc.Error] // the response in place of ErrCancelled
}

var callPool = sync.Pool{New: func() any { return new(hostCall) }}

func (h *host) acquireCall(m *core.Message, era core.Era, b *batch) *hostCall {
	c := callPool.Get().(*hostCall)
	*c = hostCall{host: h, token: c.token.Renew(), era: era, address: c.address, batch: b}
	c.address.Set(m)
	return c
}

func releaseCall(c *hostCall) { callPool.Put(c) }

// startCall passes a request to the server. After an error, no response has been written.
func (h *host) startCall(m *core.Message, b *batch) error {
	era := h.detectEra(m)
	conn, err := h.selectConn(m, era, b)
	if err != nil {
		return err
	}
	if len(m.Raw) > budget.SmallMessage {
		var reservation budget.Reservation
		defer h.budget.Release(&reservation)
		if !h.budget.Reserve(&reservation, budget.Requests, len(m.Raw), budgetTimeout, h.ctx.Done()) {
			return fmt.Errorf("%w: other large messages held the memory for %v (--max-in-flight)", core.ErrBusy, budgetTimeout)
		}
	}
	c := h.acquireCall(m, era, b)
	if err := h.addCall(c); err != nil {
		releaseCall(c)
		return err
	}
	if b != nil {
		b.addPending()
	}
	call := core.Call{ID: core.NewCallID(), Request: m, Sink: c, Token: c.token}
	if era == core.Legacy {
		call.Session = h.sessionID
	}
	if m.Is(core.MethodInitialize) {
		c.responded = make(chan struct{})
		h.handshakeDone = c.responded
	}
	if err := conn.Call(call); err != nil {
		c.Deliver(core.NewError(err))
	}
	return nil
}

func (h *host) selectConn(m *core.Message, era core.Era, b *batch) (core.Conn, error) {
	if era == core.Modern {
		if b != nil {
			return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "MCP %s has no batches", core.Version20260728)
		}
		if err := core.CheckModern(m); err != nil {
			return nil, err
		}
	}
	return h.ensureConn(era)
}

func (h *host) addCall(c *hostCall) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.draining:
		return core.ErrClosed
	case h.calls.size >= maxCalls:
		return jsonrpc.Errorf(jsonrpc.CodeInternal, "%d calls are in flight already", maxCalls)
	}
	h.calls.add(c)
	if !c.address.Listen {
		h.finiteCalls.Add(1)
	}
	return nil
}

func (h *host) removeCall(c *hostCall) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls.remove(c)
	if c.suppressed.Load() {
		for _, id := range c.inputRequestIDs {
			delete(h.inputRequests, id)
		}
	}
	if !c.address.Listen {
		h.finiteCalls.Add(-1)
	}
}

// cancelCalls cancels calls, which it iterates over with h.mu held. Each but a
// subscription gets response, unless that is nil; the others get none.
func (h *host) cancelCalls(calls iter.Seq[*hostCall], reason string, response *jsonrpc.Error) {
	var tokens []core.CancelToken
	h.mu.Lock()
	for c := range calls {
		if response == nil || c.address.Listen {
			c.suppressed.Store(true)
		}
		c.cancelError.Store(response)
		tokens = append(tokens, c.token)
	}
	h.mu.Unlock()
	for _, token := range tokens {
		token.Cancel(reason)
	}
}

func (c *hostCall) Deliver(m *core.Message) {
	if m.Kind == jsonrpc.Response {
		c.deliverResponse(m)
		return
	}
	edits, shouldDeliver := c.address.Edits(m)
	// Only the server may withdraw an input request, which may be for another call.
	aboutInputRequest := m.Kind == jsonrpc.Request || m.Is(core.MethodCancelled)
	if shouldDeliver && (aboutInputRequest || !c.suppressed.Load()) && c.host.trackServerMessage(c.era, m, c) {
		c.host.out.writeLine(m.Raw, edits[:]...)
	}
}

func (c *hostCall) deliverResponse(m *core.Message) {
	if err := c.cancelError.Load(); err != nil && m.Cancelled() {
		m = core.NewError(err)
	}
	if !c.suppressed.Load() {
		edits, _ := c.address.Edits(m)
		c.host.writeResponse(c.batch, m.Raw, edits[:]...)
	}
	if c.batch != nil {
		c.batch.finishPending()
	}
	if c.responded != nil {
		close(c.responded)
	}
	c.host.removeCall(c)
	releaseCall(c)
}

func (*hostCall) Checkpoint(*core.Message) {}
