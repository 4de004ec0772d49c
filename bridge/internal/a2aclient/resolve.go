package a2aclient

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/internal/a2a"
)

// resolveURLs returns the URLs at which an interface of the card may be served.
func (c *Client) resolveURLs(offered a2a.Endpoint, cardURL *url.URL) []*url.URL {
	stated := offered.URL
	if offered.Binding == a2a.BindingGRPC && stated != "" {
		stated = convertGRPCTarget(stated, cardURL.Scheme)
	}
	u, err := cardURL.Parse(stated)
	switch valid := err == nil && isHTTPURL(u); {
	case stated == "" || c.options.IgnoreCardURL && !valid:
		return c.listConfiguredURLs(cardURL, "")
	case c.options.IgnoreCardURL && offered.Binding == a2a.BindingGRPC:
		return []*url.URL{{Scheme: c.url.Scheme, Host: c.joinConfiguredHost(u.Port())}, c.url}
	case c.options.IgnoreCardURL:
		return c.listConfiguredURLs(cardURL, u.EscapedPath())
	case !valid:
		return nil
	}
	u.User = nil
	if c.isConfiguredOrigin(u) {
		host := c.url.Host
		if offered.Binding == a2a.BindingGRPC {
			host = c.joinConfiguredHost(u.Port())
		}
		u.Scheme, u.Host = c.url.Scheme, host
	}
	if u.Scheme == c.url.Scheme && u.Host == c.url.Host && u.RawQuery == "" {
		u.RawQuery = c.url.RawQuery
	}
	return []*url.URL{u}
}

// joinConfiguredHost returns the configured host with another port, if that is not
// empty. gRPC often has a port of its own.
func (c *Client) joinConfiguredHost(port string) string {
	if port == "" {
		return c.url.Host
	}
	return net.JoinHostPort(c.url.Hostname(), port)
}

// listConfiguredURLs returns the candidates at the configured origin: the
// configured URL if it is below the card's directory, then statedPath, if any,
// below that directory, and the directory itself.
func (c *Client) listConfiguredURLs(cardURL *url.URL, statedPath string) []*url.URL {
	cardPath := cardURL.EscapedPath()
	base := strings.TrimSuffix(strings.TrimSuffix(cardPath, a2a.CardPath), a2a.LegacyCardPath)
	if base == cardPath { // the card is not at a well-known path
		base = ""
	}
	var paths []string
	configuredPath := c.url.EscapedPath()
	if *c.url != *cardURL && strings.TrimSuffix(configuredPath, "/") != base {
		paths = append(paths, configuredPath)
	}
	if strings.Trim(statedPath, "/") != "" {
		paths = append(paths, base+strings.TrimPrefix(statedPath, base))
	}
	paths = append(paths, base+"/")
	if base != "" {
		paths = append(paths, base)
	}
	var urls []*url.URL
	for _, escapedPath := range slices.Compact(paths) {
		urls = append(urls, replacePath(c.url, escapedPath))
	}
	return urls
}

// convertGRPCTarget returns the URL for a gRPC target. A2A specifies host:port,
// which does not say whether to use TLS: it is used if the card had it.
func convertGRPCTarget(target, cardScheme string) string {
	scheme, address, found := strings.Cut(target, "://")
	if !found {
		scheme, address = "", target
	}
	switch {
	case scheme == "http" || scheme == "https":
		return target
	case scheme == "grpcs" || strings.HasSuffix(address, ":443"):
		scheme = "https"
	default:
		scheme = cardScheme
	}
	return scheme + "://" + strings.TrimPrefix(address, "/") // as in dns:///host:port
}

// isConfiguredOrigin reports whether u is the configured origin as the agent sees
// it: its listening address, another name for this machine, or plain HTTP behind
// a proxy that terminates TLS.
func (c *Client) isConfiguredOrigin(u *url.URL) bool {
	addr, _ := netip.ParseAddr(u.Hostname())
	return addr.IsUnspecified() ||
		isLocalhost(u) && isLocalhost(c.url) && u.Port() == c.url.Port() && u.Scheme == c.url.Scheme ||
		c.url.Scheme == "https" && strings.EqualFold(u.Host, c.url.Host)
}

func isLocalhost(u *url.URL) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname())
}
