package subprocess

import (
	"os"

	"golang.org/x/sys/unix"
)

// enlargePipe lets a child write a large response with fewer context switches. The
// size is modest, since all of a user's pipes share a limit of 64 MiB.
func enlargePipe(pipe *os.File) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 256<<10) }) // the default size works too
	}
}
