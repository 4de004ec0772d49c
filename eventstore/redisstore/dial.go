package redisstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/internal/rawio"
)

// parseAddress returns the client options for a store URL. No error quotes the
// URL, which may hold a password.
func parseAddress(address string, lease time.Duration, conns *connSet) (rueidis.ClientOption, error) {
	u, urlErr := url.Parse(address)
	options, err := rueidis.ParseURL(address)
	if urlErr != nil || err != nil {
		return options, errors.New("the store's address is not of the form redis[s]://[USER:PASSWORD@]HOST[:PORT][/DB][?OPTIONS], with special characters in the password percent-encoded")
	}
	query := u.Query()
	if err := loadTLSFiles(options.TLSConfig, query); err != nil {
		return options, err
	}
	options.DisableCache = true
	options.DisableRetry = true // an outage is reported at once, and the writer retries
	options.PipelineMultiplex = -1
	options.ReadBufferEachConn, options.WriteBufferEachConn = 64<<10, 64<<10
	if options.ConnWriteTimeout == 0 {
		options.ConnWriteTimeout = max(lease, DefaultLease)
	}
	if options.Sentinel.MasterSet != "" {
		options.Sentinel.TLSConfig = options.TLSConfig
		options.Sentinel.Username, options.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
		options.Sentinel.TopologyRefreshInterval = min(lease, DefaultLease)
	}
	conns.network = "tcp"
	if u.Scheme == "unix" {
		conns.network = "unix"
	}
	options.DialCtxFn = conns.dial
	return options, nil
}

// loadTLSFiles applies the URL's tls_ca_file, tls_cert_file and tls_key_file to config.
func loadTLSFiles(config *tls.Config, query url.Values) error {
	caFile, certFile, keyFile := query.Get("tls_ca_file"), query.Get("tls_cert_file"), query.Get("tls_key_file")
	switch {
	case caFile+certFile+keyFile == "":
		return nil
	case config == nil:
		return errors.New("tls_ca_file, tls_cert_file and tls_key_file require a rediss:// address")
	case (certFile == "") != (keyFile == ""):
		return errors.New("tls_cert_file and tls_key_file must be given together")
	}
	if caFile != "" {
		data, err := os.ReadFile(caFile)
		if err != nil {
			return fmt.Errorf("tls_ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(data) {
			return fmt.Errorf("tls_ca_file: %s holds no PEM certificate", caFile)
		}
	}
	if certFile == "" {
		return nil
	}
	// The files are read for each connection, so a renewed certificate needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("tls_cert_file and tls_key_file: %w", err)
		}
		return &pair, nil
	}
	_, err := config.GetClientCertificate(nil)
	return err
}

func newClient(options rueidis.ClientOption) (rueidis.Client, error) {
	options.InitAddress = slices.Clone(options.InitAddress)
	client, err := rueidis.NewClient(options)
	if err != nil {
		if client != nil {
			client.Close()
		}
		return nil, fmt.Errorf("connect to Redis at %s: %w", options.InitAddress[0], err)
	}
	return client, nil
}

// connSet dials a node's connections and tracks the open ones, so that all can be
// replaced after a failover that leaves them connected to the old primary.
type connSet struct {
	network string

	mu       sync.Mutex
	open     map[*trackedConn]struct{}
	closedAt time.Time // of the last closeAll
}

// minRedialInterval limits reconnects while the address still leads to a replica.
const minRedialInterval = 250 * time.Millisecond

type trackedConn struct {
	net.Conn
	set *connSet
}

func (c *trackedConn) Close() error {
	c.set.mu.Lock()
	delete(c.set.open, c)
	c.set.mu.Unlock()
	return c.Conn.Close()
}

func (s *connSet) dial(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (conn net.Conn, err error) {
	if config == nil {
		conn, err = dialer.DialContext(ctx, s.network, address)
	} else {
		conn, err = dialTLS(ctx, address, dialer, config)
	}
	if err != nil {
		return nil, err
	}
	tracked := &trackedConn{rawio.NewConn(conn), s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[tracked] = struct{}{}
	return tracked, nil
}

// dialTLS accepts a certificate for the host that it dials, which Sentinel or
// Cluster may have named, or else for config.ServerName, the host in the URL.
func dialTLS(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	hostConfig := config.Clone()
	hostConfig.ServerName = host
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: hostConfig}).DialContext(ctx, "tcp", address)
	if _, mismatch := errors.AsType[x509.HostnameError](err); mismatch && host != config.ServerName {
		return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address)
	}
	return conn, err
}

// closeAll closes every connection. The clients dial again for their next command.
func (s *connSet) closeAll() {
	s.mu.Lock()
	var conns []*trackedConn
	if time.Since(s.closedAt) >= minRedialInterval {
		conns, s.closedAt = slices.Collect(maps.Keys(s.open)), time.Now()
	}
	s.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close() // its commands fail, and are retried
	}
}
