//go:build !race

package rawio

import (
	"io"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

func newReadWriter(d descriptor) io.ReadWriter {
	raw, err := d.SyscallConn()
	if err != nil {
		return d // it is closed, which its own methods report
	}
	rw := &readWriter{raw: raw}
	rw.read.attempt, rw.write.attempt = rw.read.tryRead, rw.write.tryWrite
	return rw
}

type readWriter struct {
	raw         syscall.RawConn
	read, write operation
}

// operation is the state of one Read or Write, kept here so that neither allocates.
type operation struct {
	mu      sync.Mutex
	attempt func(fd uintptr) (done bool)
	data    []byte
	count   int
	errno   syscall.Errno
}

func (rw *readWriter) Read(p []byte) (int, error) {
	n, err := rw.read.run(rw.raw, syscall.RawConn.Read, "read", p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (rw *readWriter) Write(p []byte) (int, error) {
	return rw.write.run(rw.raw, syscall.RawConn.Write, "write", p)
}

func (o *operation) run(raw syscall.RawConn, poll func(syscall.RawConn, func(uintptr) bool) error, name string, data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.data, o.count, o.errno = data, 0, 0
	err := poll(raw, o.attempt)
	o.data = nil
	if err == nil && o.errno != 0 {
		err = os.NewSyscallError(name, o.errno)
	}
	return o.count, err
}

func (o *operation) tryRead(fd uintptr) (done bool) {
	o.transfer(syscall.SYS_READ, fd)
	return o.errno != syscall.EAGAIN
}

func (o *operation) tryWrite(fd uintptr) (done bool) {
	for {
		o.transfer(syscall.SYS_WRITE, fd)
		if o.errno != 0 || o.count == len(o.data) {
			return o.errno != syscall.EAGAIN
		}
	}
}

// transfer makes one system call on the rest of data. It does not wait, so no signal interrupts it.
func (o *operation) transfer(trap, fd uintptr) {
	var n uintptr
	n, _, o.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&o.data[o.count])), uintptr(len(o.data)-o.count))
	if o.errno == 0 {
		o.count += int(n)
	}
}
