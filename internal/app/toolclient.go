package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/toolclient"
)

// ToolClientConfig describes the server or agent of `bridge tools` and `bridge call`.
type ToolClientConfig struct {
	// Child is used if it has a command, and URL otherwise.
	Child *ChildConfig
	URL   string
	// Protocol is that of URL: "mcp", "a2a", or "auto" for the first of them that works.
	Protocol   string
	Upstream   UpstreamConfig
	SignIn     SignInConfig
	MaxMessage int64
	Options    toolclient.Options
}

// DefaultToolClientConfig returns the defaults.
func DefaultToolClientConfig() ToolClientConfig {
	return ToolClientConfig{Child: DefaultChildConfig(), Protocol: "auto", SignIn: DefaultSignInConfig(), MaxMessage: core.DefaultMaxMessage}
}

// RunToolClient opens a session, passes it to use, and closes it.
func RunToolClient(ctx context.Context, config ToolClientConfig, use func(*toolclient.Session) error) error {
	backends, err := config.listBackends()
	if err != nil {
		return err
	}
	var failure error
	for _, backend := range backends {
		var lifecycle Lifecycle
		session, err := config.openSession(ctx, backend, &lifecycle)
		if err == nil {
			return errors.Join(use(session), lifecycle.Close())
		}
		err = errors.Join(err, lifecycle.Close())
		if failure != nil {
			return fmt.Errorf("as an MCP server: %w\nas an A2A agent: %w", failure, err)
		}
		if ctx.Err() != nil || errors.As(err, new(*UsageError)) {
			return err
		}
		failure = err
	}
	return failure
}

// listBackends returns the backends to try, in order.
func (c *ToolClientConfig) listBackends() ([]BackendConfig, error) {
	if len(c.Child.Options.Command) > 0 {
		return []BackendConfig{c.Child}, nil
	}
	if err := c.SignIn.Apply(&c.Upstream); err != nil {
		return nil, err
	}
	remote, agent := DefaultRemoteConfig(c.URL), DefaultAgentConfig(c.URL)
	remote.Upstream, agent.Upstream = c.Upstream, c.Upstream
	agent.Options.DetachAfter = 0 // a shell has no timeout to stay within
	switch c.Protocol {
	case "auto":
		return []BackendConfig{remote, agent}, nil
	case "mcp":
		return []BackendConfig{remote}, nil
	case "a2a":
		return []BackendConfig{agent}, nil
	}
	return nil, UsageErrorf("--protocol must be auto, mcp or a2a, not %q", c.Protocol)
}

func (c *ToolClientConfig) openSession(ctx context.Context, config BackendConfig, lifecycle *Lifecycle) (*toolclient.Session, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	deps := Dependencies{MaxMessage: int(c.MaxMessage), Stats: new(core.Stats)}
	if config.Kind() == KindAgent {
		deps.Logger = slog.New(slog.DiscardHandler) // it logs retries of the card, whose error is returned below
	}
	backend, err := config.Open(deps)
	if err != nil {
		return nil, err
	}
	lifecycle.OnClose(backend.Close)
	client := toolclient.New(c.Options)
	session, err := OpenSession(ctx, backend, SessionOptions{
		Kind: config.Kind(), Stack: DefaultStackConfig(), ClientName: "agentbridge", Capabilities: toolclient.Capabilities, Client: client,
	})
	if err != nil {
		return nil, err
	}
	lifecycle.OnClose(func() error {
		session.Conn.Close()
		return nil
	})
	client.Attach(session.Conn, session.ListTools)
	// The agent backend opens a session without a card, and then lists no tools.
	if agents, ok := backend.(AgentBackend); ok {
		if tools, err := session.ListTools(ctx); len(tools) == 0 {
			return client, errors.Join(err, agents.Err())
		}
	}
	return client, nil
}
