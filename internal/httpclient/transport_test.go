package httpclient

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
)

// Over HTTP/1.1, all requests but the first go through package http1.
func TestTLSKeepsItsProtocolAndPresentsTheCertificateOnlyToTheNamedOrigin(t *testing.T) {
	for _, offersHTTP2 := range []bool{false, true} {
		startServer := func() *httptest.Server {
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, r.ProtoMajor == 2, len(r.TLS.PeerCertificates))
			}))
			server.EnableHTTP2, server.TLS = offersHTTP2, &tls.Config{ClientAuth: tls.RequestClientCert}
			server.StartTLS()
			t.Cleanup(server.Close)
			return server
		}
		named, other := startServer(), startServer()
		namedURL, _ := url.Parse(named.URL)
		options := TLSOptions{RootCAs: x509.NewCertPool(), Certificate: &named.TLS.Certificates[0]}
		options.RootCAs.AddCert(named.Certificate())
		client := New(NewTransport(namedURL, options), Options{})
		for server, certificateCount := range map[*httptest.Server]int{named: 1, other: 0} {
			for range 3 {
				req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil)
				resp, err := client.Do(req)
				if err != nil {
					t.Fatal(err)
				}
				got, _ := io.ReadAll(resp.Body)
				_ = resp.Body.Close()
				if want := fmt.Sprint(offersHTTP2, certificateCount); string(got) != want {
					t.Errorf("got %q for HTTP/2 and the certificate count, want %q", got, want)
				}
			}
		}
	}
}
