package main

import (
	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

// registerA2AFlags adds the flags that all the A2A frontends of a process can share.
func registerA2AFlags(flags *pflag.FlagSet, c *app.A2AConfig) {
	flags.Var((*filePath)(&c.CardKeyFile), "card-key", "sign the agent card with the private key in this PEM file")
	flags.BoolVar(&c.Options.PublicCard, "public-card", false, "list the tools in the agent card of a caller without a credential too")
	flags.BoolVar(&c.Options.PrivateWebhooks, "allow-private-webhooks", false, "let push notifications go to loopback and private addresses")
}

// registerCardFlags adds the flags that describe one published agent.
func registerCardFlags(flags *pflag.FlagSet, c *app.A2AConfig) {
	o := &c.Options
	flags.StringVar(&o.Name, "name", "", "the agent's `name` in its card (default: the server's)")
	flags.StringVar(&o.Description, "description", "", "the `text` that describes the agent in its card (default: the server's)")
	flags.StringVar(&o.DefaultTool, "default-tool", "", "the `tool` for messages that name none")
}
