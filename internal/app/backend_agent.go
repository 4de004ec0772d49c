package app

import (
	"crypto"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/agentbridge/agentbridge/bridge/a2a2mcp"
)

// AgentConfig configures the client of one or more A2A agents.
type AgentConfig struct {
	// Agents holds a URL or NAME=URL for each agent.
	Agents []string
	// Upstream holds the credentials. Its headers may start with AGENT=.
	Upstream UpstreamConfig
	// KeyFiles hold the public keys of which one must have signed each card.
	KeyFiles []string
	// Options holds the timeouts and limits. Open derives the other fields.
	Options a2a2mcp.Options
}

// DefaultAgentConfig returns the defaults for agents.
func DefaultAgentConfig(agents ...string) *AgentConfig {
	return &AgentConfig{Agents: agents, Options: a2a2mcp.Options{
		Refresh:       a2a2mcp.DefaultRefresh,
		DetachAfter:   a2a2mcp.RecommendedDetachAfter,
		Timeout:       a2a2mcp.DefaultTimeout,
		ResumeTimeout: a2a2mcp.DefaultResumeTimeout,
		MaxCalls:      a2a2mcp.DefaultMaxCalls,
		MaxEvents:     a2a2mcp.DefaultMaxEvents,
	}}
}

// Kind implements [BackendConfig].
func (*AgentConfig) Kind() BackendKind { return KindAgent }

// StoreKey implements [BackendConfig].
func (c *AgentConfig) StoreKey() []string { return c.Agents }

// Validate implements [BackendConfig].
func (c *AgentConfig) Validate() error {
	switch o := &c.Options; {
	case len(c.Agents) == 0:
		return UsageErrorf("give an agent's URL, as in: bridge a2a2mcp https://agent.example.com")
	case o.Refresh <= 0 || o.Timeout <= 0 || o.ResumeTimeout <= 0 || o.MaxCalls <= 0 || o.MaxEvents <= 0:
		return UsageErrorf("--card-refresh, --call-timeout, --resume-timeout, --max-calls and --max-events must be above 0")
	case o.DetachAfter < 0:
		return UsageErrorf("--detach-after must not be negative")
	}
	_, err := parseAgents(c.Agents, c.Upstream)
	return err
}

// Check implements [BackendConfig].
func (c *AgentConfig) Check() error {
	_, err := c.buildOptions()
	return err
}

// Open starts fetching the cards, and returns an [AgentBackend].
func (c *AgentConfig) Open(deps Dependencies) (Backend, error) {
	options, err := c.buildOptions()
	if err != nil {
		return nil, err
	}
	if deps.Store != nil {
		// StoreName keeps one entry from opening what another has sealed.
		options.Secret = slices.Concat(deps.Store.Secret(), []byte(deps.StoreName))
	} else {
		options.HandleSecret, err = loadHandleKey()
		if err != nil {
			slog.Warn("cannot store the key for context and task handles, so they will not work after a restart; see XDG_STATE_HOME", "error", err)
		}
	}
	options.InputTimeout = deps.Retention // as long as an MCP task waits for input
	options.MaxMessage, options.Budget, options.Logger = deps.MaxMessage, deps.Budget, deps.Logger
	server, err := a2a2mcp.New(options)
	if err != nil {
		return nil, &UsageError{err}
	}
	return AgentBackend{server}, nil
}

func (c *AgentConfig) buildOptions() (options a2a2mcp.Options, err error) {
	if err := c.Validate(); err != nil {
		return options, err
	}
	options = c.Options
	options.Version = Version()
	options.TrustedKeys, err = readTrustedKeys(c.KeyFiles)
	if err == nil {
		options.Agents, err = buildAgents(c.Agents, c.Upstream)
	}
	if err != nil {
		return options, &UsageError{err}
	}
	return options, nil
}

func readTrustedKeys(paths []string) (keys []crypto.PublicKey, err error) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("--verify-card: %w", err)
		}
		fileKeys, err := a2a2mcp.ParseKeys(data)
		if err != nil {
			return nil, fmt.Errorf("--verify-card %s: %w", path, err)
		}
		keys = append(keys, fileKeys...)
	}
	return keys, nil
}

// AgentBackend is the [Backend] of an [AgentConfig].
type AgentBackend struct{ *a2a2mcp.Server }

// Close implements [io.Closer].
func (b AgentBackend) Close() error {
	b.Server.Close()
	return nil
}
