//go:build !race

package auth_test

import (
	"crypto/tls"
	"log/slog"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/oauthserver"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

// The race detector makes sync.Pool drop what it is given.

func countAllocations(conn *servetest.Conn, request string, limit float64) float64 {
	return alloctest.Count(200, limit, func() { conn.Send(request).Expect(200) })
}

func TestATokenAlreadySeenAllocatesNothing(t *testing.T) {
	issuer := servetest.NewIssuer(t)
	server := startServer(t, httpserve.Options{}, auth.Options{
		Issuer: issuer.URL, Scopes: []string{"mcp"}, Tokens: annAndBob,
		ServerScopes: []string{"orders=orders"}, ToolScopes: []string{"delete_*=write"},
		UserEnv: []string{"KEY=header:X-Key", "MAIL=claim:email"},
	})
	token := issuer.SignToken("ann", server.URL()+"/files/mcp", servetest.Claims{"scope": "mcp write"})
	for name, request := range map[string]string{
		"OAuth":  servetest.FormatPost("/files/mcp", "delete_all", bearer(token), "X-Key: one"),
		"static": servetest.FormatPost("/files/mcp", "get", "X-API-Key: s3cret-a"),
	} {
		if n := countAllocations(server.Dial(), request, 0); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}

func TestAnOwnAccessTokenAlreadySeenAllocatesNothing(t *testing.T) {
	authenticator, err := auth.New(auth.Options{Tokens: annAndBob, OAuthServer: true, Logger: slog.New(slog.DiscardHandler)})
	bridgetest.Must(t, err)
	server := servetest.Serve(t, httpserve.Options{Auth: authenticator}, func(*fasthttp.RequestCtx) error { return nil })
	_, err = authenticator.StartOAuthServer(t.Context(), server.URL(), &oauthserver.FileRecords{Dir: t.TempDir()})
	bridgetest.Must(t, err)
	token := servetest.NewConnector(t, server.URL(), "s3cret-a").Tokens.AccessToken
	if n := countAllocations(server.Dial(), servetest.FormatPost("/mcp", "get", bearer(token)), 0); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestACertificateAlreadySeenAddsNoAllocationToThoseOfTLS(t *testing.T) {
	authority := servetest.NewAuthority(t)
	own := authority.Issue("bridge")
	server := startServer(t, httpserve.Options{TLSCert: own.CertFile, TLSKey: own.KeyFile, ClientCA: authority.CertFile},
		auth.Options{Tokens: annAndBob, ClientCerts: true})
	secure, err := tls.Dial("tcp", server.Addr().String(), authority.NewClientConfig(own))
	bridgetest.Must(t, err)
	conn := servetest.NewConn(t, secure)
	byToken := countAllocations(conn, servetest.FormatPost("/mcp", "get", "X-API-Key: s3cret-a"), 0)
	if n := countAllocations(conn, servetest.FormatPost("/mcp", "get"), byToken); n > byToken {
		t.Errorf("%v allocations, against %v with a token", n, byToken)
	}
}
