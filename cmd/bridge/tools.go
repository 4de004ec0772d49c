package main

import (
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentbridge/agentbridge/bridge/toolclient"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/terminal"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func newToolsCommand() *cobra.Command {
	config := app.DefaultToolClientConfig()
	cmd := &cobra.Command{
		Use:   "tools [flags] (URL | -- CMD [ARG...])",
		Short: "List the tools of an MCP server or an agent",
		Example: `  bridge tools https://mcp.example.com/mcp
  bridge tools --json -- python server.py`,
		RunE: func(cmd *cobra.Command, args []string) error {
			rest, err := cutTarget(cmd, args, &config)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return app.UsageErrorf("tools takes one URL, or a command after --; see %s --help", cmd.CommandPath())
			}
			return runToolClient(cmd, config, func(s *toolclient.Session) error { return s.PrintTools(cmd.Context()) })
		},
	}
	registerToolClientFlags(cmd, &config)
	return cmd
}

func newCallCommand() *cobra.Command {
	config := app.DefaultToolClientConfig()
	var arguments string
	cmd := &cobra.Command{
		Use:   "call [flags] (URL TOOL [KEY=VALUE...] | TOOL [KEY=VALUE...] -- CMD [ARG...])",
		Short: "Call a tool of an MCP server or an agent",
		Long: `Call a tool of an MCP server or an agent, and print its result.

Each VALUE gets its type from the tool's schema. Progress goes to stderr, and
elicitations are read from stdin. The exit status is 1 if the call fails or the
tool reports an error.`,
		Example: `  bridge call https://mcp.example.com/mcp get_order id=1042
  bridge call get-sum a=1 b=2 -- npx -y @modelcontextprotocol/server-everything
  bridge call --json --args '{"tags":["a","b"]}' http://127.0.0.1:8080/mcp search`,
		RunE: func(cmd *cobra.Command, args []string) error {
			rest, err := cutTarget(cmd, args, &config)
			if err != nil {
				return err
			}
			if len(rest) == 0 {
				return app.UsageErrorf("give the name of a tool; bridge tools lists them")
			}
			call := toolclient.Call{Tool: rest[0], Pairs: rest[1:]}
			if cmd.Flags().Changed("args") {
				call.Arguments, err = jsonrpc.Validate([]byte(arguments))
				if err != nil {
					return app.UsageErrorf("--args: %w", err)
				}
				if !jsonrpc.IsObject(call.Arguments) {
					return app.UsageErrorf("--args must be a JSON object")
				}
			}
			return runToolClient(cmd, config, func(s *toolclient.Session) error { return s.CallTool(cmd.Context(), call) })
		},
	}
	cmd.Flags().StringVar(&arguments, "args", "", "the arguments as a `JSON` object, which is sent without validation")
	registerToolClientFlags(cmd, &config)
	return cmd
}

func registerToolClientFlags(cmd *cobra.Command, c *app.ToolClientConfig) {
	flags := cmd.Flags()
	flags.BoolVar(&c.Options.JSON, "json", false, "print MCP's result object as JSON")
	flags.StringVar(&c.Protocol, "protocol", c.Protocol, "`protocol` of the URL: mcp, a2a, or auto to try both")
	flags.Var((*byteSize)(&c.MaxMessage), "max-message", "largest message")
	registerEnvFlag(flags, c.Child)
	registerCwdFlag(flags, c.Child)
	registerUpstreamFlags(flags, &c.Upstream)
	registerSignInFlags(flags, &c.SignIn)
}

// cutTarget moves the command after --, or else the first argument as a URL,
// into config, and returns the other arguments.
func cutTarget(cmd *cobra.Command, args []string, config *app.ToolClientConfig) ([]string, error) {
	switch dash := cmd.ArgsLenAtDash(); {
	case dash >= 0 && dash < len(args):
		config.Child.Options.Command = args[dash:]
		return args[:dash], nil
	case dash < 0 && len(args) > 0:
		config.URL = args[0]
		return args[1:], nil
	}
	return nil, app.UsageErrorf("give a URL, or a server's command after --; see %s --help", cmd.CommandPath())
}

func runToolClient(cmd *cobra.Command, config app.ToolClientConfig, use func(*toolclient.Session) error) error {
	if !cmd.Flags().Changed("log-level") {
		logLevel.Set(slog.LevelWarn)
	}
	surviveBrokenPipes() // so that `bridge tools | head` still stops its child
	o := &config.Options
	o.In, o.Out, o.Status, o.OutIsTerminal = os.Stdin, os.Stdout, os.Stderr, term.IsTerminal(int(os.Stdout.Fd()))
	err := app.RunToolClient(cmd.Context(), config, use)
	if err != nil && !errors.As(err, new(*app.UsageError)) {
		return errors.New(terminal.EscapeText(err.Error())) // it may quote the server
	}
	return err
}
