package http1

import (
	"syscall"
	"unsafe"
)

const canProbe = true

// isStale reports, without waiting, whether the server has closed an idle
// connection or has sent something unrequested, such as a 408. The system call is
// raw for the reason that package rawio gives.
func isStale(fd uintptr) bool {
	var input byte
	_, _, errno := syscall.RawSyscall(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(&input)), 1)
	return errno != syscall.EAGAIN
}
