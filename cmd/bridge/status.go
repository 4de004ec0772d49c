package main

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

func newStatusCommand() *cobra.Command {
	var (
		config app.StatusClientConfig
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "status [flags] [URL]",
		Short: "Show a running bridge's servers, children, sessions and calls",
		Long: `Show a running bridge's servers, children, sessions, calls in flight and recent
failures. A browser gets the same as a live page at URL/status.

URL may also be an address as --listen takes it. The default is BRIDGE_LISTEN, or
else ` + httpserve.DefaultAddr + `. BRIDGE_TOKEN, if set, is sent as the bearer token.`,
		Example: `  bridge status
  bridge status 9000 --json
  BRIDGE_TOKEN=secret bridge status https://tools.example.com`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return app.UsageErrorf("status takes one URL, not %d arguments", len(args))
			}
			address := cmp.Or(os.Getenv("BRIDGE_LISTEN"), httpserve.DefaultAddr)
			if len(args) == 1 {
				address = args[0]
			}
			config.Address, config.Token = expandPort(address), os.Getenv("BRIDGE_TOKEN")
			report, err := app.FetchStatus(cmd.Context(), config)
			if err != nil {
				return err
			}
			if !asJSON {
				return report.WriteText(cmd.OutOrStdout())
			}
			text, err := json.Marshal(report, jsontext.WithIndent("  "))
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	registerUpstreamFlags(cmd.Flags(), &config.Upstream)
	return cmd
}
