// Package netguard makes outbound HTTP safe where the other side chooses the
// URL, as an agent card, a redirect, a webhook or OAuth metadata does. It keeps
// requests out of more private networks, and credentials at their own origin.
package netguard

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// Class says how private an address is. A greater class is more private.
type Class uint8

const (
	// Public is any address of the internet.
	Public Class = iota
	// Private is an address of a local network: private, shared, link-local
	// (where clouds serve instance metadata), multicast or reserved.
	Private
	// Loopback is an address of this machine.
	Loopback
)

func (c Class) String() string { return [...]string{"public", "private", "loopback"}[c] }

var (
	// These are not globally reachable by IANA's special-purpose registries,
	// and package netip has no predicate for them.
	reserved = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"),
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("240.0.0.0/4"),
		netip.MustParsePrefix("::/96"),
		netip.MustParsePrefix("64:ff9b:1::/48"),
		netip.MustParsePrefix("fec0::/10"),
	}
	nat64     = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour = netip.MustParsePrefix("2002::/16")
)

// classifyAddress returns the class of an address. An IPv6 address that stands for an
// IPv4 one has the class of that.
func classifyAddress(addr netip.Addr) Class {
	addr = addr.Unmap().WithZone("")
	switch b := addr.As16(); {
	case nat64.Contains(addr):
		return classifyAddress(netip.AddrFrom4([4]byte(b[12:])))
	case sixToFour.Contains(addr):
		return classifyAddress(netip.AddrFrom4([4]byte(b[2:6])))
	case addr.IsLoopback(), addr.IsUnspecified(): // dialling 0.0.0.0 reaches this machine
		return Loopback
	case addr.IsPrivate(), !addr.IsGlobalUnicast(),
		slices.ContainsFunc(reserved, func(p netip.Prefix) bool { return p.Contains(addr) }):
		return Private
	}
	return Public
}

// CheckHost returns a [*RefusedError] if any address of host is more private
// than limit. It is only an early check: a name may resolve otherwise when it is
// dialled, so make the request with a transport of this package. A name that
// does not resolve passes.
func CheckHost(ctx context.Context, host string, limit Class) error {
	if _, most, err := classifyHost(ctx, host); err == nil && most > limit {
		return &RefusedError{Host: host, Class: most, Limit: limit}
	}
	return nil
}

// classifyHost resolves a host, given without a port, and returns the classes of its
// least and its most private address.
func classifyHost(ctx context.Context, host string) (least, most Class, err error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return Public, Public, err
	}
	least = Loopback
	for _, addr := range addrs {
		least, most = min(least, classifyAddress(addr)), max(most, classifyAddress(addr))
	}
	return least, most, nil
}

// RefusedError reports an address that is more private than is allowed. Nothing
// was sent to it.
type RefusedError struct {
	Host         string
	Class, Limit Class
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("refused to connect to %s: it is a %s address, and nothing more private than %s is allowed here", e.Host, e.Class, e.Limit)
}
