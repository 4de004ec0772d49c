//go:build unix && !linux

package http1

import (
	"errors"
	"syscall"
)

const canProbe = true

func isStale(fd uintptr) bool {
	var input [1]byte
	_, err := syscall.Read(int(fd), input[:])
	return !errors.Is(err, syscall.EAGAIN)
}
