package app

import (
	"cmp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// ListenConfig configures the HTTP server.
type ListenConfig struct {
	// Options holds the address, TLS files and limits. Its hooks, its Auth and the
	// two sizes below are set by the [Service].
	Options                 httpserve.Options
	MaxMessage, MaxInFlight int64
	Auth                    AuthConfig
}

// DefaultListenConfig returns the defaults.
func DefaultListenConfig() ListenConfig {
	return ListenConfig{
		Options: httpserve.Options{
			Addr:          httpserve.DefaultAddr,
			MaxRate:       httpserve.DefaultMaxRate,
			MaxConcurrent: httpserve.DefaultMaxConcurrent,
			ReadTimeout:   httpserve.DefaultReadTimeout,
			DrainTimeout:  httpserve.DefaultDrainTimeout,
		},
		MaxMessage:  core.DefaultMaxMessage,
		MaxInFlight: httpserve.DefaultMaxInFlight,
	}
}

// Validate returns a [*UsageError] for an invalid field.
func (c *ListenConfig) Validate() error {
	if o := &c.Options; !(o.MaxRate > 0) || o.MaxConcurrent <= 0 || o.ReadTimeout <= 0 {
		return UsageErrorf("--max-rate, --max-concurrent and --read-timeout must be above 0")
	}
	return nil
}

// buildOptions returns the checked options of the server, without its hooks.
func (c *ListenConfig) buildOptions() (httpserve.Options, error) {
	options := c.Options
	options.MaxMessage, options.Budget = int(c.MaxMessage), budget.New(cmp.Or(int(c.MaxInFlight), httpserve.DefaultMaxInFlight))
	options.DrainTimeout = max(options.DrainTimeout, 1) // 0 would select the default
	var err error
	options.Auth, err = c.Auth.newAuthenticator(options)
	if err != nil {
		return options, err
	}
	return options, options.Validate()
}
