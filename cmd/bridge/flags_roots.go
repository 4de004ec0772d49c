package main

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

func registerRootsFlag(flags *pflag.FlagSet, c *app.RootsConfig) {
	flags.Var(&rootsValue{config: c}, "roots", "roots that the server gets: `client|none|DIR` (DIR is repeatable); the default is client on stdio and on loopback without auth or --public-url, and otherwise none")
}

// rootsValue is a repeatable flag value whose first use replaces what it inherited.
type rootsValue struct {
	config *app.RootsConfig
	isSet  bool
}

func (v *rootsValue) Set(value string) error { return v.Append(value) }
func (v *rootsValue) String() string         { return strings.Join(*v.config, ",") }
func (*rootsValue) Type() string             { return "roots" }
func (v *rootsValue) GetSlice() []string     { return *v.config }

func (v *rootsValue) Append(value string) error {
	if !v.isSet {
		return v.Replace([]string{value})
	}
	return v.Replace(append(*v.config, value))
}

func (v *rootsValue) Replace(values []string) error {
	*v.config, v.isSet = values, true
	return nil
}

func (*rootsValue) resolvePath(value string, resolve func(string) string) string {
	if value == app.RootsClient || value == app.RootsNone {
		return value
	}
	return resolve(value)
}
