package translate

import (
	"cmp"
	"context"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// subscription keeps one subscriptions/listen call open for a legacy session,
// and is that call's sink.
type subscription struct {
	owner     *legacyToModernConn
	uri       string
	ctx       context.Context
	cancel    context.CancelFunc
	responses chan *core.Message // one for each attempt
	// subscriber is the sink of resources/subscribe, until the first attempt is acknowledged.
	subscriber core.Sink
}

const resubscribeDelay = time.Second

// changeSubscription serves resources/subscribe and resources/unsubscribe.
func (c *legacyToModernConn) changeSubscription(call core.Call) error {
	request := call.Request
	uri := string(jsonrpc.Text(request.Name))
	if uri == "" {
		return core.Rejectf(call, jsonrpc.CodeInvalidParams, "%s needs a uri", request.Method)
	}
	c.mu.Lock()
	existing := c.subscriptions[uri]
	c.mu.Unlock()
	switch {
	case existing == nil && request.Is(core.MethodSubscribe):
		c.startSubscription(uri, jsonrpc.Object(jsonrpc.NewMember(core.FilterURIs, jsonrpc.Array([][]byte{request.Name}))), call.Sink)
		return nil
	case existing != nil && request.Is(core.MethodUnsubscribe):
		existing.stop()
	}
	return core.Respond(call, core.EmptyObject)
}

func (c *legacyToModernConn) startSubscription(uri string, filter []byte, subscriber core.Sink) {
	s := &subscription{owner: c, uri: uri, subscriber: subscriber, responses: make(chan *core.Message, 1)}
	s.ctx, s.cancel = context.WithCancel(c.ctx)
	c.mu.Lock()
	c.subscriptions[uri] = s
	c.mu.Unlock()
	request := core.NewRequest(core.MethodListen, jsonrpc.Object(
		jsonrpc.NewMember("notifications", filter), jsonrpc.NewMember("_meta", jsonrpc.Object(*c.meta.Load()...))))
	token := core.NewCancelToken()
	context.AfterFunc(s.ctx, func() { token.Cancel("unsubscribed") })
	s.sendRequest(request, token) // now, ahead of the calls whose effects it must see
	go s.keepOpen(request, token)
}

func (s *subscription) sendRequest(request *core.Message, token core.CancelToken) {
	if err := s.owner.conn.Call(core.Call{ID: core.NewCallID(), Request: request, Sink: s, Token: token}); err != nil {
		s.responses <- core.NewError(err)
	}
}

// keepOpen listens again whenever the stream ends, as a remote one will.
func (s *subscription) keepOpen(request *core.Message, token core.CancelToken) {
	defer s.stop()
	for {
		err := cmp.Or((<-s.responses).Err(), jsonrpc.Errorf(jsonrpc.CodeInternal, "the server ended the subscription"))
		if s.subscriber != nil {
			s.stop()
			s.subscriber.Deliver(core.NewError(err))
			return
		}
		if err.Code == jsonrpc.CodeMethodNotFound || wait.Sleep(s.ctx, resubscribeDelay) != nil {
			return
		}
		s.sendRequest(request, token)
	}
}

func (s *subscription) stop() {
	s.cancel()
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	if s.owner.subscriptions[s.uri] == s {
		delete(s.owner.subscriptions, s.uri)
	}
}

func (s *subscription) Deliver(m *core.Message) {
	switch {
	case m.Kind == jsonrpc.Response:
		s.responses <- m.Clone()
	case !m.Is(core.MethodAcknowledged):
		meta := omitIfEmpty(jsonrpc.AppendObject(nil, m.Meta, jsonrpc.NewMember(core.MetaSubscriptionID, nil)))
		s.owner.client.Deliver(new(core.Builder).With(m, jsonrpc.NewMember("_meta", meta)))
	case s.subscriber == nil:
	case len(jsonrpc.Get(m.Params, "notifications", core.FilterURIs)) > len("[]"):
		s.subscriber.Deliver(core.NewResult(core.EmptyObject))
		s.subscriber = nil
	default:
		s.stop()
		s.subscriber.Deliver(core.NewError(jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the server sends no updates of the resource %.200q", s.uri)))
		s.subscriber = nil
	}
}

func (*subscription) Checkpoint(*core.Message) {}
