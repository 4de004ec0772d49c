// Package authserver has what servers and clients must all know to
// find an OAuth authorization server's metadata.
package authserver

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// ParseIssuer parses an issuer identifier (RFC 8414, section 2). The error does
// not quote it, as it may hold a password.
func ParseIssuer(issuer string) (*url.URL, error) {
	u, err := url.Parse(issuer)
	if err != nil || !netguard.IsSecure(u) || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("an issuer must be an https URL with no user or query; plain http is for loopback only")
	}
	return u, nil
}

// The well-known paths of RFC 8414 and of OpenID Connect Discovery.
const (
	OAuthMetadataPath  = "/.well-known/oauth-authorization-server"
	OpenIDMetadataPath = "/.well-known/openid-configuration"
)

// MetadataURLs returns where an issuer may publish its metadata, in the order
// that MCP gives clients: RFC 8414's first, and OpenID Connect's last.
func MetadataURLs(issuer *url.URL) []string {
	root, tenant := issuer.Scheme+"://"+issuer.Host, strings.TrimSuffix(issuer.EscapedPath(), "/")
	return slices.Compact([]string{root + OAuthMetadataPath + tenant, root + OpenIDMetadataPath + tenant, root + tenant + OpenIDMetadataPath})
}

// IsSameIssuer reports whether two issuer identifiers are identical (RFC 8414,
// section 3.3), or differ only as an empty path differs from "/" (RFC 3986,
// section 6.2.3).
func IsSameIssuer(a, b string) bool {
	origin := strings.TrimSuffix(a, "/")
	return a == b || origin == strings.TrimSuffix(b, "/") && strings.Count(origin, "/") == len("//")
}

// CheckIssuer rejects a claimed issuer that is not the expected one. A final
// slash after a path is easily overlooked, so the error points it out, along
// with the flag that names an issuer.
func CheckIssuer(claimed, expected, flag string) error {
	switch {
	case IsSameIssuer(claimed, expected):
		return nil
	case claimed == expected+"/" || claimed+"/" == expected:
		return fmt.Errorf("names the issuer %q, which differs from %q by a final slash; give %s %[1]q", claimed, expected, flag)
	}
	return fmt.Errorf("names another issuer, %.200q", claimed)
}
