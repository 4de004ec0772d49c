package http2stdio

import (
	"net/url"

	"github.com/agentbridge/agentbridge/bridge/internal/remote"
)

// DefaultResumeTimeout is the default of RemoteOptions.ResumeTimeout.
const DefaultResumeTimeout = remote.DefaultResumeTimeout

// RemoteOptions configures a [Remote]. The zero value is ready.
type RemoteOptions = remote.Options

// Remote is a [bridge.Server] that is an MCP server at a URL. It detects the
// transport, but speaks only the era of each connection: put [bridge.Adapt] over
// it to translate, and [bridge.Revive] over that to replace an expired session.
type Remote = remote.Server

// NewRemote returns the server at an http or https URL. It makes no request yet.
func NewRemote(u *url.URL, options RemoteOptions) *Remote { return remote.New(u, options) }
