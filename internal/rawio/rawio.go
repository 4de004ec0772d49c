// Package rawio reads and writes non-blocking descriptors without notifying Go's scheduler.
//
// The standard library treats each system call as one that may block. In a process that is
// idle between messages, that wakes the runtime's monitor thread for each message, which
// costs as much CPU as relaying a small call.
package rawio

import (
	"io"
	"net"
	"os"
	"syscall"
)

// descriptor is a socket or a pipe that the runtime polls.
type descriptor interface {
	io.ReadWriter
	syscall.Conn
}

// NewPipe returns the reads and writes of an end of [os.Pipe], which must stay
// non-blocking: its Fd method must not be called. Closing pipe interrupts them.
func NewPipe(pipe *os.File) io.ReadWriter { return newReadWriter(pipe) }

// NewConn returns conn with its reads and writes replaced, unless it is no socket.
func NewConn(conn net.Conn) net.Conn {
	socket, ok := conn.(descriptor)
	if !ok {
		return conn
	}
	return &socketConn{Conn: conn, socket: socket, io: newReadWriter(socket)}
}

type socketConn struct {
	net.Conn
	socket syscall.Conn
	io     io.ReadWriter
}

func (c *socketConn) Read(p []byte) (int, error)            { return c.io.Read(p) }
func (c *socketConn) Write(p []byte) (int, error)           { return c.io.Write(p) }
func (c *socketConn) SyscallConn() (syscall.RawConn, error) { return c.socket.SyscallConn() }

// Listener applies [NewConn] to the connections that it accepts.
type Listener struct{ net.Listener }

// Accept implements [net.Listener].
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return NewConn(conn), err
}
