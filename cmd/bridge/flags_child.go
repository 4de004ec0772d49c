package main

import (
	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

// registerChildFlags adds the flags of a stdio server but --cwd, for which a
// config file's entries have a key of their own.
func registerChildFlags(flags *pflag.FlagSet, c *app.ChildConfig) {
	o := &c.Options
	registerEnvFlag(flags, c)
	flags.IntVar(&o.MaxChildren, "max-children", o.MaxChildren, "most child `processes`")
	flags.IntVar(&o.MaxSpares, "spare-children", o.MaxSpares, "most `processes` started ahead of their sessions; with 0, each session starts its own at initialize")
	flags.DurationVar(&o.IdleTimeout, "idle-timeout", o.IdleTimeout, "stop a child after this long with nothing to do")
}

// registerChildMemoryFlag adds the limit that the children of all servers share.
func registerChildMemoryFlag(flags *pflag.FlagSet, c *app.ServiceConfig) {
	flags.Var((*byteSize)(&c.MaxChildMemory), "max-child-memory", "most resident memory of all child processes")
	flags.Lookup("max-child-memory").DefValue = "a quarter of the machine's or container's"
}

func registerCwdFlag(flags *pflag.FlagSet, c *app.ChildConfig) {
	flags.Var((*directoryPath)(&c.Options.Dir), "cwd", "the child's working directory")
}

func registerProbeFlag(flags *pflag.FlagSet, c *app.Config) {
	flags.BoolVar(&c.StartupProbe, "startup-probe", true, "open a session at the start, to show the server's name, revision and tool count")
}

func registerEnvFlag(flags *pflag.FlagSet, c *app.ChildConfig) {
	flags.StringArrayVar(&c.Env, "env", nil, "`NAME=VALUE` to set in the child's environment, or NAME to remove (repeatable)")
}
