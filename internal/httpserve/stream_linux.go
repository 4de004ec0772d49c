package httpserve

import (
	"crypto/tls"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

func isPeerClosed(conn net.Conn) (isClosed bool) {
	if tlsConn, ok := conn.(*tls.Conn); ok {
		conn = tlsConn.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	err = raw.Control(func(fd uintptr) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		isClosed = n > 0
	})
	return isClosed || err != nil
}
