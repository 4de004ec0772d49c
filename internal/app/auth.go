package app

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// AuthConfig says who may call. The zero value has no authentication.
type AuthConfig struct {
	// Options holds the OAuth settings and the rules. Its Tokens and ClientCerts are derived.
	Options auth.Options
	// Token is the value of BRIDGE_TOKEN.
	Token     string
	TokenFile string
}

// newAuthenticator returns nil if no setting needs one.
func (c *AuthConfig) newAuthenticator(listen httpserve.Options) (httpserve.Authenticator, error) {
	options := c.Options
	options.ClientCerts = listen.ClientCA != ""
	if c.Token != "" {
		options.Tokens = []auth.Token{{Name: auth.DefaultName, Secret: strings.TrimSpace(c.Token)}}
	}
	if c.TokenFile != "" {
		tokens, err := auth.ReadTokens(c.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("--token-file: %w", err)
		}
		options.Tokens = append(options.Tokens, tokens...)
	}
	switch {
	case reflect.ValueOf(options).IsZero():
		return nil, nil
	case listen.NoAuth:
		return nil, UsageErrorf("--no-auth contradicts BRIDGE_TOKEN, --token-file, --oauth-server, --oauth-issuer, --tls-client-ca and the rules that need them; drop one or the other")
	}
	authenticator, err := auth.New(options)
	if err != nil {
		return nil, &UsageError{err}
	}
	return authenticator, nil
}
