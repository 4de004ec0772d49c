package auth

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"
)

func (a *Authenticator) identifyByCertificate(ctx *fasthttp.RequestCtx) (*credential, error) {
	conn, ok := ctx.Conn().(interface{ ConnectionState() tls.ConnectionState })
	if !ok || !a.opts.ClientCerts {
		return nil, errNoCredential
	}
	chains := conn.ConnectionState().VerifiedChains
	if len(chains) == 0 {
		return nil, errNoCredential
	}
	leaf := chains[0][0]
	key := sha256.Sum256(leaf.Raw)
	if cred, ok := a.verifiedCache.Peek(key); ok {
		return cred, nil
	}
	name := formatSubjectNames(leaf)
	if name == "" {
		return nil, newInvalidTokenError("the client certificate has no subject or alternative name")
	}
	cred := &credential{Identity: "cert:" + name, Expires: leaf.NotAfter, key: key}
	a.verifiedCache.Add(key, cred)
	return cred, nil
}

// formatSubjectNames joins all of a certificate's names, since authorities differ in
// which of them identifies the subject. They outlast a renewal.
func formatSubjectNames(cert *x509.Certificate) string {
	names := slices.Concat(cert.EmailAddresses, cert.DNSNames)
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	slices.Sort(names)
	return strings.Trim(cert.Subject.String()+";"+strings.Join(names, ";"), ";")
}
