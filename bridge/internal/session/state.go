// Package session records what a legacy MCP session has told its server, and
// replays that to another connection.
package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"

	"github.com/goccy/go-json"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// State is the params of the requests that configure a legacy session. Its JSON
// form is stored in checkpoints. The zero value is a session before initialize.
// It is not safe for concurrent use.
type State struct {
	Initialize    json.RawMessage            `json:"initialize"`
	Level         json.RawMessage            `json:"level,omitempty"`
	Subscriptions map[string]json.RawMessage `json:"subscriptions,omitempty"` // by uri
}

// The limits on a session's subscriptions.
const (
	MaxSubscriptions    = 16_384
	maxSubscriptionSize = 8 << 10 // of the params, in bytes
)

// IsStateChange reports whether a request changes a [State].
func IsStateChange(request *core.Message) bool {
	return request.Is(core.MethodInitialize) || request.Is(core.MethodSetLevel) ||
		request.Is(core.MethodSubscribe) || request.Is(core.MethodUnsubscribe)
}

// CheckLimits returns an error if applying request would exceed a limit.
func (s *State) CheckLimits(request *core.Message) error {
	switch {
	case !request.Is(core.MethodSubscribe):
	case len(request.Params) > maxSubscriptionSize:
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "%s: params has %d bytes, and the limit is %d", request.Method, len(request.Params), maxSubscriptionSize)
	case len(s.Subscriptions) >= MaxSubscriptions && !s.IsSubscribed(string(jsonrpc.Text(request.Name))):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "%s: the session has %d subscriptions, which is the limit", request.Method, MaxSubscriptions)
	}
	return nil
}

// Apply records a copy of a request for which [IsStateChange] holds.
func (s *State) Apply(request *core.Message) {
	params, uri := bytes.Clone(request.Params), string(jsonrpc.Text(request.Name))
	switch string(request.Method) {
	case core.MethodInitialize:
		s.Initialize = params
	case core.MethodSetLevel:
		s.Level = params
	case core.MethodSubscribe:
		if s.Subscriptions == nil {
			s.Subscriptions = map[string]json.RawMessage{}
		}
		s.Subscriptions[uri] = params
	case core.MethodUnsubscribe:
		delete(s.Subscriptions, uri)
	}
}

// Clone returns a copy that later changes of s do not affect.
func (s *State) Clone() State { return State{s.Initialize, s.Level, maps.Clone(s.Subscriptions)} }

// LogLevel returns the session's log level as a JSON string, or nil if it has set none.
func (s *State) LogLevel() []byte { return jsonrpc.Get(s.Level, "level") }

// IsSubscribed reports whether the session subscribes to exactly this uri.
func (s *State) IsSubscribed(uri string) bool { return s.Subscriptions[uri] != nil }

// CoversURI reports whether the session subscribes to uri or to a resource above it.
func (s *State) CoversURI(uri []byte) bool {
	for end := len(uri); end > 0; end = bytes.LastIndexAny(uri[:end], "/#?") {
		if s.IsSubscribed(string(uri[:end])) || end < len(uri) && s.IsSubscribed(string(uri[:end+1])) {
			return true
		}
	}
	return false
}

// Replay brings a new connection to this state, which must have a handshake. It
// logs a level or a subscription that the server rejects, and goes on.
func (s *State) Replay(ctx context.Context, conn core.Conn, logger *slog.Logger) error {
	if _, err := core.Initialize(ctx, conn, s.Initialize); err != nil {
		return fmt.Errorf("%s: %w", core.MethodInitialize, err)
	}
	var requests []*core.Message
	if s.Level != nil {
		requests = append(requests, core.NewRequest(core.MethodSetLevel, s.Level))
	}
	for _, params := range s.Subscriptions {
		requests = append(requests, core.NewRequest(core.MethodSubscribe, params))
	}
	ctx, cancel := core.WithRequestTimeout(ctx)
	defer cancel()
	for _, request := range requests {
		_, err := core.Do(ctx, conn, request)
		if _, rejected := errors.AsType[*jsonrpc.Error](err); rejected {
			// The resource may have existed only in the previous server.
			logger.Warn("the restarted server rejected part of the session's state", "method", string(request.Method), "error", err)
		} else if err != nil {
			return fmt.Errorf("%s: %w", request.Method, err)
		}
	}
	return nil
}
