package app

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/oauthclient"
)

// UpstreamConfig holds the credentials for a server or an agent that the bridge
// calls. The zero value has none.
type UpstreamConfig struct {
	// Headers are lines of the form "Name: value".
	Headers []string
	OAuth   oauthclient.Options
	// TokenDir holds the tokens of sign-ins. The default is [oauthclient.DefaultTokenDir].
	TokenDir string
	// IgnoreLogin selects client credentials even after `bridge login`.
	IgnoreLogin bool
	// CertFile, KeyFile and CAFile are PEM files. KeyFile defaults to CertFile.
	CertFile, KeyFile, CAFile string
}

// parseUpstreamURL reads a URL that the user named. Like every error here, its
// own does not repeat the input, which may hold a secret.
func parseUpstreamURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, UsageErrorf("the upstream's URL must start with http:// or https:// and name a host")
	}
	u.Fragment, u.RawFragment = "", ""
	return u, nil
}

// parseHeaders reads lines of the form "Name: value".
func parseHeaders(lines []string) (http.Header, error) {
	header := http.Header{}
	for i, line := range lines {
		name, value, found := strings.Cut(line, ":")
		name, value = http.CanonicalHeaderKey(strings.TrimSpace(name)), strings.TrimSpace(value)
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("--header number %d is not one line of the form 'Name: value'", i+1)
		}
		switch name {
		case "Host", "Content-Length", "Transfer-Encoding", "Accept-Encoding", "Last-Event-Id", "Mcp-Session-Id":
			return nil, fmt.Errorf("--header cannot set %s, which the bridge manages", name)
		case "Idempotency-Key", "X-Idempotency-Key": // net/http would repeat calls by itself
			return nil, fmt.Errorf("--header cannot set %s, as one key would mark all calls as the same", name)
		}
		header.Add(name, value)
	}
	return header, nil
}

// newTransport returns the transport for the upstream at named. Credentials go to its
// origin alone, and no request reaches an address more private than its own.
func (c *UpstreamConfig) newTransport(named *url.URL) (http.RoundTripper, error) {
	plain, authorized, err := c.newTransports(named)
	if authorized == nil {
		return plain, err
	}
	return netguard.ByOrigin(named, authorized, plain), nil
}

// newTransports returns the transport that adds only the headers and the
// certificate, and the one that adds OAuth tokens too. That is nil if the
// Authorization header is taken.
func (c *UpstreamConfig) newTransports(named *url.URL) (plain http.RoundTripper, authorized *oauthclient.Transport, err error) {
	header, err := parseHeaders(c.Headers)
	if err != nil {
		return nil, nil, err
	}
	tlsOptions, err := c.loadTLSOptions()
	if err != nil {
		return nil, nil, err
	}
	network := httpclient.NewTransport(named, tlsOptions)
	plain = netguard.WithHeader(named, header, network)

	options := c.OAuth
	options.Scopes = strings.Fields(strings.Join(options.Scopes, " "))
	if options.SignIn == nil && !c.IgnoreLogin {
		options.LoginDir = c.resolveTokenDir()
	}
	usesOAuth := cmp.Or(options.ClientID, options.ClientSecret, options.Issuer, options.TokenURL) != ""
	hasStaticAuth := header.Get("Authorization") != "" || named.User != nil
	switch {
	case usesOAuth && hasStaticAuth:
		return nil, nil, errors.New("the OAuth flags, such as --client-id, cannot be used with an Authorization header or a password in the URL")
	case !usesOAuth && (hasStaticAuth || options.SignIn == nil && options.LoginDir == ""):
		return plain, nil, nil
	}
	issuers := network
	if u, err := url.Parse(cmp.Or(options.TokenURL, options.Issuer)); err == nil && u.Host != "" {
		issuers = network.WithOrigin(u)
	}
	authorized, err = oauthclient.NewTransport(named, plain, issuers, options)
	return plain, authorized, err
}

// resolveTokenDir returns "" if there is no home directory, which matters only if
// a server requires OAuth.
func (c *UpstreamConfig) resolveTokenDir() string {
	if c.TokenDir != "" {
		return c.TokenDir
	}
	return oauthclient.DefaultTokenDir()
}

func (c *UpstreamConfig) loadTLSOptions() (options httpclient.TLSOptions, err error) {
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return options, fmt.Errorf("--upstream-ca: %w", err)
		}
		options.RootCAs, err = x509.SystemCertPool()
		if err != nil {
			return options, fmt.Errorf("--upstream-ca: %w", err)
		}
		if !options.RootCAs.AppendCertsFromPEM(pem) {
			return options, fmt.Errorf("--upstream-ca: %s has no certificate in PEM form", c.CAFile)
		}
	}
	if c.CertFile == "" {
		if c.KeyFile != "" {
			return options, errors.New("--client-key needs --client-cert")
		}
		return options, nil
	}
	certificate, err := tls.LoadX509KeyPair(c.CertFile, cmp.Or(c.KeyFile, c.CertFile))
	if err != nil {
		return options, fmt.Errorf("--client-cert and --client-key: %w", err)
	}
	options.Certificate = &certificate
	return options, nil
}
