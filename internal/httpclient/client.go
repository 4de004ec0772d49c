// Package httpclient is the base of every outbound HTTP client: one redirect
// policy, cookies, retry classes, idle timeouts, and the secrets of a request.
// Package netguard, beneath it, restricts the addresses that a transport dials.
package httpclient

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// Options configures a client. The zero value suits an MCP server or an agent.
type Options struct {
	// Cookies gives the client a cookie jar of its own. Make one such client for
	// each session or identity: they can share a transport.
	Cookies bool
	// Confidential is for requests whose body or response is a credential or
	// locates one, as in OAuth. A redirect to another origin is then followed
	// only by a GET, and only to https or loopback.
	Confidential bool
}

// New returns a client with the redirect policy: at most 10 redirects, none that
// changes the method or leaves https, and no credentials to another origin.
//
// The transport should be, or wrap, a [netguard.Transport], and add credentials
// with [netguard.WithHeader] or [netguard.ByOrigin].
func New(transport http.RoundTripper, options Options) *http.Client {
	client := &http.Client{Transport: transport, CheckRedirect: options.checkRedirect}
	if options.Cookies {
		client.Jar = new(originJar)
	}
	return client
}

// ErrRedirect is wrapped by the error for a redirect that the policy rejects.
var ErrRedirect = errors.New("redirect not followed")

const maxRedirects = 10

func (o Options) checkRedirect(next *http.Request, via []*http.Request) error {
	first, previous := via[0], via[len(via)-1]
	sameOrigin := netguard.SameOrigin(next.URL, first.URL)
	next.Header.Del("Referer") // the previous URL may contain a key
	if !sameOrigin {           // net/http keeps these for another port or a subdomain
		next.Header.Del("Authorization")
		next.Header.Del("Cookie")
	}
	var reason string
	switch {
	case len(via) >= maxRedirects:
		reason = fmt.Sprintf("exceeds the limit of %d redirects", maxRedirects)
	case previous.URL.Scheme == "https" && next.URL.Scheme != "https",
		o.Confidential && !sameOrigin && !netguard.IsSecure(next.URL):
		reason = "is not encrypted"
	case next.Method != first.Method:
		reason = "would drop the request body; use that URL directly"
	case o.Confidential && !sameOrigin && first.Method != http.MethodGet:
		reason = "would send credentials to another origin"
	default:
		return nil
	}
	return fmt.Errorf("%w: HTTP %d to %s %s", ErrRedirect, next.Response.StatusCode, describeTarget(next.URL, first.URL), reason)
}

// Origin returns the part of u that errors and logs may show. The path and the
// query may contain a key.
func Origin(u *url.URL) string { return u.Scheme + "://" + u.Host }

// StripURL removes the URL that net/url and net/http add to an error.
func StripURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

// HasContentType reports whether resp has the given media type.
func HasContentType(resp *http.Response, mediaType string) bool {
	got, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	return strings.EqualFold(strings.TrimSpace(got), mediaType)
}

// IsSuccess reports whether resp has a 2xx status.
func IsSuccess(resp *http.Response) bool { return resp.StatusCode/100 == 2 }

// DiscardBody closes a response whose body is not needed. It reads a short body
// first, so that the connection can be reused.
func DiscardBody(resp *http.Response) {
	if resp.ContentLength > 0 {
		_, _ = io.CopyN(io.Discard, resp.Body, 4<<10)
	}
	_ = resp.Body.Close()
}
