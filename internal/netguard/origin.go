package netguard

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// SameOrigin reports whether two URLs have the same scheme, host and port.
func SameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && effectivePort(a) == effectivePort(b)
}

func effectivePort(u *url.URL) string {
	switch {
	case u.Port() != "":
		return u.Port()
	case u.Scheme == "https":
		return "443"
	}
	return "80"
}

// ByOrigin sends requests for the origin of named through trusted, which may add
// credentials, and all others through other. An [http.Client] makes a request
// for each redirect, so credentials never follow one to another origin.
func ByOrigin(named *url.URL, trusted, other http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if SameOrigin(req.URL, named) {
			return trusted.RoundTrip(req)
		}
		return other.RoundTrip(req)
	})
}

// WithHeader sets header, whose keys are canonical, on the requests for the
// origin of named and on no others, and sends them all through next.
func WithHeader(named *url.URL, header http.Header, next http.RoundTripper) http.RoundTripper {
	if len(header) == 0 {
		return next
	}
	return ByOrigin(named, roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		clone := *req
		clone.Header = make(http.Header, len(req.Header)+len(header))
		maps.Copy(clone.Header, req.Header)
		maps.Copy(clone.Header, header)
		if fromJar, configured := req.Header["Cookie"], header["Cookie"]; fromJar != nil && configured != nil {
			clone.Header.Set("Cookie", strings.Join(slices.Concat(configured, fromJar), "; "))
		}
		return next.RoundTrip(&clone)
	}), next)
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
