package httpserve

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/agentbridge/agentbridge/internal/rawio"
)

const addrHint = "--listen takes a free HOST:PORT or unix:PATH"

// Validate returns the error that [Listen] would, without binding anything.
func (o Options) Validate() error {
	o = o.withDefaults()
	var addr net.Addr
	_, err := newTLSConfig(o)
	if err == nil && !strings.HasPrefix(o.Addr, "unix:") {
		addr, err = net.ResolveTCPAddr("tcp", o.Addr)
		if err != nil {
			return fmt.Errorf("%w; %s", err, addrHint)
		}
	}
	if err == nil {
		_, err = newOriginPolicy(o, addr)
	}
	return err
}

func openListener(opts Options) (net.Listener, error) {
	config, err := newTLSConfig(opts)
	if err != nil {
		return nil, err
	}
	var listener net.Listener
	if path, ok := strings.CutPrefix(opts.Addr, "unix:"); ok {
		listener, err = listenUnix(path)
	} else {
		listener, err = net.Listen("tcp", opts.Addr)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, addrHint)
	}
	listener = rawio.Listener{Listener: listener}
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	return listener, nil
}

// listenUnix makes a socket that its owner and group may use. It replaces one
// that a killed process left behind, but nothing else.
func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
		} else if errors.Is(err, errConnRefused) {
			os.Remove(path)
		}
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o660); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}
