package main

import (
	"github.com/spf13/cobra"

	"github.com/agentbridge/agentbridge/internal/app"
)

func newHTTP2stdioCommand() *cobra.Command {
	remote, signIn := app.DefaultRemoteConfig(""), app.DefaultSignInConfig()
	config := app.DefaultStdioConfig(remote)
	cmd := &cobra.Command{
		Use:   "http2stdio [flags] URL",
		Short: "Give a stdio-only host a remote MCP server",
		Long: `Give a stdio-only host a remote MCP server of any revision and transport.

Broken streams are resumed, and no call runs twice.
If the server asks for OAuth, a browser opens.`,
		Example: `  bridge http2stdio https://mcp.example.com/mcp
  bridge http2stdio --header "Authorization: Bearer $TOKEN" https://mcp.example.com/sse
  BRIDGE_CLIENT_SECRET=... bridge http2stdio --client-credentials --client-id report \
    --client-issuer https://login.example.com https://mcp.example.com/mcp`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return app.UsageErrorf("http2stdio takes one URL, not %d arguments; see %s --help", len(args), cmd.CommandPath())
			}
			if config.Drain <= 0 {
				return app.UsageErrorf("--drain must be above 0")
			}
			remote.URL = args[0]
			if err := signIn.Apply(&remote.Upstream); err != nil {
				return err
			}
			return runStdio(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	registerUpstreamFlags(flags, &remote.Upstream)
	registerSignInFlags(flags, &signIn)
	registerPolicyFlags(flags, &config.Stack.Policy)
	registerRootsFlag(flags, &config.Stack.Roots)
	flags.Var((*byteSize)(&config.MaxMessage), "max-message", "largest message")
	flags.Var((*byteSize)(&config.MaxInFlight), "max-in-flight", "memory for the large requests and results held at one time")
	flags.DurationVar(&remote.Options.ResumeTimeout, "resume-timeout", remote.Options.ResumeTimeout, "time that the server may be unreachable before an interrupted call fails")
	flags.DurationVar(&config.Drain, "drain", config.Drain, "time that calls have to finish after the input ends")
	return cmd
}
