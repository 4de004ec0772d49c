package servetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// Certificate is a certificate and its key, in memory and in PEM files.
type Certificate struct {
	tls.Certificate
	CertFile, KeyFile string
	t                 testing.TB
}

// NewAuthority returns a self-signed certificate that can issue others.
func NewAuthority(t testing.TB) *Certificate {
	return (&Certificate{t: t}).signTemplate(&x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Issue returns a certificate that is good for a client, and for a server on loopback.
func (c *Certificate) Issue(name string) *Certificate {
	return c.signTemplate(&x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{{127, 0, 0, 1}}})
}

// IssueForName returns a certificate that is good only for a server with that DNS name.
func (c *Certificate) IssueForName(dnsName string) *Certificate {
	return c.signTemplate(&x509.Certificate{Subject: pkix.Name{CommonName: dnsName}, DNSNames: []string{dnsName}})
}

// NewClientConfig returns the configuration of a client that trusts c alone, and that
// presents own unless that is nil.
func (c *Certificate) NewClientConfig(own *Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(c.Leaf)
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own.Certificate, nil }
	}
	return config
}

func (c *Certificate) signTemplate(template *x509.Certificate) *Certificate {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // browsers reject Ed25519
	bridgetest.Must(c.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	parent, signer := c.Leaf, c.PrivateKey
	if parent == nil {
		parent, signer = template, private
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, parent, private.Public(), signer)
	bridgetest.Must(c.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	bridgetest.Must(c.t, err)
	issued := &Certificate{
		CertFile: WriteFile(c.t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		KeyFile:  WriteFile(c.t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
		t:        c.t,
	}
	issued.Certificate, err = tls.LoadX509KeyPair(issued.CertFile, issued.KeyFile)
	bridgetest.Must(c.t, err)
	return issued
}
