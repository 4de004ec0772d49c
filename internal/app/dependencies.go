package app

import (
	"log/slog"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/telemetry"
)

// Dependencies is what a backend, a stack or a frontend gets from its process.
type Dependencies struct {
	Store       eventstore.Store // nil where no call is to become a task
	Retention   time.Duration
	MaxMessage  int
	Budget      *budget.Budget          // of --max-in-flight; may be nil
	ChildMemory *stdio2http.MemoryLimit // shared by all stdio servers; may be nil
	// Anonymous says that unrelated callers share the empty identity (--no-auth).
	Anonymous bool
	// LocalClients says that callers share this machine's files: they are on stdio,
	// or on loopback with no auth and no public URL.
	LocalClients bool
	Stats        *core.Stats
	Telemetry    *telemetry.Telemetry // may be nil
	Logger       *slog.Logger         // nil for the default

	// The rest distinguishes the entries of a gateway, and is empty elsewhere.

	// EntryName is the label in metrics and logs, the first path segment, and the
	// prefix of tool names at the merged endpoint.
	EntryName string
	// StoreName is the namespace of sessions, tasks and sealed state in Store.
	StoreName string
}
