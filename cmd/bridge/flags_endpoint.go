package main

import (
	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

// registerEndpointFlags adds the flags of the layers and of the MCP frontend.
func registerEndpointFlags(flags *pflag.FlagSet, c *app.EndpointConfig) {
	registerStackFlags(flags, &c.Stack)
	o := &c.MCP.Options
	flags.IntVar(&o.MaxSessions, "max-sessions", o.MaxSessions, "most `sessions` in memory; unused ones beyond that wait in the store")
	flags.DurationVar(&o.SessionTimeout, "session-timeout", o.SessionTimeout, "end a session after this long without a request or an open stream")
}

func registerStackFlags(flags *pflag.FlagSet, c *app.StackConfig) {
	registerPolicyFlags(flags, &c.Policy)
	registerRootsFlag(flags, &c.Roots)
	flags.BoolVar(&c.Shared, "shared", false, "put an identity's sessions on one child or remote session, in place of one each")
	flags.DurationVar(&c.TaskAfter, "task-after", c.TaskAfter, "turn a call that runs this long into a task, for clients that declare the tasks extension")
	flags.DurationVar(&c.InputTimeout, "input-timeout", c.InputTimeout, "cancel a legacy server's call when a 2026-07-28 client does not respond to its input request for this long")
}

func registerPolicyFlags(flags *pflag.FlagSet, c *app.PolicyConfig) {
	o := &c.Options
	flags.StringSliceVar(&o.Allow, "allow-tool", nil, "offer only the tools that match this `glob` (repeatable)")
	flags.StringSliceVar(&o.Deny, "deny-tool", nil, "hide and reject the tools that match this `glob`, even if allowed (repeatable)")
	flags.BoolVar(&o.ReadOnly, "read-only", false, "offer only the tools that the server marks with readOnlyHint")
}
