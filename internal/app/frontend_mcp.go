package app

import (
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/stdio2http"
)

// MCPConfig configures the MCP frontend on HTTP.
type MCPConfig struct {
	// Options holds the session limits. Open sets what [Dependencies] has.
	Options stdio2http.FrontOptions
}

// DefaultMCPConfig returns the defaults.
func DefaultMCPConfig() MCPConfig {
	return MCPConfig{stdio2http.FrontOptions{MaxSessions: stdio2http.DefaultMaxSessions, SessionTimeout: stdio2http.DefaultSessionTimeout}}
}

// Validate returns a [*UsageError] for an invalid field.
func (c *MCPConfig) Validate() error {
	if c.Options.MaxSessions <= 0 || c.Options.SessionTimeout <= 0 {
		return UsageErrorf("--max-sessions and --session-timeout must be above 0")
	}
	return nil
}

// Open returns a frontend for server. The caller drains and closes it.
func (c *MCPConfig) Open(deps Dependencies, server core.Server) *stdio2http.Front {
	options := c.Options
	options.Name, options.Stats, options.Budget = deps.StoreName, deps.Stats, deps.Budget
	return stdio2http.NewFront(server, deps.Store, options)
}
