package app

import (
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/pkg/browser"

	"github.com/agentbridge/agentbridge/internal/oauthclient"
)

// SignInConfig configures interactive OAuth sign-in, for the commands that run
// on a user's own machine.
type SignInConfig struct {
	Options oauthclient.SignIn
	// Browser is a command, "none", or empty for the system's browser.
	Browser string
	// ClientCredentials selects that grant in place of sign-in.
	ClientCredentials bool
}

// DefaultSignInConfig returns the defaults.
func DefaultSignInConfig() SignInConfig {
	return SignInConfig{Options: oauthclient.SignIn{RedirectURL: oauthclient.DefaultRedirectURL}}
}

// Apply enables sign-in in upstream, unless that is to use client credentials. It
// removes the BRIDGE_* variables from the environment, which the browser inherits.
func (c SignInConfig) Apply(upstream *UpstreamConfig) (err error) {
	if c.ClientCredentials && upstream.OAuth.ClientID == "" {
		return UsageErrorf("--client-credentials needs --client-id")
	}
	if c.ClientCredentials || upstream.OAuth.TokenURL != "" {
		upstream.IgnoreLogin = true
		return nil
	}
	c.Options.Dir = upstream.resolveTokenDir()
	unsetBridgeVariables()
	c.Options.Open, err = newBrowserOpener(c.Browser)
	upstream.OAuth.SignIn = &c.Options
	return err
}

func unsetBridgeVariables() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(strings.ToUpper(name), "BRIDGE_") {
			_ = os.Unsetenv(name) // the flags have been read
		}
	}
}

// newBrowserOpener returns a function that opens a URL. No shell is involved, and
// the browser does not get our stdout, which carries the protocol.
func newBrowserOpener(command string) (func(url string) error, error) {
	words := strings.Fields(command)
	if _, err := exec.LookPath(command); err == nil {
		words = []string{command} // a path with spaces
	}
	switch {
	case len(words) == 0:
		browser.Stdout, browser.Stderr = nil, nil // a browser outlives us, and would hold the host's pipes open
		return browser.OpenURL, nil
	case command == "none":
		return func(string) error { return nil }, nil
	}
	if _, err := exec.LookPath(words[0]); err != nil {
		return nil, UsageErrorf("--browser: %w", err)
	}
	return func(url string) error {
		return exec.Command(words[0], append(slices.Clip(words[1:]), url)...).Run()
	}, nil
}
