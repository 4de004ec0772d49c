package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/gateway"
)

func newServeCommand() *cobra.Command {
	var (
		source       gateway.Source
		check, start bool
	)
	settings := gateway.DefaultSettings()
	cmd := &cobra.Command{
		Use:   "serve [flags] --config FILE",
		Short: "Serve the servers and agents of a config file on one port",
		Long: `Serve the servers and agents in the config files of Claude Desktop, Claude Code,
Cursor, VS Code, Gemini CLI, Codex, Zed, opencode, Cline, Roo Code or Windsurf.

Each entry is at /NAME/mcp, and /mcp merges them all, with tools as NAME__tool.
A changed file or SIGHUP reloads; unchanged entries keep their sessions.

The file can set each flag below under "bridge", at its top or, for those about
one server, in an entry: "bridge": {"deny-tool": ["delete_*"], "a2a": true}.`,
		Example: `  bridge serve --config claude_desktop_config.json
  bridge serve --config ~/.codex/config.toml --config .vscode/mcp.json --check --start
  BRIDGE_TOKEN=secret bridge serve --config team.json --listen 0.0.0.0:8080 --read-only`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(source.Paths) == 0 || len(args) > 0 {
				return app.UsageErrorf("serve takes its file as --config FILE, and no arguments")
			}
			if start && !check {
				return app.UsageErrorf("--start needs --check")
			}
			source.Decoder = settingsDecoder{settings, cmd.Flags()}
			config, err := gateway.Load(source)
			if err != nil {
				return err
			}
			if check {
				return config.Check(cmd.Context(), cmd.OutOrStdout(), start)
			}
			surviveBrokenPipes()
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			service, err := gateway.Start(cmd.Context(), config, gateway.Options{Output: cmd.OutOrStdout(), Reload: hangups})
			if err != nil {
				return err
			}
			return service.Wait()
		},
	}
	flags := cmd.Flags()
	flags.Var((*filePaths)(&source.Paths), "config", "a host's config file (repeatable)")
	flags.Var((*directoryPath)(&source.ProjectDir), "project", "the project that servers start in, and whose servers to take from ~/.claude.json (default: each file's own)")
	flags.BoolVar(&check, "check", false, "validate the files and print the routes, with secrets hidden, and exit")
	flags.BoolVar(&start, "start", false, "with --check, also start each entry and print its tool count, or why it fails")
	registerGatewayFlags(flags, &settings)
	return cmd
}
