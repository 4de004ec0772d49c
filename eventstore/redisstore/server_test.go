//go:build peers

package redisstore

import (
	"bytes"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

func TestRollbackIsAGapWhenInfoIsDenied(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, "--user", "bridge", "on", ">password", "~*", "&*", "+@all", "-info")
	address := "redis://bridge:password@" + server.Addr()
	dead := openNode(t, address)
	j := must(dead.Create("s", eventstore.Session))
	id, saved := beginStream(j, "saved")
	server.Do("SAVE")
	check(errors.Join(j.Append(id, []byte("lost")), dead.Close()))

	server.Restart()
	server.Do("DEL", dead.leaseKey(dead.Node()))
	j = waitForOwnership(t, openNode(t, address), "s")
	check(j.Finish(id, []byte("error")))
	if got, err := replayStream(j, id, saved); !errors.Is(err, eventstore.ErrGap) {
		t.Errorf("read %q, %v; want ErrGap", got, err)
	}
}

func TestFailoverBehindOneAddress(t *testing.T) {
	t.Parallel()
	old := valkeytest.Start(t, "--repl-diskless-sync-delay", "0")
	standby := valkeytest.Start(t, "--replicaof", "127.0.0.1", old.Port)
	address := valkeytest.StartProxy(t, old)
	s := openNode(t, address.URL())
	j := must(s.Create("s", eventstore.Session))
	id, _ := beginStream(j, "one")
	standby.WaitForReply("1", "XLEN", "agentbridge:{s}:events")

	standby.Do("REPLICAOF", "NO", "ONE")
	old.Do("REPLICAOF", "127.0.0.1", standby.Port)
	address.Target.Store(standby)
	check(j.Finish(id, []byte("two")))
	waitForService(t, s)
	if got := must(replayStream(j, id, 0)); got != "one two" || countEntries(standby, "s") != 2 {
		t.Errorf("read %q; the new primary has %d entries", got, countEntries(standby, "s"))
	}
}

func TestOpenNamesUnsuitableServers(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru")
	var log bytes.Buffer
	s := must(Open(server.URL(), Options{Lease: longLease, Logger: slog.New(slog.NewTextHandler(&log, nil))}))
	check(s.Close())
	for _, want := range []string{"maxmemory-policy=allkeys-lru", `maxmemory="64 MiB"`} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q:\n%s", want, &log)
		}
	}
	if s.options.MaxSize != 32<<20 {
		t.Errorf("MaxSize is %d, want half of maxmemory", s.options.MaxSize)
	}

	proxy := valkeytest.StartProxy(t, server)
	proxy.Replacement.Store(&[2]string{"redis_version:7", "redis_version:6"})
	if _, err := Open(proxy.URL(), Options{}); err == nil || !strings.Contains(err.Error(), "Redis 6.") {
		t.Errorf("a server that reports version 6: %v", err)
	}
}

func TestSentinelWithClientCertificatesAndOneCertificatePerHost(t *testing.T) {
	t.Parallel()
	ca := servetest.NewAuthority(t)
	tlsArgs := func(port string, own *servetest.Certificate) []string {
		return []string{"--tls-port", port, "--tls-cert-file", own.CertFile, "--tls-key-file", own.KeyFile, "--tls-ca-cert-file", ca.CertFile, "--tls-replication", "yes"}
	}
	primaryPort, sentinelPort := bridgetest.ReservePort(t), bridgetest.ReservePort(t)
	valkeytest.Start(t, tlsArgs(primaryPort, ca.Issue("primary"))...)
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	check(os.WriteFile(config, []byte("sentinel monitor main 127.0.0.1 "+primaryPort+" 1\n"), 0o600))
	valkeytest.Start(t, append([]string{config, "--sentinel"}, tlsArgs(sentinelPort, ca.IssueForName("localhost"))...)...)

	query := url.Values{"master_set": {"main"}, "tls_ca_file": {ca.CertFile}}
	address := "rediss://localhost:" + sentinelPort + "?"
	if _, err := Open(address+query.Encode(), Options{}); err == nil {
		t.Error("connected without a client certificate")
	}
	client := ca.Issue("bridge")
	query.Set("tls_cert_file", client.CertFile)
	query.Set("tls_key_file", client.KeyFile)
	waitForService(t, openNode(t, address+query.Encode()))
}
