//go:build !windows

package httpserve

import "syscall"

const errConnRefused = syscall.ECONNREFUSED
