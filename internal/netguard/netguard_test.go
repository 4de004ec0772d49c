package netguard

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
)

func TestClassifyAddress(t *testing.T) {
	for want, addrs := range map[Class]string{
		Public: "203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::203.0.113.7",
		Private: "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 169.254.1.1 0.1.2.3 224.0.0.1 255.255.255.255 " +
			"fd00::1 fe80::1%eth0 fec0::1%eth0 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::",
		Loopback: "127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 64:ff9b::127.0.0.1",
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if got := classifyAddress(netip.MustParseAddr(addr)); got != want {
				t.Errorf("%s is %s, want %s", addr, got, want)
			}
		}
	}
}

func mustParseURL(t *testing.T, raw string) *url.URL {
	t.Helper()
	u, err := url.Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

// startEchoServer responds with the request's X-Key, or redirects to its "to" parameter.
func startEchoServer(t *testing.T) (string, *atomic.Int32) {
	var hits atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hits.Add(1)
		if to := r.FormValue("to"); to != "" {
			http.Redirect(w, r, to, http.StatusTemporaryRedirect)
			return
		}
		_, _ = io.WriteString(w, r.Header.Get("X-Key"))
	}))
	t.Cleanup(server.Close)
	return server.URL, &hits
}

func fetchBody(transport http.RoundTripper, target string) (string, error) {
	resp, err := (&http.Client{Transport: transport}).Get(target)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// The named URLs that are not loopback only set the limit, and are not dialled.
func TestTransportEnforcesItsLimit(t *testing.T) {
	target, hits := startEchoServer(t)
	byName := strings.Replace(target, "127.0.0.1", "localhost", 1)
	rebound := NewTransportFor(mustParseURL(t, byName))
	rebound.setLimitOnce(Public)
	for name, c := range map[string]struct {
		transport *Transport
		allowed   bool
	}{
		"public":                        {NewTransport(Public), false},
		"private":                       {NewTransport(Private), false},
		"loopback":                      {NewTransport(Loopback), true},
		"named public":                  {NewTransportFor(mustParseURL(t, "https://203.0.113.7")), false},
		"named private":                 {NewTransportFor(mustParseURL(t, "https://10.0.0.1")), false},
		"named loopback":                {NewTransportFor(mustParseURL(t, target)), true},
		"named localhost":               {NewTransportFor(mustParseURL(t, byName)), true},
		"a name that was public before": {rebound, false},
	} {
		for _, address := range []string{target, byName} {
			before := hits.Load()
			_, err := fetchBody(c.transport, address)
			_, refused := errors.AsType[*RefusedError](err)
			if reached := hits.Load() > before; reached != c.allowed || refused == c.allowed {
				t.Errorf("%s, %s: reached %v, error %v", name, address, reached, err)
			}
		}
	}
}

func TestProxyDoesNotBypassTheLimit(t *testing.T) {
	proxy, hits := startEchoServer(t)
	transport := newTransport("203.0.113.7", http.ProxyURL(mustParseURL(t, proxy)))
	if _, err := fetchBody(transport, "http://203.0.113.7/"); err != nil || hits.Load() != 1 {
		t.Fatalf("through the proxy: %d requests, error %v", hits.Load(), err)
	}
	_, err := fetchBody(transport, proxy)
	if _, refused := errors.AsType[*RefusedError](err); !refused || hits.Load() != 1 {
		t.Fatalf("loopback through the proxy: %d requests, error %v", hits.Load(), err)
	}
}

func TestCredentialsStayAtTheirOrigin(t *testing.T) {
	named, _ := startEchoServer(t)
	other, _ := startEchoServer(t)
	transport := WithHeader(mustParseURL(t, named), http.Header{"X-Key": {"secret"}}, NewTransport(Loopback))
	for target, want := range map[string]string{
		named:                  "secret",
		named + "?to=/moved":   "secret",
		other:                  "",
		named + "?to=" + other: "",
	} {
		if got, err := fetchBody(transport, target); err != nil || got != want {
			t.Errorf("%s saw the key %q (error %v), want %q", target, got, err, want)
		}
	}
}

func TestSameOrigin(t *testing.T) {
	for other, want := range map[string]bool{
		"https://A.example:443/x":  true,
		"http://a.example:443":     false,
		"https://a.example:8443":   false,
		"https://b.a.example":      false,
		"https://a.example@b.test": false,
	} {
		if got := SameOrigin(mustParseURL(t, "https://a.example"), mustParseURL(t, other)); got != want {
			t.Errorf("%s: %v, want %v", other, got, want)
		}
	}
}
