package main

import (
	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

// registerAgentFlags adds the flags of the A2A client, except for its credentials.
func registerAgentFlags(flags *pflag.FlagSet, c *app.AgentConfig) {
	o := &c.Options
	flags.Var((*filePaths)(&c.KeyFiles), "verify-card", "reject a card that no public key in this PEM or JWK file has signed (repeatable)")
	flags.DurationVar(&o.Refresh, "card-refresh", o.Refresh, "read each agent's card again after at most this long")
	flags.BoolVar(&o.IgnoreCardURL, "ignore-card-url", o.IgnoreCardURL, "send requests to the agent's URL as given, not to the URL in its card")
	flags.BoolVar(&o.NoStream, "no-stream", o.NoStream, "poll the agent even if its card offers streaming")
	flags.DurationVar(&o.DetachAfter, "detach-after", o.DetachAfter, "return a handle to wait with if a call is still running after this long; 0 waits for the result")
	flags.DurationVar(&o.ResumeTimeout, "resume-timeout", o.ResumeTimeout, "time that an agent may be unreachable before an interrupted call fails")
	flags.DurationVar(&o.Timeout, "call-timeout", o.Timeout, "stop waiting for an agent after this long; its task goes on")
	flags.IntVar(&o.MaxCalls, "max-calls", o.MaxCalls, "most tool `calls` in flight")
	flags.IntVar(&o.MaxEvents, "max-events", o.MaxEvents, "most `events` that an agent may send for one call")
}
