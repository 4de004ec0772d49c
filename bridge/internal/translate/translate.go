// Package translate is the layer that finds out which era of MCP a server
// speaks, and translates for the clients of the other one.
//
// A legacy client gets a [legacyConn], which relays or, for a modern server,
// becomes a [legacyToModernConn]. The modern clients of an identity use one
// [identityPool], which relays or, for a legacy server, holds [legacySession]s.
package translate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// DefaultInputTimeout is the default of [Options.InputTimeout].
const DefaultInputTimeout = 10 * time.Minute

// maxInputRounds limits how often one call may ask for input.
const maxInputRounds = 100

var errTooManyRounds = jsonrpc.Errorf(jsonrpc.CodeInternal, "the server asked for input more than %d times in one call", maxInputRounds)

// Options configures [New]. The zero value is ready.
type Options struct {
	// PreferLegacy speaks the legacy era even for a modern client, if the server
	// offers both. Over a network, only that era can resume a call.
	PreferLegacy bool
	// Shared puts an identity's legacy sessions on one connection to the server,
	// as its modern clients always are.
	Shared bool
	// InputTimeout is how long a legacy server's call stays suspended for a
	// modern client's response to an input request. Then it is cancelled.
	InputTimeout time.Duration
	// Node names this process among replicas; see [eventstore.Store].
	Node string
	// Budget, if set, counts the large requests that are kept for a retry with input.
	Budget *budget.Budget
	// Stats, if set, counts the messages that belong to no known client.
	Stats *core.Stats
}

// New returns a server that speaks both eras, whichever next speaks. Next must
// honor [core.Caller.Shared], as the share layer does.
func New(next core.Server, options Options) core.Server {
	options.InputTimeout = cmp.Or(options.InputTimeout, DefaultInputTimeout)
	options.Stats = cmp.Or(options.Stats, new(core.Stats))
	return &server{next: next, options: options, pools: map[string]*identityPool{}}
}

type server struct {
	next    core.Server
	options Options
	// eraForModern is the era detected for modern clients. A rejected handshake clears it.
	eraForModern atomic.Pointer[core.Era]
	// modernOnly is set once the server has said that it speaks no legacy revision.
	modernOnly atomic.Bool

	poolsMu sync.Mutex
	pools   map[string]*identityPool // by identity
}

func (s *server) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	if caller.Era == core.Modern {
		return s.acquirePool(caller), nil
	}
	caller.Shared = s.options.Shared
	return s.connectLegacy(ctx, caller, client)
}

// discovery is a modern server's response to server/discover.
type discovery struct {
	result       []byte
	offersLegacy bool
}

var errNotModern = errors.New("the server does not speak " + core.Version20260728)

// discoverServer probes a connection. An error means a server that is not
// modern, or not working.
func discoverServer(ctx context.Context, conn core.Conn) (discovery, error) {
	ctx, cancel := core.WithRequestTimeout(ctx)
	defer cancel()
	meta := jsonrpc.Object(
		jsonrpc.NewMember(core.MetaVersion, jsonrpc.String(core.Version20260728)),
		jsonrpc.NewMember(core.MetaClientInfo, []byte(core.ImplementationInfo)),
		jsonrpc.NewMember(core.MetaCapabilities, core.EmptyObject))
	result, err := core.Do(ctx, conn, core.NewRequest(core.MethodDiscover, jsonrpc.Object(jsonrpc.NewMember("_meta", meta))))
	if err != nil {
		return discovery{}, err
	}
	d, err := discovery{result: result}, errNotModern
	for element := range jsonrpc.Elements(jsonrpc.Get(result, "supportedVersions")) {
		version := string(jsonrpc.Text(element))
		d.offersLegacy = d.offersLegacy || core.IsLegacyVersion(version)
		if version == core.Version20260728 {
			err = nil
		}
	}
	return d, err
}

// omitIfEmpty returns nil for an empty JSON object, so that its member is left out.
func omitIfEmpty(object []byte) []byte {
	if bytes.Equal(object, core.EmptyObject) {
		return nil
	}
	return object
}
