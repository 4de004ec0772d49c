package valkeytest

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// Proxy is a TCP proxy on loopback in front of a [Server], which ends with its test.
type Proxy struct {
	// Target is the server of new connections. Open ones keep theirs.
	Target atomic.Pointer[Server]
	// BytesPerSecond limits what each connection sends to the server, if above 0.
	BytesPerSecond atomic.Int64
	// Paused holds back what clients send while it is locked.
	Paused sync.RWMutex
	// Replacement, if set, replaces its first text with its second, of the same
	// length, in what the server sends.
	Replacement atomic.Pointer[[2]string]

	listener net.Listener
}

// StartProxy starts a proxy to target.
func StartProxy(t testing.TB, target *Server) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	bridgetest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &Proxy{listener: listener}
	p.Target.Store(target)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.relayConn(client)
		}
	}()
	return p
}

// URL returns the proxy's address for redisstore.Open.
func (p *Proxy) URL() string { return "redis://" + p.listener.Addr().String() }

func (p *Proxy) relayConn(client net.Conn) {
	server, err := net.Dial("tcp", p.Target.Load().Addr())
	if err != nil {
		client.Close()
		return
	}
	go copyFiltered(client, server, func(data []byte) []byte {
		if pair := p.Replacement.Load(); pair != nil {
			return bytes.ReplaceAll(data, []byte(pair[0]), []byte(pair[1]))
		}
		return data
	})
	copyFiltered(server, client, func(data []byte) []byte {
		p.Paused.RLock()
		defer p.Paused.RUnlock()
		if rate := p.BytesPerSecond.Load(); rate > 0 {
			time.Sleep(time.Duration(len(data)) * time.Second / time.Duration(rate))
		}
		return data
	})
}

func copyFiltered(dst, src net.Conn, filter func([]byte) []byte) {
	defer dst.Close()
	defer src.Close()
	buf := make([]byte, 128<<10)
	for {
		n, err := src.Read(buf)
		if err == nil {
			_, err = dst.Write(filter(buf[:n]))
		}
		if err != nil {
			return
		}
	}
}
