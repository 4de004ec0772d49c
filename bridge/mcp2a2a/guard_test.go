package mcp2a2a

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// A name may pass the early check and resolve otherwise later, so these skip it.
func TestDeliveryIsGuardedAtDialTimeAndFollowsNoRedirect(t *testing.T) {
	var hits, redirected atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hits.Add(1)
		if r.URL.Path == "/elsewhere" {
			redirected.Add(1)
		}
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	}))
	defer server.Close()
	h := &pushConfig{URL: jsonrpc.String(server.URL)}
	for allowed, want := range map[bool]int32{false: 0, true: 1} {
		hits.Store(0)
		p := newPusher(Options{PrivateWebhooks: allowed, Logger: slog.New(slog.DiscardHandler)})
		p.deliverNotification(t.Context(), h, []byte("{}"), nil)
		if hits.Load() != want || redirected.Load() > 0 {
			t.Errorf("allowed %v: %d requests, %d redirected", allowed, hits.Load(), redirected.Load())
		}
	}
}

// Checking an address that is written as one sends nothing, not even to DNS.
func TestOnlyPublicWebhooksPassTheCheck(t *testing.T) {
	p := newPusher(Options{})
	for host, passes := range map[string]bool{
		"127.0.0.1": false, "[::1]": false, "0.0.0.0": false,
		"10.0.0.1": false, "172.16.0.1": false, "192.168.0.1:8443": false, "[fd00::1]": false,
		"169.254.0.1": false, "[fe80::1]": false, "100.64.0.1": false, "[::ffff:10.0.0.1]": false,
		"192.0.2.1@10.0.0.1": false, "192.0.2.1": true, "[2001:db8::1]": true,
	} {
		if err := p.validateConfig(t.Context(), &a2a.PushConfig{URL: jsonrpc.String("https://" + host + "/hook")}); (err == nil) != passes {
			t.Errorf("%s: %v", host, err)
		}
	}
}
