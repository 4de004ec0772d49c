package app

import "runtime/debug"

// release is set by the linker when an archive is built.
var release string

// Version returns the release, or else the version that Go derived from the
// checkout, which names the commit.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
