package bridgetest

import "syscall"

// newProcessAttributes makes the kernel kill a bridge whose test process ends without its
// cleanups, as at a timeout.
func newProcessAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
