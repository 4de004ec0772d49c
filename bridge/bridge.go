// Package bridge is the library's entry point: the constructors and options of
// the layers, each of which wraps a [Server] in another. Package [core] defines
// that interface and its messages.
package bridge

import (
	"context"

	"github.com/agentbridge/agentbridge/bridge/core"
)

// The types of package [core] that a user of the layers needs.
type (
	// Server is [core.Server].
	Server = core.Server
	// Caller is [core.Caller].
	Caller = core.Caller
	// NopClient is [core.NopClient].
	NopClient = core.NopClient
	// CatalogOptions is [core.CatalogOptions].
	CatalogOptions = core.CatalogOptions
)

// The constants of package [core] that a user of the layers needs.
const (
	Modern         = core.Modern
	MethodCallTool = core.MethodCallTool
)

// NewCatalog is [core.NewCatalog].
func NewCatalog(conn core.Conn, era core.Era, options CatalogOptions) *core.Catalog {
	return core.NewCatalog(conn, era, options)
}

// NewRequest is [core.NewRequest].
func NewRequest(method string, params []byte) *core.Message { return core.NewRequest(method, params) }

// Do is [core.Do].
func Do(ctx context.Context, conn core.Conn, request *core.Message) ([]byte, error) {
	return core.Do(ctx, conn, request)
}
