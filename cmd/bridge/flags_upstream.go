package main

import (
	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

// registerUpstreamFlags adds the credentials for a remote server or an agent.
func registerUpstreamFlags(flags *pflag.FlagSet, c *app.UpstreamConfig) {
	o := &c.OAuth
	flags.StringArrayVarP(&c.Headers, "header", "H", nil, "`'Name: value'` to send to the upstream (repeatable)")
	flags.StringVar(&o.ClientID, "client-id", "", "`id` of the OAuth client to call the upstream as")
	flags.StringVar(&o.ClientSecret, "client-secret", "", "`secret` of --client-id, sent only to --client-issuer or --client-token-url; BRIDGE_CLIENT_SECRET keeps it out of the process list")
	flags.StringArrayVar(&o.Scopes, "client-scope", nil, "OAuth `scope` to request (repeatable; default: what the upstream names)")
	flags.StringVar(&o.Issuer, "client-issuer", "", "`URL` of the authorization server to get tokens from (default: what the upstream names)")
	flags.StringVar(&o.TokenURL, "client-token-url", "", "`URL` of the token endpoint for client credentials, in place of discovery")
	flags.StringVar(&o.Resource, "client-resource", "", "`URI` to send as the OAuth resource parameter, or none (default: what the upstream names)")
	flags.StringArrayVar(&o.Params, "client-param", nil, "`NAME=VALUE` to add to the authorization or client credentials request (repeatable)")
	registerTokenDirFlag(flags, c)
	flags.Var((*filePath)(&c.CertFile), "client-cert", "PEM file with the certificate to present to the upstream")
	flags.Var((*filePath)(&c.KeyFile), "client-key", "PEM file with the key of --client-cert (default: the same file)")
	flags.Var((*filePath)(&c.CAFile), "upstream-ca", "PEM file with authorities to trust beside the system's")
}

func registerTokenDirFlag(flags *pflag.FlagSet, c *app.UpstreamConfig) {
	flags.Var((*directoryPath)(&c.TokenDir), "token-dir", "directory with the tokens of sign-ins (default: agentbridge/tokens in the user's configuration directory)")
}

func registerSignInFlags(flags *pflag.FlagSet, c *app.SignInConfig) {
	o := &c.Options
	flags.BoolVar(&c.ClientCredentials, "client-credentials", false, "get tokens as --client-id itself, with no user and no browser")
	flags.StringVar(&o.ClientMetadataURL, "client-metadata-url", "", "https `URL` of a client ID metadata document to sign in with")
	flags.StringVar(&o.RedirectURL, "redirect-url", o.RedirectURL, "loopback `URL` that the browser returns to; port 0 is any free one")
	flags.StringVar(&c.Browser, "browser", "", "`command` that opens the URL given as its last argument, or none (default: the system's browser)")
}
