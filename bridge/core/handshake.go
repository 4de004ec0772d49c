package core

import (
	"context"
	"fmt"
	"time"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// ImplementationInfo is the clientInfo or serverInfo of the bridge itself, as JSON.
const ImplementationInfo = `{"name":"agentbridge","version":"1"}`

// RequestTimeout bounds a request that the bridge makes on its own behalf. It
// allows for a server that npx has yet to download.
const RequestTimeout = 2 * time.Minute

var errRequestTimeout = fmt.Errorf("the server did not respond within %v", RequestTimeout)

// WithRequestTimeout returns a child of ctx that ends after [RequestTimeout].
func WithRequestTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, RequestTimeout, errRequestTimeout)
}

// Initialize opens a legacy session on a new connection, and returns the result
// of initialize.
func Initialize(ctx context.Context, conn Conn, params []byte) ([]byte, error) {
	ctx, cancel := WithRequestTimeout(ctx)
	defer cancel()
	result, err := Do(ctx, conn, NewRequest(MethodInitialize, params))
	if err != nil {
		return nil, err
	}
	return result, conn.Send(NewNotification(MethodInitialized, nil))
}

// NegotiateVersion returns, as JSON, the revision in which to respond to the
// params of a client's initialize, given the newest revision on offer.
func NegotiateVersion(params []byte, newest string) []byte {
	requested := string(jsonrpc.Text(jsonrpc.Get(params, "protocolVersion")))
	if !IsLegacyVersion(requested) {
		requested = newest
	}
	return jsonrpc.String(min(requested, newest))
}
