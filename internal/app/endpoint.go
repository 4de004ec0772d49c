package app

import (
	"errors"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// EndpointConfig configures the layers and HTTP frontends of one backend.
type EndpointConfig struct {
	Stack StackConfig
	MCP   MCPConfig
	// Publish adds the A2A frontend.
	Publish bool
	A2A     A2AConfig
}

// DefaultEndpointConfig returns the defaults.
func DefaultEndpointConfig() EndpointConfig {
	return EndpointConfig{Stack: DefaultStackConfig(), MCP: DefaultMCPConfig()}
}

// Validate returns a [*UsageError] for each invalid field.
func (c *EndpointConfig) Validate() error { return errors.Join(c.Stack.Validate(), c.MCP.Validate()) }

// Endpoint is a stack and its HTTP frontends. Close it before its backend.
type Endpoint struct {
	Lifecycle
	Stack *Stack
	MCP   *stdio2http.Front
	A2A   *mcp2a2a.Front // nil unless published
}

// Open builds the endpoint of backend.
func (c *EndpointConfig) Open(deps Dependencies, backend core.Server, kind BackendKind) (*Endpoint, error) {
	stack, err := c.Stack.Build(deps, backend, kind)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{Stack: stack, MCP: c.MCP.Open(deps, stack)}
	e.OnDrain(e.MCP.Drain, stack.Drain)
	e.OnClose(e.MCP.Close)
	e.OnClose(stack.Close) // runs before the frontend's; see [Stack.Close]
	if !c.Publish {
		return e, nil
	}
	e.A2A, err = c.A2A.openFrontend(deps, stack, c.Stack.InputTimeout)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.OnDrain(e.A2A.Drain)
	e.OnClose(e.A2A.Close)
	return e, nil
}

// Route is a [Router]. The path excludes a gateway entry's prefix.
func (e *Endpoint) Route(ctx *fasthttp.RequestCtx, path []byte) error {
	err := e.MCP.Route(ctx, path)
	if e.A2A != nil && errors.Is(err, httpserve.ErrNoRoute) {
		return e.A2A.Route(ctx)
	}
	return err
}
