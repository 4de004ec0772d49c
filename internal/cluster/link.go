package cluster

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"io"
	"math"
	"math/big"
	"net"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/agentbridge/agentbridge/internal/wait"
)

// dialProbeInterval is how often a dial checks that its peer is still subscribed.
const dialProbeInterval = 100 * time.Millisecond

// ensureLink returns the link to a node, and dials it if there is none.
func (n *Node) ensureLink(peer string) (*link, error) {
	if l := n.findLink(peer); l != nil {
		return l, nil
	}
	l, err, _ := n.dialing.Do(peer, func() (any, error) {
		if l := n.findLink(peer); l != nil {
			return l, nil
		}
		return n.dialLink(peer)
	})
	return l.(*link), err
}

func (n *Node) findLink(peer string) *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.links[peer]
}

func (n *Node) dialLink(peer string) (*link, error) {
	p := n.addPipe(rand.Text()[:pipeIDSize], peer)
	if err := n.publishFrame(peer, append(p.newFrame(nil, frameOpen), n.store.Node()...)); err != nil {
		n.removePipe(p)
		return nil, err
	}
	// A peer that leaves now may never respond. Only a publish shows that it has unsubscribed.
	dialing, done := context.WithCancel(n.stopped)
	defer done()
	go wait.Every(dialing, dialProbeInterval, func() { p.failWith(n.publishFrame(peer, p.newFrame(nil, frameData))) })
	l, err := n.establishLink(p, tls.Client, yamux.Client)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.links[peer] = l
	go n.retireLink(l)
	return l, nil
}

// retireLink removes a link when it fails, or when the peer announces its shutdown,
// which it does by opening a stream.
func (n *Node) retireLink(l *link) {
	if notice, err := l.AcceptStream(); err == nil {
		_ = notice.Reset()
	}
	n.mu.Lock()
	delete(n.links, l.pipe.peer)
	n.mu.Unlock()
	l.opening.Lock()
	l.retired = true
	l.opening.Unlock()
	if !l.IsClosed() {
		_ = l.streams.WaitZero(n.stopped)
	}
	l.Close()
}

// serveLink passes the streams of a link that a peer has opened to [Node.Accept].
func (n *Node) serveLink(p *pipe) {
	// The peer's handshake ends before ours, and its requests follow at once. So a
	// leaving node starts no handshake, and completes those that it has started.
	if n.leaving.Err() != nil {
		p.Close()
		p.runPublisher()
		return
	}
	session, err := n.establishLink(p, tls.Server, yamux.Server)
	if err != nil {
		n.log.Warn("cannot accept a link from another replica", "node", p.peer, "error", err)
		return
	}
	defer session.Close()
	defer context.AfterFunc(n.leaving, func() { _, _ = session.OpenStream(context.Background()) })()
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return
		}
		select {
		case n.accepted <- &peerConn{Stream: stream}:
		case <-n.rejecting.Done():
			_ = stream.ResetWithError(codeRejected)
		}
	}
}

// establishLink runs TLS and then yamux on a pipe, as client or server.
func (n *Node) establishLink(p *pipe, secure func(net.Conn, *tls.Config) *tls.Conn,
	multiplex func(net.Conn, *yamux.Config, func() (yamux.MemoryManager, error)) (*yamux.Session, error),
) (*link, error) {
	go p.runPublisher()
	lease := n.store.Lease()
	ctx, cancel := context.WithTimeout(n.stopped, lease)
	defer cancel()
	var conn *tls.Conn
	identity, err := newTLSConfig(n.store.Secret())
	if err == nil {
		conn = secure(p, identity)
		err = conn.HandshakeContext(ctx)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard // each failed request reports its cause
	config.KeepAliveInterval, config.ConnectionWriteTimeout = lease/5, lease
	config.MaxIncomingStreams = math.MaxUint32 // the sender has applied the limits
	config.MaxStreamWindowSize = config.InitialStreamWindowSize
	session, err := multiplex(conn, config, nil)
	if err != nil {
		return nil, err
	}
	return &link{Session: session, pipe: p}, nil
}

// newTLSConfig returns mutual TLS with a certificate that every node derives
// from the store's secret. Session keys are ephemeral, so what passes through
// Redis cannot be read later even by one who learns the secret.
func newTLSConfig(secret []byte) (*tls.Config, error) {
	const name = "replica.invalid"
	seed, err := hkdf.Expand(sha256.New, secret, "tunnel", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{name}, NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ServerName:   name, RootCAs: trusted,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: trusted,
		SessionTicketsDisabled: true,
	}, nil
}
