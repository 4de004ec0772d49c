package netguard

import (
	"net/netip"
	"net/url"
	"strings"
)

// IsLoopback reports whether a host name or address can only mean this machine.
func IsLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// IsSecure reports whether u is https, or http on loopback.
func IsSecure(u *url.URL) bool {
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && IsLoopback(u.Hostname())
}
