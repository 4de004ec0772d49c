//go:build !linux

package eventstore

import "errors"

// syncFileSystem is unsupported: only Linux has a call that waits for a whole file system.
func syncFileSystem(string) error { return errors.ErrUnsupported }
