package app

import (
	"io"

	"github.com/agentbridge/agentbridge/bridge/core"
)

// BackendKind tells the layers what they may assume of a backend.
type BackendKind uint8

// The kinds of backend.
const (
	KindChild  BackendKind = iota // subprocesses of a stdio server
	KindRemote                    // an MCP server over HTTP
	KindAgent                     // A2A agents
)

// Backend is an open backend.
type Backend interface {
	core.Server
	io.Closer
}

// BackendConfig is a [*ChildConfig], a [*RemoteConfig] or an [*AgentConfig].
type BackendConfig interface {
	Kind() BackendKind
	// StoreKey identifies the backend across restarts; see [OpenService].
	StoreKey() []string
	// Validate returns a [*UsageError] for an invalid field.
	Validate() error
	// Check returns the error that Open would, as far as local files show it.
	Check() error
	Open(deps Dependencies) (Backend, error)
}
