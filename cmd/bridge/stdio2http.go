package main

import (
	"github.com/spf13/cobra"

	"github.com/agentbridge/agentbridge/internal/app"
)

func newStdio2httpCommand() *cobra.Command {
	child := app.DefaultChildConfig()
	config := app.DefaultConfig(child)
	cmd := &cobra.Command{
		Use:   "stdio2http [flags] -- CMD [ARG...]",
		Short: "Serve a stdio MCP server over HTTP, with replay",
		Long: `Serve a stdio MCP server at /mcp, to clients of every MCP revision.

Each session gets a child process of its own. Every event is stored before it is
sent, so a client that loses its connection resumes with Last-Event-ID, also
after the bridge has been restarted.`,
		Example: `  bridge stdio2http -- npx -y @modelcontextprotocol/server-everything
  BRIDGE_TOKEN=secret bridge stdio2http --listen 0.0.0.0:9000 --shared -- python server.py`,
		RunE: func(cmd *cobra.Command, command []string) error {
			if len(command) == 0 {
				return app.UsageErrorf("no server to run; give its command after --, as in: bridge stdio2http -- python server.py")
			}
			child.Options.Command = command
			return runApp(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // the flags after the command's name are the child's
	registerChildFlags(flags, child)
	registerChildMemoryFlag(flags, &config.Service)
	registerCwdFlag(flags, child)
	registerProbeFlag(flags, &config)
	registerEndpointFlags(flags, &config.Endpoint)
	registerServiceFlags(flags, &config.Service)
	return cmd
}
