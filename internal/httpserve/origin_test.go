package httpserve_test

import (
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

func echoBody(ctx *fasthttp.RequestCtx) error {
	ctx.SetBody(ctx.PostBody())
	return nil
}

// newTwoTokenAuth lets in the bearer tokens "a" and "b", as two identities.
func newTwoTokenAuth(t *testing.T) httpserve.Authenticator {
	a, err := auth.New(auth.Options{Tokens: []auth.Token{{Name: "a", Secret: "a"}, {Name: "b", Secret: "b"}}})
	bridgetest.Must(t, err)
	return a
}

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.300q lacks %q", text, part)
		}
	}
}

func TestListenRejectsUnsafeOrMalformedOptions(t *testing.T) {
	for _, tc := range []struct {
		opts httpserve.Options
		want string
	}{
		{httpserve.Options{Addr: "0.0.0.0:0"}, "--no-auth"},
		{httpserve.Options{Addr: ":0"}, "--no-auth"},
		{httpserve.Options{PublicURL: "https://mcp.example.com"}, "--no-auth"},
		{httpserve.Options{AllowOrigins: []string{"*"}}, "--no-auth"},
		{httpserve.Options{Addr: "8080"}, "--listen"},
		{httpserve.Options{PublicURL: "mcp.example.com", NoAuth: true}, "--public-url"},
		{httpserve.Options{AllowOrigins: []string{"app.example.com"}}, "--allow-origin"},
		{httpserve.Options{AllowOrigins: []string{"https://*.example.com"}}, "--allow-origin"},
		{httpserve.Options{TLSCert: "cert.pem"}, "--tls-key"},
		{httpserve.Options{TLSCert: "missing.pem", TLSKey: "missing.pem"}, "missing.pem"},
	} {
		if tc.opts.Addr == "" {
			tc.opts.Addr = "127.0.0.1:0"
		}
		server, err := httpserve.Listen(tc.opts)
		if err == nil {
			server.Close()
			t.Fatalf("%+v was accepted", tc.opts)
		}
		assertContains(t, err.Error(), tc.want)
	}
}

func TestHostAndOrigin(t *testing.T) {
	server := servetest.Serve(t, httpserve.Options{
		PublicURL: "https://MCP.example.com:443/team/", NoAuth: true, AllowOrigins: []string{"https://App.example.com/"},
	}, echoBody)
	if got := server.URL(); got != "https://mcp.example.com/team" {
		t.Errorf("the URL is %s", got)
	}
	_, port, _ := net.SplitHostPort(server.Addr().String())
	for header, status := range map[string]int{
		"Host: LocalHost:1":                        200,
		"Host: [::1]:" + port:                      200,
		"Host: 127.0.0.2":                          200,
		"Host: mcp.example.com":                    200,
		"Host: other.example.com:" + port:          403,
		"Host: localhost.example.com":              403,
		"Host: 192.0.2.1":                          403,
		"Origin: http://localhost:" + port:         200,
		"Origin: https://mcp.example.com":          200,
		"Origin: https://app.example.com":          200,
		"Origin: http://localhost:1":               403,
		"Origin: http://app.example.com":           403,
		"Origin: https://app.example.com.evil.org": 403,
		"Origin: null":                             403,
	} {
		if got := server.NewClient("/mcp").Post("{}", header); got.StatusCode != status {
			t.Errorf("%s: status %d, want %d", header, got.StatusCode, status)
		} else if status == 403 {
			assertContains(t, got.Error().Message, "see --")
		}
	}
}

func TestAuthDisablesHostCheckButNotOriginCheck(t *testing.T) {
	client := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t)}, echoBody).NewClient("/mcp", "Authorization: Bearer a")
	client.Post("{}", "Host: any.example.com").Expect(200)
	client.Post("{}", "Host: any.example.com", "Origin: http://any.example.com").Expect(403)
}

func TestLocalServerRejectsClientsOfAProxy(t *testing.T) {
	local := servetest.Serve(t, httpserve.Options{}, echoBody).NewClient("/mcp")
	published := servetest.Serve(t, httpserve.Options{NoAuth: true}, echoBody).NewClient("/mcp")
	for header, status := range map[string]int{
		"X-Forwarded-For: 192.0.2.1":                   403,
		"X-Forwarded-For: 127.0.0.1, 192.0.2.1":        403,
		"X-Real-IP: 2001:db8::1":                       403,
		`Forwarded: proto=https;For="[2001:db8::1]:1"`: 403,
		"X-Forwarded-For: ::1, ::ffff:127.0.0.1":       200,
		`Forwarded: for="[::1]:1";host=example.com`:    200,
	} {
		if got := local.Post("{}", header).StatusCode; got != status {
			t.Errorf("%s: status %d, want %d", header, got, status)
		}
		published.Post("{}", header).Expect(200)
	}
}

func TestCORS(t *testing.T) {
	const page = "https://app.example.com"
	client := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t), AllowOrigins: []string{page}}, echoBody).NewClient("/mcp", "Origin: "+page)

	preflight := client.Do(http.MethodOptions, "", "Access-Control-Request-Method: DELETE",
		"Access-Control-Request-Headers: authorization,mcp-param-region").Expect(204).Header
	assertContains(t, preflight.Get("Access-Control-Allow-Headers"), "authorization", "mcp-param-region")
	assertContains(t, preflight.Get("Access-Control-Allow-Methods"), "DELETE")

	for _, h := range []http.Header{preflight, client.Post("{}").Expect(401).Header, client.Post("{}", "X-API-Key: a").Expect(200).Header} {
		assertContains(t, h.Get("Access-Control-Allow-Origin"), page)
		assertContains(t, h.Get("Access-Control-Expose-Headers"), "Mcp-Session-Id", "WWW-Authenticate")
		assertContains(t, h.Get("Vary"), "Origin")
	}
}

func TestIPv6(t *testing.T) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6 loopback")
	}
	probe.Close()
	server := servetest.Serve(t, httpserve.Options{Addr: "[::1]:0"}, echoBody)
	assertContains(t, server.URL(), "http://[::1]:")
	server.NewClient("/mcp").Post("{}", "Origin: "+server.URL()).Expect(200)
}

func TestUnixSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	staleListener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	bridgetest.Must(t, err)
	staleListener.SetUnlinkOnClose(false) // as after kill -9
	staleListener.Close()

	opts := httpserve.Options{Addr: "unix:" + path}
	server := servetest.Serve(t, opts, echoBody)
	if _, err := httpserve.Listen(opts); err == nil {
		t.Fatal("a live socket was taken over")
	}
	conn := server.Dial()
	conn.Send(servetest.FormatPost("/mcp", "{}")).Expect(200)
	conn.Send(servetest.FormatPost("/mcp", "{}", "Origin: http://localhost")).Expect(403)
	conn.Send("GET /mcp HTTP/1.1\r\nHost: other.example.com\r\n\r\n").Expect(403)
	conn.Send("GET /mcp HTTP/1.1\r\nHost: 0.0.0.0\r\n\r\n").Expect(403)

	if _, err := httpserve.Listen(httpserve.Options{Addr: "unix:" + servetest.WriteFile(t, "f", "data")}); err == nil {
		t.Error("a file was replaced")
	}
}
