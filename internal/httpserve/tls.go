package httpserve

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// newTLSConfig returns nil if opts ask for no TLS.
func newTLSConfig(opts Options) (*tls.Config, error) {
	switch {
	case opts.TLSCert == "" && opts.TLSKey == "" && opts.ClientCA == "":
		return nil, nil
	case opts.TLSCert == "" || opts.TLSKey == "":
		return nil, errors.New("TLS needs both --tls-cert and --tls-key")
	}
	files := &tlsFiles{opts: opts, logLimiter: rate.Sometimes{Interval: time.Minute}}
	if err := files.reloadIfChanged(); err != nil {
		return nil, err
	}
	return &tls.Config{GetConfigForClient: files.loadConfig}, nil
}

// tlsFiles reloads the files of a TLS configuration as they are renewed.
type tlsFiles struct {
	opts       Options
	logLimiter rate.Sometimes

	mu     sync.Mutex
	config *tls.Config
	stamps []fileStamp // of the files that config came from
}

type fileStamp struct{ modified, size int64 }

// loadConfig costs a handshake three stat calls, which is little beside its
// cryptography. While a renewal is half written or not yet readable, the old
// files serve, and each handshake tries the new ones again.
func (f *tlsFiles) loadConfig(*tls.ClientHelloInfo) (*tls.Config, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.reloadIfChanged(); err != nil {
		f.logLimiter.Do(func() { f.opts.Logger.Warn("keeping the previous TLS certificate", "error", err) })
	}
	return f.config, nil
}

func (f *tlsFiles) reloadIfChanged() error {
	stamps := make([]fileStamp, 3)
	for i, name := range []string{f.opts.TLSCert, f.opts.TLSKey, f.opts.ClientCA} {
		if info, err := os.Stat(name); err == nil {
			stamps[i] = fileStamp{info.ModTime().UnixNano(), info.Size()}
		}
	}
	if slices.Equal(stamps, f.stamps) {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(f.opts.TLSCert, f.opts.TLSKey)
	if err != nil {
		return fmt.Errorf("load --tls-cert and --tls-key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"http/1.1"}}
	if f.opts.ClientCA != "" {
		pem, err := os.ReadFile(f.opts.ClientCA)
		if err != nil {
			return fmt.Errorf("load --tls-client-ca: %w", err)
		}
		// Probes, public paths and callers with a token need no certificate.
		config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("load --tls-client-ca: %s holds no PEM certificate", f.opts.ClientCA)
		}
	}
	f.config, f.stamps = config, stamps
	return nil
}
