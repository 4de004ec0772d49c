package httpserve_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

func TestPanicFailsOnlyItsRequest(t *testing.T) {
	opts := httpserve.Options{MaxConcurrent: 1, Logger: slog.New(slog.DiscardHandler)}
	conn := servetest.Serve(t, opts, func(ctx *fasthttp.RequestCtx) error { _ = ctx.PostBody()[0]; return nil }).Dial()
	assertContains(t, string(conn.Send(servetest.FormatPost("/mcp", "")).Expect(500).Body()), "-32603")
	conn.Send(servetest.FormatPost("/mcp", "{}")).Expect(200)
}

func TestErrorStatusFollowsFromCause(t *testing.T) {
	for cause, status := range map[error]int{
		core.ErrBusy: 503, eventstore.ErrUnavailable: 503, eventstore.ErrFull: 503,
		&eventstore.NotOwnerError{Node: "n"}: 503, errors.New("no such command"): 502,
	} {
		got := servetest.Serve(t, httpserve.Options{}, func(*fasthttp.RequestCtx) error {
			return httpserve.WithID([]byte("7"), fmt.Errorf("call: %w", cause))
		}).NewClient("/mcp").Post("{}").Expect(status)
		assertContains(t, got.Text(), `"id":7`, cause.Error())
		if (got.Header.Get("Retry-After") != "") != (status == 503) {
			t.Errorf("%v: Retry-After is %q", cause, got.Header.Get("Retry-After"))
		}
	}
}

func TestForwardingKeepsTheCaller(t *testing.T) {
	peers, err := net.Listen("tcp", "127.0.0.1:0")
	bridgetest.Must(t, err)
	owner := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t), Peers: peers}, func(ctx *fasthttp.RequestCtx) error {
		fmt.Fprintf(ctx, "%s sent %s with %q", httpserve.PrincipalOf(ctx).Identity, ctx.PostBody(), ctx.Request.Header.Peek("X-API-Key"))
		return nil
	})
	var rounds atomic.Int32
	first := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t), Forward: func(ctx *fasthttp.RequestCtx, node string) error {
		if rounds.Add(1) == 1 {
			return httpserve.ErrOwnerChanged
		}
		ctx.Request.SetConnectionClose()
		return (&fasthttp.HostClient{Addr: node}).Do(&ctx.Request, &ctx.Response)
	}}, func(*fasthttp.RequestCtx) error {
		return &eventstore.NotOwnerError{Node: peers.Addr().String()}
	})

	const claim = `Bridge-Principal: {"Identity":"token:b"}`
	assertContains(t, first.NewClient("/mcp").Post("{}", "X-API-Key: a", claim).Expect(200).Text(), `token:a sent {} with ""`)
	owner.NewClient("/mcp").Post("{}", claim).Expect(401)
}

func TestShutdownDrainsBeforeItClosesStreams(t *testing.T) {
	draining, drained := make(chan struct{}), make(chan struct{})
	server := servetest.Serve(t, httpserve.Options{DrainTimeout: time.Hour, Drain: func(context.Context) {
		close(draining)
		<-drained
	}}, func(ctx *fasthttp.RequestCtx) error {
		if string(ctx.Path()) == "/stream" {
			close(drained)
			<-httpserve.Closing(ctx)
			return nil
		}
		select {
		case <-httpserve.Closing(ctx):
			t.Error("streams were told to end during the drain")
		default:
		}
		return nil
	})
	server.NewClient("/readyz").Do(http.MethodGet, "").Expect(200)
	go server.Stop()
	<-draining
	assertContains(t, server.NewClient("/readyz").Do(http.MethodGet, "").Expect(503).Text(), "shutting down")
	server.NewClient("/healthz").Do(http.MethodGet, "").Expect(200)
	server.NewClient("/mcp").Post("{}").Expect(200)
	server.NewClient("/stream").Post("{}").Expect(200)
}

func TestTheDrainIsBounded(t *testing.T) {
	var cause error
	servetest.Serve(t, httpserve.Options{DrainTimeout: time.Millisecond, Drain: func(ctx context.Context) {
		<-ctx.Done()
		cause = ctx.Err()
	}}, echoBody).Stop()
	if !errors.Is(cause, context.DeadlineExceeded) {
		t.Errorf("the drain ended with %v", cause)
	}
}

func TestHealthNamesCausesToKnownCallersOnly(t *testing.T) {
	var full atomic.Bool
	probe := servetest.Serve(t, httpserve.Options{
		Auth:            newTwoTokenAuth(t),
		ComponentErrors: func() map[string]error { return map[string]error{"files": errors.New("no such command")} },
		Ready:           func() error { return map[bool]error{true: eventstore.ErrFull}[full.Load()] },
	}, echoBody).NewClient("/readyz")

	if got := strings.TrimSpace(probe.Do(http.MethodGet, "").Expect(200).Text()); got != `{"status":"degraded"}` {
		t.Errorf("an anonymous caller sees %s", got)
	}
	assertContains(t, probe.Do(http.MethodGet, "", "X-API-Key: a").Expect(200).Text(), `"files":"no such command"`)
	full.Store(true)
	probe.Do(http.MethodGet, "").Expect(503)
	assertContains(t, probe.Do(http.MethodGet, "", "X-API-Key: a").Expect(503).Text(), eventstore.ErrFull.Error())
}

func TestTLSFollowsARenewal(t *testing.T) {
	authority := servetest.NewAuthority(t)
	old, renewed := authority.Issue("old"), authority.Issue("renewed")
	server := servetest.Serve(t, httpserve.Options{TLSCert: old.CertFile, TLSKey: old.KeyFile, Logger: slog.New(slog.DiscardHandler)}, echoBody)
	assertContains(t, server.URL(), "https://127.0.0.1:")
	expect := func(name string) {
		t.Helper()
		conn, err := tls.Dial("tcp", server.Addr().String(), authority.NewClientConfig(nil))
		bridgetest.Must(t, err)
		servetest.NewConn(t, conn).Send(servetest.FormatPost("/mcp", "{}")).Expect(200)
		assertContains(t, conn.ConnectionState().PeerCertificates[0].Subject.CommonName, name)
	}
	expect("old")
	bridgetest.Must(t, os.Chtimes(renewed.CertFile, time.Time{}, time.Now().Add(time.Minute)))
	bridgetest.Must(t, os.Rename(renewed.CertFile, old.CertFile))
	expect("old") // the key does not fit yet
	// As when only the key's permissions are fixed, its size and time stay the same.
	info, err := os.Stat(old.KeyFile)
	bridgetest.Must(t, err)
	bridgetest.Must(t, os.Chtimes(renewed.KeyFile, time.Time{}, info.ModTime()))
	bridgetest.Must(t, os.Rename(renewed.KeyFile, old.KeyFile))
	expect("renewed")
}
