package main

import (
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/agentbridge/agentbridge/internal/testserver"
)

func newTestserverCommand() *cobra.Command {
	var options testserver.Options
	cmd := &cobra.Command{
		Use:   "testserver [flags]",
		Short: "Run a fast stdio MCP server, to put behind a proxy under test",
		Long: `Run a fast stdio MCP server, to put behind a proxy under test. Its tools:

  echo  {"text", "data"?}           returns the text, and data as structured content
  count {"n", "delay_ms"?, "tag"?}  reports progress from 1 to n, then returns
  large {"bytes"}                   returns a text of that size`,
		Example: `  bridge stdio2http -- bridge testserver
  bridge stdio2http -- bridge testserver --era legacy --extra-tools 1000`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			signal.Reset() // there is nothing to clean up, and reading stdin cannot be interrupted
			return testserver.Serve(os.Stdin, os.Stdout, options)
		},
	}
	cmd.Flags().TextVar(&options.Era, "era", testserver.Both, "the `era` of MCP to speak: legacy (to 2025-11-25), modern (2026-07-28) or both")
	cmd.Flags().IntVar(&options.ExtraTools, "extra-tools", 0, "also list this many copies of echo, as echo_1, echo_2 and so on")
	return cmd
}
