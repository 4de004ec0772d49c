//go:build !linux || race

package rawio

import "io"

// newReadWriter returns d itself. Only Linux has a stable interface for raw system
// calls, and the race detector needs the standard library's annotations of I/O.
func newReadWriter(d descriptor) io.ReadWriter { return d }
