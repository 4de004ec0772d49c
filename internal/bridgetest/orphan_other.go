//go:build !linux

package bridgetest

import "syscall"

func newProcessAttributes() *syscall.SysProcAttr { return nil }
