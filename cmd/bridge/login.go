package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentbridge/agentbridge/internal/app"
)

func newLoginCommand() *cobra.Command {
	config := app.LoginConfig{SignIn: app.DefaultSignInConfig()}
	cmd := &cobra.Command{
		Use:   "login [flags] URL",
		Short: "Sign in to a remote MCP server or an agent, for serve, a2a2mcp and mcp2a2a",
		Long: `Sign in to a remote MCP server or an agent through a browser.

Every command that calls URL with the same --client-id and --token-dir then uses
and refreshes the tokens. A listening command does so for all of its callers.`,
		Example: `  bridge login https://mcp.example.com/mcp
  bridge login --client-id 6f1c --client-resource none https://agent.example.com`,
		Args: requireOneURL,
		RunE: func(cmd *cobra.Command, args []string) error {
			config.URL = args[0]
			if err := app.Login(cmd.Context(), config); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "Signed in.")
			return err
		},
	}
	registerUpstreamFlags(cmd.Flags(), &config.Upstream)
	registerSignInFlags(cmd.Flags(), &config.SignIn)
	return cmd
}

func newLogoutCommand() *cobra.Command {
	config := app.LoginConfig{SignIn: app.DefaultSignInConfig()}
	cmd := &cobra.Command{
		Use:     "logout [flags] URL",
		Short:   "Revoke and delete the stored tokens for a remote MCP server or an agent",
		Example: "  bridge logout https://mcp.example.com/mcp",
		Args:    requireOneURL,
		RunE: func(cmd *cobra.Command, args []string) error {
			config.URL = args[0]
			count, err := app.Logout(cmd.Context(), config)
			if err != nil {
				return err
			}
			message := "Signed out."
			if count == 0 {
				message = "No tokens are stored for that URL."
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), message)
			return err
		},
	}
	registerUpstreamFlags(cmd.Flags(), &config.Upstream)
	return cmd
}

func requireOneURL(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return app.UsageErrorf("%s takes one URL, not %d arguments; see %s --help", cmd.Name(), len(args), cmd.CommandPath())
	}
	return nil
}
