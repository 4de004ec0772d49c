package oauthclient

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpclient"
)

// memoryNetwork reaches one server in memory, under any host.
type memoryNetwork struct{ http.RoundTripper }

func (memoryNetwork) CheckHost(context.Context, string) error { return nil }

func TestWaitForATokenIsNotTheServersSilence(t *testing.T) {
	const idleTimeout = 5 * time.Second
	synctest.Test(t, func(t *testing.T) {
		network := memoryNetwork{httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/token" {
				time.Sleep(2 * idleTimeout)
				w.Header().Set("Content-Type", "application/json")
				writeJSON(w, map[string]any{"access_token": "t", "token_type": "Bearer"})
			}
		})).Client().Transport}
		resource := &url.URL{Scheme: "https", Host: "example.com", Path: "/mcp"}
		transport, err := NewTransport(resource, network, network, Options{ClientID: "a", ClientSecret: "b", TokenURL: "https://example.com/token"})
		bridgetest.Must(t, err)
		req := httpclient.NewRequest(t.Context(), http.MethodPost, resource, http.Header{}, httpclient.Body{})
		resp, err := httpclient.DoWithIdleTimeout(httpclient.New(transport, httpclient.Options{}), req, idleTimeout)
		bridgetest.Must(t, err)
		bridgetest.Must(t, resp.Body.Close())
	})
}
