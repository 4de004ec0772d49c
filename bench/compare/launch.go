//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/agentbridge/agentbridge/internal/wait"
)

// findFreeAddress returns a loopback address that nothing listens on, for an
// endpoint that is about to be started. It leaves a connection in TIME_WAIT on the
// port, so that the kernel assigns that to no other listener meanwhile.
func findFreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return "", err
	}
	defer client.Close()
	accepted, err := listener.Accept()
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), accepted.Close()
}

// waitForListener returns once address accepts connections, or the context ends.
func waitForListener(ctx context.Context, address string) error {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			return conn.Close()
		}
		if wait.Sleep(ctx, 2*time.Millisecond) != nil {
			return fmt.Errorf("nothing listens on %s: %w", address, context.Cause(ctx))
		}
	}
}
