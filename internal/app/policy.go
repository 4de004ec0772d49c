package app

import (
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
)

// PolicyConfig says which tools clients may list and call. A tool must pass
// Options and each of Inherited. The zero value allows all tools.
type PolicyConfig struct {
	Options   bridge.PolicyOptions
	Inherited []bridge.PolicyOptions
}

// Nested returns a config that inherits every rule of c, and has none of its own.
func (c PolicyConfig) Nested() PolicyConfig { return PolicyConfig{Inherited: c.listLevels()} }

// listLevels returns the innermost level first.
func (c PolicyConfig) listLevels() []bridge.PolicyOptions {
	return slices.Concat([]bridge.PolicyOptions{c.Options}, c.Inherited)
}

// ListRules returns each rule of each level, as the flag that sets it.
func (c PolicyConfig) ListRules() (rules []string) {
	for _, options := range c.listLevels() {
		if len(options.Allow) > 0 {
			rules = append(rules, "allow-tool: "+strings.Join(options.Allow, ", "))
		}
		if len(options.Deny) > 0 {
			rules = append(rules, "deny-tool: "+strings.Join(options.Deny, ", "))
		}
		if options.ReadOnly {
			rules = append(rules, "read-only")
		}
	}
	return rules
}

// Validate returns a [*UsageError] for a malformed glob or an empty allowlist.
func (c PolicyConfig) Validate() error {
	_, err := c.wrapServer(nil, "")
	return err
}

// wrapServer puts a policy layer on server for each level. With an entryName, the
// globs also match each tool's name at the merged endpoint.
func (c PolicyConfig) wrapServer(server core.Server, entryName string) (_ core.Server, err error) {
	for _, options := range c.listLevels() {
		if options.Allow != nil && len(options.Allow) == 0 {
			// As from --allow-tool "$UNSET", which must not allow everything.
			return nil, UsageErrorf("--allow-tool is empty: give it a glob, or leave it out")
		}
		if entryName != "" {
			options.Prefix = entryName + core.NameSeparator
		}
		server, err = bridge.Policy(server, options)
		if err != nil {
			return nil, UsageErrorf("--allow-tool or --deny-tool: %w", err)
		}
	}
	return server, nil
}
