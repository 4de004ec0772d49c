package httpserve

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// originPolicy holds the host names and web origins that may reach a server. It
// protects a local server from cross-origin requests and from DNS rebinding.
type originPolicy struct {
	url     string
	hosts   map[string]bool // lower case, with no port or brackets
	origins map[string]bool // as browsers write them, or "*"
	// rejectsProxiedClients is set if nothing shows that the operator expects any.
	rejectsProxiedClients bool
}

var loopbackNames = []string{"localhost", "127.0.0.1", "::1"}

func newOriginPolicy(opts Options, bound net.Addr) (*originPolicy, error) {
	p := &originPolicy{hosts: map[string]bool{}, origins: map[string]bool{}}
	isUnprotected := opts.Auth == nil && !opts.NoAuth
	p.rejectsProxiedClients = isUnprotected && opts.PublicURL == ""
	ownURL := &url.URL{Scheme: "http", Host: "localhost"}
	if opts.TLSCert != "" {
		ownURL.Scheme = "https"
	}
	for _, name := range loopbackNames {
		p.hosts[name] = true
	}
	if tcp, ok := bound.(*net.TCPAddr); ok {
		if isUnprotected && !tcp.IP.IsLoopback() {
			return nil, newExposureError("--listen " + opts.Addr)
		}
		host, _, _ := net.SplitHostPort(opts.Addr)
		if tcp.IP.IsUnspecified() {
			p.hosts[host] = true
			host = "127.0.0.1"
		}
		for _, name := range append(loopbackNames, host) { // the last is the one to print
			ownURL.Host = net.JoinHostPort(name, fmt.Sprint(tcp.Port))
			p.addOwnURL(ownURL)
		}
	}
	if opts.PublicURL != "" {
		var err error
		ownURL, err = parsePublicURL(opts.PublicURL)
		if err != nil {
			return nil, err
		}
		if isUnprotected && !netguard.IsLoopback(ownURL.Hostname()) {
			return nil, newExposureError("--public-url " + opts.PublicURL)
		}
		p.addOwnURL(ownURL)
	}
	p.url = OriginOf(ownURL) + strings.TrimRight(ownURL.EscapedPath(), "/")

	for _, text := range opts.AllowOrigins {
		origin, err := parseOrigin(text)
		if err != nil {
			return nil, err
		}
		if isUnprotected && origin == "*" {
			return nil, newExposureError("--allow-origin *")
		}
		p.origins[origin] = true
	}
	return p, nil
}

func newExposureError(flag string) error {
	return fmt.Errorf("%s lets others call with no authentication: "+
		"set BRIDGE_TOKEN, --token-file, --oauth-server, --oauth-issuer or --tls-client-ca, or give --no-auth", flag)
}

func (p *originPolicy) addOwnURL(u *url.URL) {
	p.hosts[strings.ToLower(u.Hostname())] = true
	p.origins[OriginOf(u)] = true
}

func parsePublicURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("--public-url must be like https://example.com or https://example.com/prefix, with no user or query")
	}
	return u, nil
}

func parseOrigin(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "*" {
		return text, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(u.Host, "*") || strings.Trim(u.Path, "/") != "" {
		return "", fmt.Errorf("--allow-origin %q is not an origin such as https://app.example.com, or *", text)
	}
	return OriginOf(u), nil
}

// OriginOf writes u's origin as a browser does (RFC 6454, section 6.2).
func OriginOf(u *url.URL) string {
	host := strings.ToLower(u.Host)
	switch u.Scheme {
	case "http":
		host = strings.TrimSuffix(host, ":80")
	case "https":
		host = strings.TrimSuffix(host, ":443")
	}
	return u.Scheme + "://" + host
}

func (p *originPolicy) allowsOrigin(origin []byte) bool {
	return p.origins[string(origin)] || p.origins["*"]
}

func (p *originPolicy) allowsHost(ctx *fasthttp.RequestCtx) bool {
	host := ctx.Host() // in lower case
	if colon := bytes.LastIndexByte(host, ':'); colon > bytes.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	host = bytes.Trim(host, "[]")
	if p.hosts[string(host)] {
		return true
	}
	// A listener on every interface has each one's address for its own.
	ip := net.ParseIP(string(host))
	return ip != nil && !ip.IsUnspecified() && (ip.IsLoopback() || ip.Equal(ctx.LocalIP()))
}

// isProxiedFromRemoteClient reports whether a proxy says that its client is not
// on loopback. A proxy or tunnel that rewrites Host would otherwise publish a
// local server without its knowledge.
func isProxiedFromRemoteClient(h *fasthttp.RequestHeader) bool {
	isRemote := func(address string) bool {
		address = strings.Trim(address, `" `)
		if host, _, err := net.SplitHostPort(address); err == nil {
			address = host
		}
		return !netguard.IsLoopback(strings.Trim(address, "[]"))
	}
	for _, name := range [...]string{fasthttp.HeaderXForwardedFor, "X-Real-Ip", fasthttp.HeaderForwarded} {
		for _, value := range h.PeekAll(name) {
			for field := range strings.FieldsFuncSeq(strings.ToLower(string(value)), func(r rune) bool { return r == ',' || r == ';' }) {
				address, isForParam := strings.CutPrefix(strings.TrimSpace(field), "for=")
				if (isForParam || name != fasthttp.HeaderForwarded) && isRemote(address) {
					return true
				}
			}
		}
	}
	return false
}

// setCORSHeaders lets the page that made a request read the response.
func setCORSHeaders(ctx *fasthttp.RequestCtx, origin []byte) {
	h := &ctx.Response.Header
	h.SetBytesV(fasthttp.HeaderAccessControlAllowOrigin, origin)
	h.Set(fasthttp.HeaderAccessControlExposeHeaders,
		"Mcp-Session-Id, Mcp-Protocol-Version, WWW-Authenticate, Retry-After, A2A-Extensions, X-A2A-Extensions, Bridge-Idempotency, Bridge-Keep-Alive")
	h.Add(fasthttp.HeaderVary, fasthttp.HeaderOrigin)
}

// servePreflight allows whatever headers a trusted page asks for: tools name
// their own Mcp-Param-* headers, and CORS has no patterns.
func servePreflight(ctx *fasthttp.RequestCtx) error {
	h := &ctx.Response.Header
	h.Set(fasthttp.HeaderAccessControlAllowMethods, "GET, POST, DELETE")
	h.SetBytesV(fasthttp.HeaderAccessControlAllowHeaders, ctx.Request.Header.Peek(fasthttp.HeaderAccessControlRequestHeaders))
	h.Set(fasthttp.HeaderAccessControlMaxAge, "7200")
	ctx.SetStatusCode(fasthttp.StatusNoContent)
	return nil
}
