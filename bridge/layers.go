package bridge

import (
	"time"

	"github.com/agentbridge/agentbridge/bridge/internal/bind"
	"github.com/agentbridge/agentbridge/bridge/internal/listing"
	"github.com/agentbridge/agentbridge/bridge/internal/merge"
	"github.com/agentbridge/agentbridge/bridge/internal/policy"
	"github.com/agentbridge/agentbridge/bridge/internal/reconnect"
	"github.com/agentbridge/agentbridge/bridge/internal/roots"
	"github.com/agentbridge/agentbridge/bridge/internal/share"
	"github.com/agentbridge/agentbridge/bridge/internal/tasks"
	"github.com/agentbridge/agentbridge/bridge/internal/translate"
	"github.com/agentbridge/agentbridge/eventstore"
)

// The options of the layers. The zero value of each is ready.
type (
	// PolicyOptions configures [Policy].
	PolicyOptions = policy.Options
	// TasksOptions configures [Tasks].
	TasksOptions = tasks.Options
	// ReviveOptions configures [Revive].
	ReviveOptions = reconnect.Options
	// ListingOptions configures [Listing].
	ListingOptions = listing.Options
	// AdaptOptions configures [Adapt].
	AdaptOptions = translate.Options
	// RootsOptions configures [Roots].
	RootsOptions = roots.Options
	// MergeOptions configures [NewMerge].
	MergeOptions = merge.Options
)

// The defaults of the options.
const (
	DefaultTaskAfter    = tasks.DefaultAfter
	DefaultInputTimeout = translate.DefaultInputTimeout
	DefaultMergeTimeout = merge.DefaultTimeout
)

// Policy returns a server that hides the rejected tools from tools/list, and
// responds to a call of one with an error that the server never sees. Where it
// cannot tell, it rejects. It fails if a glob is malformed.
func Policy(server Server, options PolicyOptions) (Server, error) { return policy.New(server, options) }

// TaskEnd is the final outcome of a task, for TasksOptions.OnTaskEnd.
type TaskEnd = tasks.End

// TaskServer is the [Server] that [Tasks] returns.
type TaskServer = tasks.Server

// Tasks gives a server MCP tasks: long calls go on without their client, who
// fetches the result from store, also after a restart.
func Tasks(server Server, store eventstore.Store, options TasksOptions) *TaskServer {
	return tasks.New(server, store, options)
}

// Revive returns a server whose connections outlive those of the given one. It
// connects at the first call, and again at the next call after the server has
// gone. A legacy session's handshake, log level and subscriptions are then
// replayed, and its client is warned that all other state is lost. The
// checkpoints that it offers do the same for a session after a restart.
func Revive(server Server, options ReviveOptions) Server { return reconnect.New(server, options) }

// ProcessPool is what [Listing] must know of the processes below it. The
// Children of package stdio2http implement it.
type ProcessPool = listing.Pool

// Listing returns a server that connects a legacy session to the given one only
// at its first call. Until then, the sessions with one identity and handshake
// share a connection for initialize, ping and lists. It belongs between [Revive] and [Adapt].
func Listing(server Server, pool ProcessPool, options ListingOptions) Server {
	return listing.New(server, pool, options)
}

// sharedIdleTimeout keeps a shared server with no session, for clients that come and go.
const sharedIdleTimeout = 30 * time.Minute

// Adapt returns a server that speaks both eras, whichever the given one speaks.
// Where that one speaks a client's era, messages are only relayed. The modern
// clients of an identity share the connections to it, and with the option Shared
// so do its legacy sessions.
func Adapt(server Server, options AdaptOptions) Server {
	sharing := share.Options{Stats: options.Stats}
	if options.Shared {
		sharing.IdleTimeout = sharedIdleTimeout
	}
	return translate.New(share.New(server, sharing), options)
}

// Roots returns a server that never sees a client's roots, and gets the
// configured directories instead. It belongs below [Adapt].
func Roots(server Server, options RootsOptions) Server { return roots.New(server, options) }

// AwaitRoots returns a server whose first calls wait until server has the roots that it
// asks for after its handshake. It belongs directly above subprocesses.
func AwaitRoots(server Server) Server { return roots.Await(server) }

// Bind returns a server whose task ids and request state work only for the
// identity that was given them. It is for a server that takes all identities for
// one client, as a remote one does, and belongs directly above it.
func Bind(server Server, key []byte) Server { return bind.New(server, bind.Options{Key: key}) }

// Merge is a [Server] that offers what all its entries do: tools, prompts and
// tasks as NAME__name, and resources under their own URIs.
type Merge = merge.Server

// MergeEntry is one of the servers in a [Merge].
type MergeEntry = merge.Entry

// NewMerge returns a merge with no entries.
func NewMerge(options MergeOptions) *Merge { return merge.New(options) }
