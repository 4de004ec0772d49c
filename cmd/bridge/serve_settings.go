package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/config"
	"github.com/agentbridge/agentbridge/internal/gateway"
)

// registerGatewayFlags adds the flags that the command line or the top of a file can set.
func registerGatewayFlags(flags *pflag.FlagSet, s *gateway.Settings) {
	flags.DurationVar(&s.MergeWait, "merge-wait", s.MergeWait, "time that a list at /mcp waits for the slowest entry")
	registerInheritedFlags(flags, &s.Defaults, config.Stdio)
	registerTokenDirFlag(flags, &s.Defaults.Remote.Upstream)
	registerChildMemoryFlag(flags, &s.Service)
	registerServiceFlags(flags, &s.Service)
}

// registerInheritedFlags adds the flags that an entry of the given kind inherits and can override.
func registerInheritedFlags(flags *pflag.FlagSet, s *gateway.EntrySettings, kind config.Kind) {
	flags.BoolVar(&s.Merge, "merge", s.Merge, "offer each entry at /mcp as well as at /NAME/mcp")
	flags.BoolVar(&s.Endpoint.Publish, "a2a", false, "also publish each entry as an agent, at /NAME/a2a")
	registerA2AFlags(flags, &s.Endpoint.A2A)
	if kind == config.Stdio {
		registerChildFlags(flags, &s.Child)
	}
	registerEndpointFlags(flags, &s.Endpoint)
}

// registerEntryFlags adds the flags that an entry can set. Credentials can be set
// nowhere else, so that none reaches a server that it was not meant for.
func registerEntryFlags(flags *pflag.FlagSet, s *gateway.EntrySettings, kind config.Kind) {
	registerInheritedFlags(flags, s, kind)
	registerCardFlags(flags, &s.Endpoint.A2A)
	switch kind {
	case config.Stdio:
		flags.StringSliceVar(&s.UserEnv, "user-env", nil, "`variable` of --user-env that this server gets")
	case config.A2A:
		registerUpstreamFlags(flags, &s.Agent.Upstream)
		registerAgentFlags(flags, &s.Agent)
	default:
		registerUpstreamFlags(flags, &s.Remote.Upstream)
	}
}

// settingsDecoder implements [gateway.Decoder]. A setting in a file is a flag in
// another syntax: each level of the file gets a flag set of its own, bound to a
// copy of the level above.
type settingsDecoder struct {
	commandLine      gateway.Settings
	commandLineFlags *pflag.FlagSet
}

func (d settingsDecoder) DecodeSettings(values []config.Setting) (gateway.Settings, error) {
	var flags, policyFlags, reloadableFlags pflag.FlagSet
	settings := gateway.DefaultSettings()
	registerGatewayFlags(&flags, &settings)
	registerPolicyFlags(&policyFlags, new(app.PolicyConfig))
	registerInheritedFlags(&reloadableFlags, new(gateway.EntrySettings), config.Stdio)

	settings = d.commandLine // after registration, which writes the defaults
	settings.Defaults = settings.Defaults.Nested()
	// The command line overrides the file, except that the tool policies of both hold.
	err := applySettings(&flags, values, func(name string) bool { return d.commandLineFlags.Changed(name) && policyFlags.Lookup(name) == nil })
	settings.RestartOnly = map[string]string{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if reloadableFlags.Lookup(flag.Name) == nil {
			settings.RestartOnly[flag.Name] = flag.Value.String()
		}
	})
	return settings, err
}

func (settingsDecoder) DecodeEntrySettings(defaults gateway.EntrySettings, kind config.Kind, values []config.Setting) (gateway.EntrySettings, error) {
	var flags pflag.FlagSet
	settings := gateway.DefaultEntrySettings()
	registerEntryFlags(&flags, &settings, kind)
	settings = defaults // after registration, which writes the defaults
	settings.Agent.Upstream.TokenDir = defaults.Remote.Upstream.TokenDir
	err := applySettings(&flags, values, func(string) bool { return false })
	flags.VisitAll(func(flag *pflag.Flag) {
		if files, ok := flag.Value.(fileFlag); ok {
			settings.Files = append(settings.Files, files.listFiles()...)
		}
	})
	return settings, err
}

// applySettings sets the flag that each setting names, unless isOverridden says so.
func applySettings(flags *pflag.FlagSet, settings []config.Setting, isOverridden func(name string) bool) (err error) {
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	for _, setting := range settings {
		var cause error
		if i := slices.IndexFunc(names, func(name string) bool { return config.Fold(name) == config.Fold(setting.Name) }); i < 0 {
			cause = fmt.Errorf("unknown key; the keys here are %s", strings.Join(names, ", "))
		} else if !isOverridden(names[i]) {
			cause = applySetting(flags.Lookup(names[i]), setting)
		}
		if cause != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", setting.Position, cause))
		}
	}
	return err
}

func applySetting(flag *pflag.Flag, setting config.Setting) error {
	if list, repeatable := flag.Value.(pflag.SliceValue); !repeatable && setting.List {
		return errors.New("one value is needed here, not an array")
	} else if repeatable && setting.List {
		_ = list.Replace([]string{}) // an empty list is always valid
	}
	for _, value := range setting.Values {
		if path, ok := flag.Value.(pathFlag); ok && value != "" {
			value = path.resolvePath(value, setting.ResolvePath)
		}
		if flag.Value.Set(value) != nil { // its error would repeat the value, which may be a secret
			return fmt.Errorf("the value is not a valid %s; the default is %q", flag.Value.Type(), flag.DefValue)
		}
	}
	return nil
}
