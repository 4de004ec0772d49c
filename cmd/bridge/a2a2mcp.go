package main

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/agentbridge/agentbridge/internal/app"
)

func newA2a2mcpCommand() *cobra.Command {
	agents := app.DefaultAgentConfig()
	config := app.DefaultConfig(agents)
	config.StartupProbe = true // it only reads the cards, as the backend does anyway
	cmd := &cobra.Command{
		Use:   "a2a2mcp [flags] [NAME=]AGENT_URL...",
		Short: "Give A2A agents to an MCP host, one tool for each skill",
		Long: `Give A2A agents to an MCP host, one tool for each skill: on stdio or, with
--listen, at /mcp.

An agent's URL is its origin, its endpoint or its card. Its tools start with
NAME, or else with the name in its card. With --listen, a call outlives a
restart of the bridge. No message is ever sent twice.`,
		Example: `  bridge a2a2mcp https://agent.example.com
  bridge a2a2mcp --header "X-API-Key: $KEY" --verify-card keys.pem https://agent.example.com
  bridge a2a2mcp --listen 127.0.0.1:8080 --header "shop=X-API-Key: $KEY" shop=https://a.example.com https://b.example.com`,
		RunE: func(cmd *cobra.Command, args []string) error {
			agents.Agents = args
			if cmd.Flags().Changed("listen") {
				return runApp(cmd.Context(), config)
			}
			for _, name := range []string{"data-dir", "public-url"} {
				if cmd.Flags().Changed(name) {
					slog.Warn("serving on stdio, where --" + name + " does nothing; add --listen to serve HTTP")
				}
			}
			service := &config.Service
			return runStdio(cmd.Context(), app.StdioConfig{
				Backend: agents, Stack: config.Endpoint.Stack, MaxMessage: service.Listen.MaxMessage, MaxInFlight: service.Listen.MaxInFlight,
				Drain: service.Listen.Options.DrainTimeout, TaskStore: &service.Store, AuditLog: service.AuditLog,
			})
		},
	}
	flags := cmd.Flags()
	registerAgentFlags(flags, agents)
	registerUpstreamFlags(flags, &agents.Upstream)
	registerEndpointFlags(flags, &config.Endpoint)
	registerServiceFlags(flags, &config.Service)
	flags.Lookup("header").Usage += "; with agents at several origins, 'AGENT=Name: value'"
	listen := flags.Lookup("listen")
	listen.Usage, listen.DefValue = listen.Usage+" (default: serve on stdio)", ""
	for _, name := range []string{"shared", "input-timeout"} { // these concern servers with sessions
		flags.Lookup(name).Hidden = true
	}
	return cmd
}
