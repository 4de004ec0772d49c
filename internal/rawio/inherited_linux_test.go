package rawio_test

import (
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentbridge/agentbridge/internal/rawio"
)

func TestReopenLeavesTheInheritedPipeBlocking(t *testing.T) {
	var ends [2]int
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	stdin, host := os.NewFile(uintptr(ends[0]), "stdin"), os.NewFile(uintptr(ends[1]), "host")
	defer stdin.Close()
	_, _ = host.WriteString("before, ")
	reopened := rawio.Reopen(stdin, os.O_RDONLY)
	if reopened == io.ReadWriter(stdin) {
		t.Error("the pipe was not opened again")
	}
	go func() {
		_, _ = host.WriteString("after")
		_ = host.Close()
	}()
	if got, err := io.ReadAll(reopened); string(got) != "before, after" || err != nil {
		t.Errorf("read %q, with the error %v", got, err)
	}
	if flags, err := unix.FcntlInt(uintptr(ends[0]), unix.F_GETFL, 0); flags&unix.O_NONBLOCK != 0 || err != nil {
		t.Errorf("got the flags %#x, with the error %v", flags, err)
	}
}

// Opening a regular file again would lose its offset.
func TestReopenReturnsAnyOtherFile(t *testing.T) {
	file, err := os.Open(os.Args[0])
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if rawio.Reopen(file, os.O_RDONLY) != io.ReadWriter(file) {
		t.Error("a regular file was opened again")
	}
}
