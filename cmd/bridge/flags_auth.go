package main

import (
	"os"

	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

// registerAuthFlags adds the flags that say who may call. The token has no flag,
// since every user of the machine can read a command line.
func registerAuthFlags(flags *pflag.FlagSet, c *app.ListenConfig) {
	c.Auth.Token = os.Getenv("BRIDGE_TOKEN")
	o := &c.Auth.Options
	flags.Var((*filePath)(&c.Auth.TokenFile), "token-file", "file with the bearer token that callers need, or lines of \"NAME: TOKEN\"; or set BRIDGE_TOKEN")
	flags.Var((*filePath)(&c.Options.ClientCA), "tls-client-ca", "accept client certificates from the authorities in this PEM file")
	flags.BoolVar(&o.OAuthServer, "oauth-server", false, "let hosts such as Claude and ChatGPT sign in with OAuth, by a token pasted on a consent page")
	flags.StringVar(&o.Issuer, "oauth-issuer", "", "accept the JWT access tokens of the authorization server at this `URL`")
	flags.StringVar(&o.JWKSURL, "oauth-jwks-url", "", "`URL` of the keys of --oauth-issuer, in place of discovery")
	flags.StringArrayVar(&o.Audiences, "oauth-audience", nil, "`audience` that tokens need, in place of the endpoint's URL (repeatable)")
	flags.StringArrayVar(&o.Scopes, "oauth-scope", nil, "`scope` that every OAuth token needs (repeatable)")
	flags.StringArrayVar(&o.ScopeClaims, "oauth-scope-claim", nil, "`claim`, such as roles, whose values count as scopes beside scope and scp (repeatable)")
	flags.StringArrayVar(&o.ServerScopes, "server-scope", nil, "`NAME=SCOPE`: the scope that the server at /NAME needs (repeatable)")
	flags.StringArrayVar(&o.ToolScopes, "tool-scope", nil, "`GLOB=SCOPE`: the scope that calls of these tools need (repeatable)")
	flags.StringArrayVar(&o.UserEnv, "user-env", nil, "`VAR=header:NAME` or VAR=claim:NAME: give each caller's own child this variable (repeatable)")
	flags.BoolVar(&c.Options.NoAuth, "no-auth", false, "serve beyond loopback without checking who calls")
}
