package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/config"
)

// entryConfig says how to serve one entry, unless its Err is set.
type entryConfig struct {
	config.Entry
	settings EntrySettings
	// fileVersions is the result of statFiles for settings.Files at load time.
	fileVersions string
}

func (c *Config) newEntryConfig(entry config.Entry) (*entryConfig, error) {
	settings, err := c.source.Decoder.DecodeEntrySettings(c.Defaults.Nested(), entry.Kind, entry.Settings)
	if err != nil {
		return nil, err
	}
	err = settings.checkCommon()
	for _, name := range settings.UserEnv {
		if !slices.ContainsFunc(c.Service.Listen.Auth.Options.UserEnv, func(rule string) bool { return strings.HasPrefix(rule, name+"=") }) {
			err = errors.Join(err, errors.New(`"user-env" names a variable that --user-env does not give`))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", entry.Position, err)
	}
	return &entryConfig{entry, settings, statFiles(settings.Files)}, nil
}

// isEquivalent reports whether e and other would be served identically.
func (e *entryConfig) isEquivalent(other *entryConfig) bool {
	return e.Key == other.Key && e.fileVersions == other.fileVersions && fmt.Sprint(e.Err) == fmt.Sprint(other.Err) &&
		reflect.DeepEqual(e.Target, other.Target) && reflect.DeepEqual(e.ToolFilters, other.ToolFilters) && reflect.DeepEqual(e.settings, other.settings)
}

// deriveStoreName separates an entry's sessions and tasks from those of other entries,
// and from those of another server that had its name. Credentials and settings do not
// affect it. The hash's input must not change, or stored sessions would be orphaned.
func (e *entryConfig) deriveStoreName() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", e.Kind, e.Command, e.Dir, e.URL))
	return fmt.Sprintf("%s-%x", e.Name, sum[:8])
}

// scopeDependencies returns deps with the entry's names and logger.
func (e *entryConfig) scopeDependencies(deps app.Dependencies) app.Dependencies {
	deps.EntryName, deps.StoreName, deps.Logger = e.Name, e.deriveStoreName(), slog.With("entry", e.Name)
	return deps
}

// buildEndpointConfig adds the host's tool filters to the entry's policy.
func (e *entryConfig) buildEndpointConfig() app.EndpointConfig {
	endpoint := e.settings.Endpoint
	policy := &endpoint.Stack.Policy
	for _, filter := range e.ToolFilters {
		isAllowed, reason := filter.Compile(), fmt.Sprintf("%q in the config file excludes it", filter.Source)
		*policy = policy.Nested()
		policy.Options.Filter = func(name []byte) string {
			if isAllowed(name) {
				return ""
			}
			return reason
		}
	}
	return endpoint
}

// buildBackendConfig combines the entry's target with its settings.
func (e *entryConfig) buildBackendConfig() app.BackendConfig {
	switch e.Kind {
	case config.HTTP:
		remote := e.settings.Remote
		remote.URL, remote.Upstream.Headers = e.URL, e.appendHeaders(remote.Upstream.Headers)
		remote.Options.SSE = e.SSE
		return &remote
	case config.A2A:
		agent := e.settings.Agent
		agent.Agents, agent.Upstream.Headers = []string{e.Name + "=" + e.URL}, e.appendHeaders(agent.Upstream.Headers)
		return &agent
	}
	child := e.settings.Child
	child.Options.Command, child.Options.Dir, child.Options.Env = e.Command, e.Dir, listBaseVariables()
	if e.settings.Endpoint.Stack.Shared {
		child.Options.MaxSpares = 0
	}
	child.Env = slices.Clone(child.Env)
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		child.Env = append(child.Env, name+"="+e.Env[name])
	}
	return &child
}

// appendHeaders returns a copy of lines with the entry's "headers".
func (e *entryConfig) appendHeaders(lines []string) []string {
	lines = slices.Clone(lines)
	for name := range e.Header {
		lines = append(lines, name+": "+e.Header.Get(name))
	}
	return lines
}

func (e *entryConfig) openBackend(deps app.Dependencies) (app.Backend, error) {
	if e.Err != nil {
		return nil, e.Err
	}
	return e.buildBackendConfig().Open(deps)
}

// openProbeBackend opens a separate backend, which takes no process that a client could need.
func (e *entryConfig) openProbeBackend(deps app.Dependencies) (app.Backend, error) {
	if e.Err != nil {
		return nil, e.Err
	}
	return app.WithoutSpares(e.buildBackendConfig()).Open(deps)
}

// probeBackend counts the tools that the entry's policy allows; see [app.Probe].
func (e *entryConfig) probeBackend(ctx context.Context, backend app.Backend, onHandshake func(error)) app.ProbeResult {
	return app.Probe(ctx, backend, e.buildBackendConfig().Kind(), e.buildEndpointConfig().Stack, onHandshake)
}

// baseVariable matches what every child inherits: path, home, locale, temp,
// proxy and CA settings, and the variables that every program needs on Windows.
var baseVariable = regexp.MustCompile(`(?i)^(PATH|HOME|USER|LOGNAME|SHELL|XDG_(CACHE|CONFIG|DATA|STATE)_HOME|XDG_RUNTIME_DIR` +
	`|LANG|LANGUAGE|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|TZ|TMPDIR|TMP|TEMP|(HTTP|HTTPS|ALL|NO)_PROXY` +
	`|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|(REQUESTS|CURL)_CA_BUNDLE` +
	`|PATHEXT|COMSPEC|SYSTEM(ROOT|DRIVE)|WINDIR|USER(NAME|PROFILE)|HOME(DRIVE|PATH)|(LOCAL)?APPDATA` +
	`|PROGRAM(DATA|FILES|FILES\(X86\))|PROCESSOR_ARCHITECTURE)=`)

// listBaseVariables never returns nil, which would select the whole environment.
func listBaseVariables() []string {
	return slices.DeleteFunc(append([]string{}, os.Environ()...), func(variable string) bool { return !baseVariable.MatchString(variable) })
}
