package httpclient

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"strings"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// TLSOptions configures the connections of a [Transport].
type TLSOptions struct {
	// RootCAs are the authorities to trust. The default is the system's.
	RootCAs *x509.CertPool
	// Certificate, if set, is presented to the named origins, and to no other.
	Certificate *tls.Certificate
}

// Transport reaches a URL that the user named, and the URLs learned from it that
// are no more private than that one.
type Transport struct {
	guard   *netguard.Transport
	named   *url.URL
	options TLSOptions
	parent  *Transport // takes the requests for other origins, or is nil
}

// namedOriginKey marks the requests whose connection may present the certificate.
type namedOriginKey struct{}

// NewTransport returns the transport for named.
func NewTransport(named *url.URL, options TLSOptions) *Transport {
	t := &Transport{guard: netguard.NewTransportFor(named), named: named, options: options}
	t.guard.SetTLS(&tls.Config{
		RootCAs: options.RootCAs,
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if options.Certificate == nil || request.Context().Value(namedOriginKey{}) == nil {
				return new(tls.Certificate), nil
			}
			return options.Certificate, nil
		},
	})
	return t
}

// WithOrigin returns a transport that also reaches the origin of another URL that
// the user named, such as an issuer, which may be more private.
func (t *Transport) WithOrigin(named *url.URL) *Transport {
	extended := NewTransport(named, t.options)
	extended.parent = t
	return extended
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	switch isNamed := netguard.SameOrigin(req.URL, t.named); {
	case !isNamed && t.parent != nil:
		return t.parent.RoundTrip(req)
	case isNamed && t.options.Certificate != nil:
		req = req.WithContext(context.WithValue(req.Context(), namedOriginKey{}, true))
	}
	return t.guard.RoundTrip(req)
}

// CheckHost is [netguard.Transport.CheckHost], for a URL that a browser will open.
func (t *Transport) CheckHost(ctx context.Context, host string) error {
	switch {
	case t.parent == nil:
		return t.guard.CheckHost(ctx, host)
	case strings.EqualFold(host, t.named.Hostname()):
		return nil
	}
	return t.parent.CheckHost(ctx, host)
}

// CloseIdleConnections closes the connections that no request is using.
func (t *Transport) CloseIdleConnections() { t.guard.CloseIdleConnections() }
