package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
)

// byteSize is a flag value written like 64MiB.
type byteSize int64

func (s *byteSize) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n == 0 || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size such as 64MiB", text)
	}
	*s = byteSize(n)
	return nil
}

func (s *byteSize) String() string {
	return strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(*s)))
}

func (*byteSize) Type() string { return "size" }

// pathFlag is a flag value that is a path. In a config file, a relative one is
// resolved against the workspace.
type pathFlag interface {
	pflag.Value
	// resolvePath returns value with resolve applied to the path in it.
	resolvePath(value string, resolve func(path string) string) string
}

// fileFlag is a pathFlag whose files are watched for changes, where an entry uses them.
type fileFlag interface {
	listFiles() []string
}

// directoryPath is a flag value that names a directory.
type directoryPath string

func (p *directoryPath) Set(path string) error { *p = directoryPath(path); return nil }
func (p *directoryPath) String() string        { return string(*p) }
func (*directoryPath) Type() string            { return "directory" }

func (*directoryPath) resolvePath(path string, resolve func(string) string) string {
	return resolve(path)
}

// filePath is a flag value that names a file.
type filePath string

func (p *filePath) Set(path string) error { *p = filePath(path); return nil }
func (p *filePath) String() string        { return string(*p) }
func (*filePath) Type() string            { return "file" }

func (*filePath) resolvePath(path string, resolve func(string) string) string { return resolve(path) }

func (p *filePath) listFiles() []string {
	if *p == "" {
		return nil
	}
	return []string{string(*p)}
}

// filePaths is a repeatable flag value that names files.
type filePaths []string

func (p *filePaths) Set(path string) error        { return p.Append(path) }
func (p *filePaths) String() string               { return strings.Join(*p, ",") }
func (*filePaths) Type() string                   { return "file" }
func (p *filePaths) Append(path string) error     { *p = append(*p, path); return nil }
func (p *filePaths) Replace(paths []string) error { *p = paths; return nil }
func (p *filePaths) GetSlice() []string           { return *p }
func (p *filePaths) listFiles() []string          { return *p }

func (*filePaths) resolvePath(path string, resolve func(string) string) string { return resolve(path) }

// listenAddress is a flag value in which a bare port means loopback.
type listenAddress string

func (a *listenAddress) Set(text string) error { *a = listenAddress(expandPort(text)); return nil }
func (a *listenAddress) String() string        { return string(*a) }
func (*listenAddress) Type() string            { return "address" }

// expandPort turns a bare port into an address on loopback, and leaves any other text.
func expandPort(address string) string {
	if _, err := strconv.ParseUint(address, 10, 16); err == nil {
		return "127.0.0.1:" + address
	}
	return address
}
