package app

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/agentbridge/agentbridge/bridge/stdio2http"
)

// ChildConfig configures the subprocesses of a stdio server.
type ChildConfig struct {
	// Options holds the command, its directory and the limits. Its Env is the base
	// environment; nil selects [stdio2http.InheritedEnv].
	Options stdio2http.ChildOptions
	// Env edits the base environment: NAME=VALUE sets a variable, and NAME removes it.
	Env []string
}

const defaultMaxSpares = 4

// DefaultChildConfig returns the defaults for running command.
func DefaultChildConfig(command ...string) *ChildConfig {
	return &ChildConfig{Options: stdio2http.ChildOptions{
		Command:     command,
		MaxChildren: stdio2http.DefaultMaxChildren,
		MaxSpares:   defaultMaxSpares,
		IdleTimeout: stdio2http.DefaultIdleTimeout,
	}}
}

// Kind implements [BackendConfig].
func (*ChildConfig) Kind() BackendKind { return KindChild }

// StoreKey implements [BackendConfig].
func (c *ChildConfig) StoreKey() []string { return c.Options.Command }

// Validate implements [BackendConfig].
func (c *ChildConfig) Validate() error {
	switch {
	case c.Options.MaxChildren <= 0 || c.Options.IdleTimeout <= 0:
		return UsageErrorf("--max-children and --idle-timeout must be above 0")
	case c.Options.MaxSpares < 0:
		return UsageErrorf("--spare-children cannot be negative")
	case slices.ContainsFunc(c.Env, func(edit string) bool { return edit == "" || edit[0] == '=' }):
		return UsageErrorf("--env takes NAME=VALUE or NAME")
	}
	return nil
}

// Check implements [BackendConfig].
func (c *ChildConfig) Check() error {
	if _, err := os.Stat(cmp.Or(c.Options.Dir, ".")); err != nil {
		return fmt.Errorf(`"cwd": %w`, err)
	}
	options := c.Options
	options.Env = c.buildEnv()
	_, err := stdio2http.FindProgram(options)
	return err
}

// Open starts the first process, and returns a [*stdio2http.Children].
func (c *ChildConfig) Open(deps Dependencies) (Backend, error) {
	options := c.Options
	options.Env, options.MaxMessage, options.Stats, options.Logger = c.buildEnv(), deps.MaxMessage, deps.Stats, deps.Logger
	options.Budget, options.Memory = deps.Budget, deps.ChildMemory
	options.Secrets = findSecrets(options.Command, options.Env)
	children, err := stdio2http.NewChildren(options)
	if err != nil {
		return nil, err
	}
	return children, nil
}

// buildEnv never returns nil, which would select the inherited environment.
func (c *ChildConfig) buildEnv() []string {
	base := c.Options.Env
	if base == nil {
		base = stdio2http.InheritedEnv()
	}
	return stdio2http.EditEnv(base, c.Env)
}
