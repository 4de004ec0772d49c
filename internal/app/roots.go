package app

import (
	"cmp"
	"net"
	"os"
	"path/filepath"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

// The values of --roots that are not directories.
const (
	RootsClient = "client"
	RootsNone   = "none"
)

// RootsConfig is the values of --roots: one keyword, or any number of directories.
// If empty, it is [RootsClient] for [Dependencies.LocalClients] and [RootsNone] otherwise.
type RootsConfig []string

// Validate returns a [*UsageError] for an invalid value.
func (c RootsConfig) Validate() error {
	_, err := c.resolveDirectories()
	return err
}

func (c RootsConfig) resolveDirectories() (directories []string, err error) {
	for _, value := range c {
		if value == RootsClient || value == RootsNone {
			if len(c) > 1 {
				return nil, UsageErrorf("--roots %s cannot be combined with other values; for a directory of that name, write ./%[1]s", value)
			}
			continue
		}
		if info, err := os.Stat(value); err != nil || !info.IsDir() {
			return nil, UsageErrorf("--roots %q is not %s, %s or an existing directory", value, RootsClient, RootsNone)
		}
		directory, err := filepath.Abs(value)
		if err != nil {
			return nil, err
		}
		directories = append(directories, directory)
	}
	return directories, nil
}

func (c RootsConfig) wrapServer(server core.Server, localClients bool) (core.Server, error) {
	if len(c) == 0 && localClients || len(c) == 1 && c[0] == RootsClient {
		return server, nil
	}
	directories, err := c.resolveDirectories()
	return bridge.Roots(server, bridge.RootsOptions{Directories: directories}), err
}

// hasOnlyLocalClients reports whether every caller is on this machine, and is its user.
func hasOnlyLocalClients(options httpserve.Options) bool {
	host, _, _ := net.SplitHostPort(cmp.Or(options.Addr, httpserve.DefaultAddr))
	return options.Auth == nil && options.PublicURL == "" && netguard.IsLoopback(host)
}
