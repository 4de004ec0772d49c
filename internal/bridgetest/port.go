package bridgetest

import (
	"net"
	"strconv"
	"testing"
)

// ReservePort returns a port of loopback on which a server may listen, as often
// as it is restarted, and which the system gives to no one else during the test.
//
// An accepted connection holds the port. It is no obstacle to a listener with
// SO_REUSEADDR, which is how servers listen.
func ReservePort(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	address := listener.Addr().(*net.TCPAddr)
	client, err := net.Dial("tcp", address.String())
	Must(t, err)
	accepted, err := listener.Accept()
	Must(t, err)
	t.Cleanup(func() {
		accepted.Close()
		client.Close()
	})
	Must(t, listener.Close())
	// A process that is being started has a copy of the listener for a moment.
	WaitUntil(t, "the port refuses connections", func() bool {
		probe, err := net.Dial("tcp", address.String())
		if err == nil {
			probe.Close()
		}
		return err != nil
	})
	return strconv.Itoa(address.Port)
}
