package rawio

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// Reopen is [NewPipe] for an inherited file, which is returned as it is unless it
// is a pipe that this process may open. flag is [os.O_RDONLY] or [os.O_WRONLY].
//
// The pipe is opened again, since making file itself non-blocking would affect
// all that share it, such as stderr after 2>&1. It stays open until the process exits.
func Reopen(file *os.File, flag int) io.ReadWriter {
	info, err := file.Stat()
	if err != nil || info.Mode().Type() != os.ModeNamedPipe {
		return file
	}
	pipe, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", file.Fd()), flag|syscall.O_NONBLOCK, 0)
	if err != nil {
		return file
	}
	return NewPipe(pipe)
}
