//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

// peersDir keeps the peers from npm between runs. Git ignores it.
const peersDir = ".peers/bench"

// binaryCache has the programs under test, and builds or installs each on first use.
type binaryCache struct {
	dir string // removed at the end
}

func newBinaryCache(ctx context.Context) (*binaryCache, error) {
	if _, err := os.Stat("cmd/bridge"); err != nil {
		return nil, errors.New("run this from the root of the repository")
	}
	dir, err := os.MkdirTemp("", "bridge-bench-")
	if err != nil {
		return nil, err
	}
	l := &binaryCache{dir: dir}
	if _, err := l.build(ctx, "cmd/bridge"); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return l, nil
}

// build returns the binary of one of the repository's commands.
func (l *binaryCache) build(ctx context.Context, pkg string) (string, error) {
	binary := filepath.Join(l.dir, filepath.Base(pkg))
	return binary, runIfMissing(ctx, binary, "go", "build", "-o", binary, "./"+pkg)
}

// npmPackage is a package from npm, and the command of it to run.
type npmPackage struct{ name, version, command string }

var (
	supergatewayPackage = npmPackage{"supergateway", "4.5.0", "supergateway"}
	mcpProxyPackage     = npmPackage{"mcp-proxy", "6.11.8", "mcp-proxy"}
	mcpRemotePackage    = npmPackage{"mcp-remote", "0.18.3", "mcp-remote"}
	everythingPackage   = npmPackage{"@modelcontextprotocol/server-everything", "2026.8.31", "mcp-server-everything"}
)

// install returns the script of the package's command.
func (p npmPackage) install(ctx context.Context) (string, error) {
	prefix, err := filepath.Abs(filepath.Join(peersDir, p.command+"-"+p.version))
	if err != nil {
		return "", err
	}
	script := filepath.Join(prefix, "node_modules", ".bin", p.command)
	return script, runIfMissing(ctx, script, "npm", "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", "--no-fund", p.name+"@"+p.version)
}

// runIfMissing runs the command that makes a file, unless the file is there.
func runIfMissing(ctx context.Context, file string, command ...string) error {
	if _, err := os.Stat(file); err == nil {
		return nil
	}
	log.Println(command[0], command[1], command[len(command)-1])
	if output, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", command[0], command[1], err, output)
	}
	return nil
}
