package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

func newRootCommand() *cobra.Command {
	var logFormat *string
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "bridge",
		Short: "Join MCP servers, MCP clients and A2A agents, and lose nothing on the way",
		Long: `Join MCP servers, MCP clients and A2A agents, and lose nothing on the way.

Each flag can also be set by a variable: --max-message by BRIDGE_MAX_MESSAGE.`,
		Example: `  bridge stdio2http -- npx -y @modelcontextprotocol/server-everything
  bridge a2a2mcp https://agent.example.com
  bridge serve --config claude_desktop_config.json`,
		Version:       app.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := setFromEnvironment(cmd.Flags()); err != nil {
				return &app.UsageError{Err: err}
			}
			return setDefaultLogger(*logFormat)
		},
	}
	logFormat = registerLogFlags(root.PersistentFlags())
	root.SetHelpFunc(printHelp)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return app.UsageErrorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(
		newStdio2httpCommand(),
		newHTTP2stdioCommand(),
		newA2a2mcpCommand(),
		newMcp2a2aCommand(),
		newServeCommand(),
		newToolsCommand(),
		newCallCommand(),
		newStatusCommand(),
		newLoginCommand(),
		newLogoutCommand(),
		newLoadtestCommand(),
		newTestserverCommand(),
		newVersionCommand(),
	)
	return root
}

// setFromEnvironment gives each flag that the command line left alone the value
// of its BRIDGE_* variable. A flag that can be repeated takes one value a line.
func setFromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		name := "BRIDGE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		text := os.Getenv(name)
		if f.Changed || text == "" {
			return
		}
		values := []string{text}
		if _, repeatable := f.Value.(pflag.SliceValue); repeatable {
			values = strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
		}
		for _, value := range values {
			if err := f.Value.Set(value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
		f.Changed = true
	})
	return errors.Join(errs...)
}
