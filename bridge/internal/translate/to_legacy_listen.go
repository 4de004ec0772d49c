package translate

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// listener serves a subscriptions/listen call from a legacy server. It is the
// [core.Client] of a session of its own on the shared connection, so the share
// layer counts the subscribers of each resource and routes the updates.
type listener struct {
	core.NopClient
	stop context.CancelCauseFunc

	mu      sync.Mutex // makes deliveries one at a time
	sink    core.Sink  // nil until acknowledged, and after the response
	methods []string   // of the notifications to pass on
}

func (s *legacySession) serveListen(call core.Call) error {
	if !jsonrpc.IsObject(jsonrpc.Get(call.Request.Params, "notifications")) {
		return core.Rejectf(call, jsonrpc.CodeInvalidParams, `%s needs the object "notifications"`, core.MethodListen)
	}
	s.callCount.Add(1)
	ctx, cancel := call.Token.Context(s.pool.ctx)
	ctx, stop := context.WithCancelCause(ctx)
	l, filter := &listener{stop: stop}, slices.Clone(jsonrpc.Get(call.Request.Params, "notifications"))
	go func() {
		defer s.callCount.Add(-1)
		defer cancel()
		if conn, _, err := s.connectShared(ctx, l); err != nil {
			stop(err)
		} else {
			l.subscribe(ctx, conn, s.serverCapabilities, filter, call.Sink)
		}
		<-ctx.Done()
		cause := context.Cause(ctx)
		if errors.Is(cause, context.Canceled) {
			cause = core.ErrClosedByClient
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.sink = nil
		call.Sink.Deliver(core.NewError(cause))
	}()
	return nil
}

// subscribe subscribes to what the server offers of the filter, and acknowledges that.
func (l *listener) subscribe(ctx context.Context, conn core.Conn, serverCapabilities, filter []byte, sink core.Sink) {
	methods := []string{core.MethodResourceUpdated}
	var accepted []jsonrpc.Member
	for _, change := range core.ListChanges {
		if jsonrpc.IsTrue(jsonrpc.Get(filter, change.FilterKey)) && change.IsOfferedBy(serverCapabilities) {
			methods, accepted = append(methods, change.Method), append(accepted, jsonrpc.NewMember(change.FilterKey, []byte("true")))
		}
	}
	var uris [][]byte
	if jsonrpc.IsTrue(jsonrpc.Get(serverCapabilities, "resources", "subscribe")) {
		for uri := range jsonrpc.Elements(jsonrpc.Get(filter, core.FilterURIs)) {
			if _, err := core.Do(ctx, conn, core.NewRequest(core.MethodSubscribe, jsonrpc.Object(jsonrpc.NewMember("uri", uri)))); err == nil {
				uris = append(uris, uri)
			}
		}
	}
	if uris != nil {
		accepted = append(accepted, jsonrpc.NewMember(core.FilterURIs, jsonrpc.Array(uris)))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sink, l.methods = sink, methods
	sink.Deliver(core.NewAcknowledgement(jsonrpc.Object(accepted...)))
}

func (l *listener) Deliver(m *core.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sink != nil && slices.Contains(l.methods, string(m.Method)) {
		meta := jsonrpc.AppendObject(nil, m.Meta, jsonrpc.NewMember(core.MetaSubscriptionID, []byte(core.PlaceholderID)))
		l.sink.Deliver(new(core.Builder).With(m, jsonrpc.NewMember("_meta", meta)))
	}
}

func (*listener) Waiting() bool { return true }

func (l *listener) Closed(cause error) { l.stop(cause) }
