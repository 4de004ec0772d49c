package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentbridge/agentbridge/internal/app"
)

func newMcp2a2aCommand() *cobra.Command {
	child, remote := app.DefaultChildConfig(), app.DefaultRemoteConfig("")
	config := app.DefaultConfig(child)
	config.Endpoint.Publish = true
	cmd := &cobra.Command{
		Use:   "mcp2a2a [flags] (-- CMD [ARG...] | URL)",
		Short: "Publish an MCP server as an A2A agent",
		Long: `Publish an MCP server as an A2A agent at /a2a, with a skill for each tool.

Clients of A2A 1.0, 0.3 and the draft are served. Each call is a task in the event
store, so it outlives its connection, and its result outlives the bridge. The
same server is also at /mcp.`,
		Example: `  bridge mcp2a2a -- npx -y @modelcontextprotocol/server-everything
  bridge mcp2a2a https://mcp.example.com/mcp --default-tool search
  BRIDGE_TOKEN=secret bridge mcp2a2a --public-url https://agent.example.com --card-key card.pem -- python server.py`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 1 && strings.Contains(args[0], "://"):
				remote.URL, config.Backend = args[0], remote
			case len(args) > 0 && cmd.ArgsLenAtDash() == 0:
				child.Options.Command = args
			default:
				return app.UsageErrorf("give one http:// or https:// URL, or a command after --, as in: bridge mcp2a2a -- python server.py")
			}
			return runApp(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	registerCardFlags(flags, &config.Endpoint.A2A)
	registerA2AFlags(flags, &config.Endpoint.A2A)
	flags.StringVar(&config.GRPCAddr, "grpc-listen", "", "also serve A2A's gRPC binding at this `address`: HOST:PORT or unix:PATH")
	flags.StringVar(&config.Endpoint.A2A.Options.GRPCAddress, "grpc-public-address", "", "the `HOST:PORT` that the card gives for gRPC, behind a proxy (default: that of --grpc-listen)")
	registerChildFlags(flags, child)
	registerChildMemoryFlag(flags, &config.Service)
	registerCwdFlag(flags, child)
	registerProbeFlag(flags, &config)
	registerUpstreamFlags(flags, &remote.Upstream)
	registerEndpointFlags(flags, &config.Endpoint)
	registerServiceFlags(flags, &config.Service)
	return cmd
}
