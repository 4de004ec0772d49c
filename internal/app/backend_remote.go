package app

import (
	"net/http"
	"net/url"

	"github.com/agentbridge/agentbridge/bridge/http2stdio"
)

// RemoteConfig configures the client of a remote MCP server.
type RemoteConfig struct {
	URL      string
	Upstream UpstreamConfig
	// Options holds the timeouts. Open sets its Transport, and what [Dependencies] has.
	Options http2stdio.RemoteOptions
}

// DefaultRemoteConfig returns the defaults for the server at address.
func DefaultRemoteConfig(address string) *RemoteConfig {
	return &RemoteConfig{URL: address, Options: http2stdio.RemoteOptions{ResumeTimeout: http2stdio.DefaultResumeTimeout}}
}

// Kind implements [BackendConfig].
func (*RemoteConfig) Kind() BackendKind { return KindRemote }

// StoreKey implements [BackendConfig].
func (c *RemoteConfig) StoreKey() []string { return []string{c.URL} }

// Validate implements [BackendConfig].
func (c *RemoteConfig) Validate() error {
	if c.Options.ResumeTimeout <= 0 {
		return UsageErrorf("--resume-timeout must be above 0")
	}
	_, err := parseUpstreamURL(c.URL)
	return err
}

// Check implements [BackendConfig].
func (c *RemoteConfig) Check() error {
	_, _, err := c.resolveUpstream()
	return err
}

// Open implements [BackendConfig]. It makes no request.
func (c *RemoteConfig) Open(deps Dependencies) (Backend, error) {
	address, transport, err := c.resolveUpstream()
	if err != nil {
		return nil, err
	}
	options := c.Options
	options.Transport, options.MaxMessage, options.Stats, options.Logger = transport, deps.MaxMessage, deps.Stats, deps.Logger
	options.Budget = deps.Budget
	return http2stdio.NewRemote(address, options), nil
}

func (c *RemoteConfig) resolveUpstream() (*url.URL, http.RoundTripper, error) {
	address, err := parseUpstreamURL(c.URL)
	if err != nil {
		return nil, nil, err
	}
	transport, err := c.Upstream.newTransport(address)
	if err != nil {
		return nil, nil, &UsageError{err}
	}
	return address, transport, nil
}
