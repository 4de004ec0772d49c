package translate

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// toModernCall is a legacy client's call to a modern server, and the sink for it
// there. It turns each input_required result into requests to the client and a retry.
type toModernCall struct {
	owner       *legacyToModernConn
	outer       core.Call     // without its Request
	request     *core.Message // in scratch
	scratch     *core.Scratch
	reservation budget.Reservation // of request
	// retryRequest is a copy of request for the rounds of input, whose cancellation handlers may outlive scratch.
	retryRequest *core.Message
	// refCount counts forward, which lends out request, and the call until its response.
	refCount   atomic.Int32
	roundCount int
	backoff    wait.Backoff // between retries that the server asks for without any input
}

var toModernCallPool = sync.Pool{New: func() any { return new(toModernCall) }}

func acquireToModernCall(owner *legacyToModernConn, call core.Call) *toModernCall {
	c := toModernCallPool.Get().(*toModernCall)
	c.owner, c.outer, c.scratch = owner, call, core.AcquireScratch()
	c.scratch.Value = jsonrpc.AppendObject(c.scratch.Value, call.Request.Meta, *owner.meta.Load()...)
	c.request, c.outer.Request = c.scratch.With(call.Request, jsonrpc.NewMember("_meta", c.scratch.Value)), nil
	owner.budget.ChargeIfLarge(&c.reservation, budget.Requests, len(c.request.Raw))
	c.refCount.Store(2)
	return c
}

// releaseToModernCall drops a reference. A call that has had a round of input is
// left to the collector, as a cancellation handler may still refer to it.
func releaseToModernCall(c *toModernCall) {
	if c.refCount.Add(-1) > 0 {
		return
	}
	core.ReleaseScratch(c.scratch)
	c.owner.budget.Release(&c.reservation)
	if c.roundCount == 0 {
		c.owner, c.outer, c.request, c.scratch = nil, core.Call{}, nil, nil
		toModernCallPool.Put(c)
	}
}

func (c *legacyToModernConn) forward(call core.Call) error {
	translated := acquireToModernCall(c, call)
	defer releaseToModernCall(translated)
	call.Request, call.Sink = translated.request, translated
	err := c.conn.Call(call)
	if err != nil {
		releaseToModernCall(translated)
	}
	return err
}

func (c *toModernCall) Checkpoint(resume *core.Message) { c.outer.Sink.Checkpoint(resume) }

func (c *toModernCall) Deliver(m *core.Message) {
	if m.Kind != jsonrpc.Response {
		c.outer.Sink.Deliver(m)
		return
	}
	var resultType, structured []byte
	_ = m.Pick(m.Result, jsonrpc.NewField("resultType", &resultType), jsonrpc.NewField("structuredContent", &structured)) // a result may have any keys
	switch {
	case string(resultType) == core.ResultInputRequired:
		c.startRound(inputrequest.Parse(m.Clone().Result))
		return
	case structured != nil && !jsonrpc.IsObject(structured):
		m = moveStructuredContentToText(m, structured)
	case m.Result != nil && c.request.Is(core.MethodListTools):
		m = removeNonObjectSchemas(m)
	}
	c.finish(m)
}

func (c *toModernCall) finish(response *core.Message) {
	sink := c.outer.Sink
	releaseToModernCall(c)
	sink.Deliver(response)
}

// startRound collects the input that a result asks for, and then retries the call.
func (c *toModernCall) startRound(required inputrequest.Result) {
	c.roundCount++
	if c.roundCount == 1 {
		c.backoff, c.retryRequest = wait.NewBackoff(20*time.Millisecond, time.Second), c.request.Clone()
	}
	conn := c.owner.conn
	ctx, cancel := context.WithCancelCause(c.owner.ctx)
	// The round ends once: with a retry, or by abandoning the request.
	var ended atomic.Bool
	abandon := func() {
		if !ended.Swap(true) {
			required.Abandon(conn, c.retryRequest)
		}
	}
	onCancel := core.CancelFunc(func(string) {
		abandon() // at once, as Close may follow the cancellation
		cancel(core.ErrCancelled)
	})
	if !c.outer.Token.OnCancel(onCancel, 0) {
		cancel(core.ErrCancelled)
	}
	go func() {
		defer cancel(nil)
		responses, err := c.collectInput(ctx, required.Requests)
		switch {
		case err != nil && c.owner.ctx.Err() != nil: // after a shutdown, the call may be resumed
		case err != nil:
			abandon()
		case ended.Swap(true):
			err = core.ErrCancelled
		default:
			retry := c.outer
			retry.ID, retry.Request, retry.Sink = core.NewCallID(), required.BuildRetry(c.retryRequest, responses), c
			err = conn.Call(retry)
		}
		if err != nil {
			c.finish(core.NewError(err))
		}
	}()
}

// collectInput sends all requests to the client at once, and returns the responses by key.
func (c *toModernCall) collectInput(ctx context.Context, requests []inputrequest.Request) ([]jsonrpc.Member, error) {
	switch {
	case c.roundCount > maxInputRounds:
		return nil, errTooManyRounds
	case len(requests) == 0 && c.roundCount == 1:
		return nil, context.Cause(ctx)
	case len(requests) == 0:
		return nil, c.backoff.Sleep(ctx)
	}
	arrivals, openKeys := make(chan *core.Message, len(requests)), map[string]string{} // by request id
	defer c.withdrawRequests(openKeys)
	for _, request := range requests {
		m := buildLegacyRequest(request)
		openKeys[string(m.ID)] = request.Key
		c.owner.mu.Lock()
		c.owner.openRequests[string(m.ID)] = arrivals
		c.owner.mu.Unlock()
		c.outer.Sink.Deliver(m)
	}
	var responses []jsonrpc.Member
	for len(openKeys) > 0 {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case m := <-arrivals:
			key := openKeys[string(m.ID)]
			delete(openKeys, string(m.ID))
			if m.Error != nil {
				return nil, fmt.Errorf("the client responded to the server's input request with an error: %s", m.Err().Message)
			}
			responses = append(responses, jsonrpc.NewMember(key, m.Result))
		}
	}
	return responses, nil
}

func (c *toModernCall) withdrawRequests(openKeys map[string]string) {
	for id := range openKeys {
		c.owner.mu.Lock()
		delete(c.owner.openRequests, id)
		c.owner.mu.Unlock()
		c.outer.Sink.Deliver(core.NewNotification(core.MethodCancelled, jsonrpc.Object(jsonrpc.NewMember("requestId", []byte(id)))))
	}
}

func buildLegacyRequest(request inputrequest.Request) *core.Message {
	id, params := core.NewInputRequestID(), request.Params
	if string(jsonrpc.Get(params, "mode")) == `"url"` && jsonrpc.Get(params, "elicitationId") == nil {
		params = jsonrpc.AppendObject(nil, params, jsonrpc.NewMember("elicitationId", id))
	}
	return core.NewRequest(request.Method, params).WithID(id)
}
