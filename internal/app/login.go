package app

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/oauthclient"
)

// LoginConfig names an MCP server or an agent, and how to sign in to it.
type LoginConfig struct {
	URL      string
	Upstream UpstreamConfig
	SignIn   SignInConfig
}

// Login signs the user in through a browser, and stores the tokens for every
// command that calls config.URL.
func Login(ctx context.Context, config LoginConfig) error {
	named, plain, authorized, err := config.openTransports()
	if err != nil {
		return err
	}
	// To MCP this is a call with no effect, and to A2A an unknown method.
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	probe, err := http.NewRequestWithContext(ctx, http.MethodPost, findEndpoint(ctx, plain, named).String(), strings.NewReader(ping))
	if err != nil {
		return httpclient.StripURL(err)
	}
	probe.Header.Set("Content-Type", "application/json")
	probe.Header.Set("Accept", "application/json, text/event-stream")
	return authorized.Login(probe)
}

// Logout revokes and deletes the stored tokens for config.URL, and returns the
// number of sign-ins that they came from.
func Logout(ctx context.Context, config LoginConfig) (int, error) {
	_, _, authorized, err := config.openTransports()
	if err != nil {
		return 0, err
	}
	return authorized.Logout(ctx)
}

func (c LoginConfig) openTransports() (named *url.URL, plain http.RoundTripper, authorized *oauthclient.Transport, err error) {
	named, err = parseUpstreamURL(c.URL)
	if err != nil {
		return nil, nil, nil, err
	}
	if err := c.SignIn.Apply(&c.Upstream); err != nil {
		return nil, nil, nil, err
	}
	if c.Upstream.OAuth.SignIn == nil {
		return nil, nil, nil, UsageErrorf("client credentials need no sign-in; give --client-credentials and --client-token-url to the command that calls the server")
	}
	plain, authorized, err = c.Upstream.newTransports(named)
	switch {
	case err != nil:
		return nil, nil, nil, &UsageError{err}
	case authorized == nil:
		return nil, nil, nil, UsageErrorf("a sign-in cannot be used with an Authorization header or a password in the URL")
	}
	return named, plain, authorized, nil
}

// findEndpoint returns the endpoint in the agent card at named, if there is one
// on that origin, and otherwise named. Tokens are for the endpoint, which may be
// another resource than the URL that the user knows the agent by.
func findEndpoint(ctx context.Context, transport http.RoundTripper, named *url.URL) *url.URL {
	const timeout, maxCardSize = 30 * time.Second, 16 << 20
	cardURLs := []*url.URL{named.JoinPath(a2a.CardPath), named.JoinPath(a2a.LegacyCardPath)}
	if strings.HasSuffix(named.Path, ".json") {
		cardURLs = []*url.URL{named}
	}
	client := httpclient.New(transport, httpclient.Options{})
	client.Timeout = timeout
	for _, cardURL := range cardURLs {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, cardURL.String(), nil)
		if err != nil {
			break
		}
		resp, err := client.Do(req)
		if err != nil {
			break // the probe reports it
		}
		data, _ := io.ReadAll(io.LimitReader(resp.Body, maxCardSize)) // a truncated card does not parse
		_ = resp.Body.Close()
		card, err := a2a.ReadCard(data)
		if err != nil || !httpclient.IsSuccess(resp) {
			continue
		}
		for _, endpoint := range card.Endpoints() {
			if u, err := named.Parse(endpoint.URL); err == nil && netguard.SameOrigin(u, named) {
				return u
			}
		}
	}
	return named
}
