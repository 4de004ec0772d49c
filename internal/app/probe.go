package app

import (
	"context"

	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/terminal"
)

// ProbeResult is the outcome of a [Probe].
type ProbeResult struct {
	Server status.ServerInfo
	// Err is why the handshake failed, or nil.
	Err error
	// Exit is set if the handshake failed and the server's process has exited.
	Exit *stdio2http.ExitError
}

// Probe opens a session with backend, counts the tools that stack allows, and closes
// the session. It calls onHandshake first, with the result of the handshake.
func Probe(ctx context.Context, backend Backend, kind BackendKind, stack StackConfig, onHandshake func(error)) ProbeResult {
	stack.Shared = false // or the process would outlive the session
	session, err := OpenSession(ctx, backend, SessionOptions{Kind: kind, Stack: stack, ClientName: "agentbridge-health"})
	onHandshake(err)
	if err != nil {
		return ProbeResult{Err: err, Exit: findLastExit(backend)}
	}
	defer session.Conn.Close()
	result := ProbeResult{Server: session.Server}
	if tools, err := session.ListTools(ctx); err == nil {
		result.Server.ToolCount = new(len(tools))
	}
	if agents, ok := backend.(AgentBackend); ok {
		result.Err = agents.Err()
	}
	return result
}

// findLastExit returns nil unless a process of backend has exited by itself.
func findLastExit(backend Backend) *stdio2http.ExitError {
	if children, ok := backend.(*stdio2http.Children); ok {
		return children.LastExit()
	}
	return nil
}

// String describes the server, or the failure, on one line.
func (r *ProbeResult) String() string {
	if r.Err != nil {
		return "BROKEN: " + terminal.EscapeLine(r.Err.Error())
	}
	return r.Server.String()
}

// WithoutSpares returns config for a backend that needs no process for each
// session, since it serves only a [Probe] or its sessions share one.
func WithoutSpares(config BackendConfig) BackendConfig {
	if child, ok := config.(*ChildConfig); ok {
		child = new(*child)
		child.Options.MaxSpares = 0
		return child
	}
	return config
}
