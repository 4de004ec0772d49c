package gateway

import (
	"errors"
	"time"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/config"
)

// Settings are those of the whole gateway.
type Settings struct {
	Service app.ServiceConfig
	// MergeWait is how long a list at /mcp waits for the slowest entry.
	MergeWait time.Duration
	// Defaults is what each entry starts from. The merged endpoint uses its session limits.
	Defaults EntrySettings
	// RestartOnly maps the name of each setting that a reload cannot change to its value.
	RestartOnly map[string]string
}

// EntrySettings are those of one entry. Of Child, Remote and Agent, the one of the
// entry's kind is used; the entry itself supplies the command or the URL.
type EntrySettings struct {
	Endpoint app.EndpointConfig
	// Merge also offers the entry at /mcp.
	Merge bool
	Child app.ChildConfig
	// UserEnv names the variables of --user-env that the entry's processes get.
	UserEnv []string
	Remote  app.RemoteConfig
	Agent   app.AgentConfig
	// Files are the keys and certificates that these settings name. A change to one
	// restarts the entry.
	Files []string
}

// DefaultSettings returns the defaults.
func DefaultSettings() Settings {
	return Settings{Service: app.DefaultServiceConfig(), MergeWait: bridge.DefaultMergeTimeout, Defaults: DefaultEntrySettings()}
}

// DefaultEntrySettings returns the defaults.
func DefaultEntrySettings() EntrySettings {
	return EntrySettings{
		Endpoint: app.DefaultEndpointConfig(), Merge: true,
		Child: *app.DefaultChildConfig(), Remote: *app.DefaultRemoteConfig(""), Agent: *app.DefaultAgentConfig(),
	}
}

// Nested returns the settings that a level below s starts from. That level can
// override any of them, except that it can only add to the tool policy.
func (s EntrySettings) Nested() EntrySettings {
	s.Endpoint.Stack.Policy = s.Endpoint.Stack.Policy.Nested()
	return s
}

// checkCommon validates the settings that entries of every kind can have.
func (s *EntrySettings) checkCommon() error {
	return errors.Join(s.Endpoint.Validate(), s.Child.Validate(), s.Endpoint.A2A.Check())
}

// Decoder turns the "bridge" objects of a config file into typed settings. The keys
// are the names of flags, so the command that defines the flags implements it.
type Decoder interface {
	// DecodeSettings returns the command line's settings over those at the top of a file.
	DecodeSettings(values []config.Setting) (Settings, error)
	// DecodeEntrySettings returns defaults, overridden by the values in an entry.
	DecodeEntrySettings(defaults EntrySettings, kind config.Kind, values []config.Setting) (EntrySettings, error)
}
