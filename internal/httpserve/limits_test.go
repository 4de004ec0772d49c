package httpserve_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

func bodyOfSize(n int) string {
	return strings.Repeat(testserver.Pattern, n/len(testserver.Pattern)+1)[:n]
}

func formatChunkedPost(body string) string {
	var request strings.Builder
	request.WriteString("POST /mcp HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n")
	for len(body) > 0 {
		n := min(len(body), 5000)
		fmt.Fprintf(&request, "%x\r\n%s\r\n", n, body[:n])
		body = body[n:]
	}
	return request.String() + "0\r\n\r\n"
}

func TestBodiesArriveWholeUpToTheLimit(t *testing.T) {
	const limit = 1 << 20
	server := servetest.Serve(t, httpserve.Options{MaxMessage: limit}, echoBody)
	for _, post := range []func(string) string{formatChunkedPost, func(body string) string { return servetest.FormatPost("/mcp", body) }} {
		conn := server.Dial()
		for _, size := range []int{0, 1, 8<<10 - 1, 8 << 10, 8<<10 + 1, 72 << 10, limit, 2} {
			if body := bodyOfSize(size); string(conn.Send(post(body)).Expect(200).Body()) != body {
				t.Errorf("a body of %d bytes was changed", size)
			}
		}
		conn.Close()
		// This client writes everything before it reads, as many do.
		for _, size := range []int{limit + 1, 8 * limit} {
			conn = server.Dial()
			assertContains(t, string(conn.Send(post(bodyOfSize(size))).Expect(413).Body()), `"error"`, "--max-message")
			conn.Close()
		}
	}
}

func TestRejectedBodyIsNotParsedAsRequest(t *testing.T) {
	server := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t)}, echoBody)
	conn := server.Dial()
	conn.Send(servetest.FormatPost("/mcp", servetest.FormatPost("/mcp", "inner", "X-API-Key: a"))).Expect(401)
	assertContains(t, string(conn.Send(servetest.FormatPost("/mcp", "outer", "X-API-Key: a")).Expect(200).Body()), "outer")
	if !conn.Send(servetest.FormatPost("/mcp", bodyOfSize(1<<20))).Expect(401).ConnectionClose() {
		t.Error("the connection outlives a large unread body")
	}
}

func TestUnreadableRequests(t *testing.T) {
	server := servetest.Serve(t, httpserve.Options{}, echoBody)
	server.NewClient("/mcp").Post("{}", "Cookie: "+bodyOfSize(16<<10)).Expect(200)
	assertContains(t, server.NewClient("/mcp").Post("{}", "Cookie: "+bodyOfSize(64<<10)).Expect(431).Error().Message, "16 KiB")
	assertContains(t, string(server.Dial().Send("nonsense\r\n\r\n").Expect(400).Body()), `"error"`)

	truncated := server.Dial().Send(servetest.FormatPost("/mcp", bodyOfSize(100_000))[:50_000])
	bridgetest.Must(t, truncated.Conn.(*net.TCPConn).CloseWrite())
	truncated.Expect(400)
}

func TestSlowSendersTimeOut(t *testing.T) {
	t.Parallel()
	server := servetest.Serve(t, httpserve.Options{ReadTimeout: bridgetest.ShortTimeout}, echoBody)
	request := servetest.FormatPost("/mcp", bodyOfSize(200_000))
	// Each stops at another stage: in the headers, the body's start, and its rest.
	var conns []*servetest.Conn
	for _, sent := range []int{30, 100, 10_000} {
		conns = append(conns, server.Dial().Send(request[:sent]))
	}
	for _, conn := range conns {
		assertContains(t, string(conn.Expect(408).Body()), "--read-timeout")
	}
}

func TestStalledSendersHoldOnlyWhatTheySent(t *testing.T) {
	server := servetest.Serve(t, httpserve.Options{Budget: budget.New(4 << 20)}, echoBody)
	for range 20 {
		server.Dial().Send("POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 60000000\r\n\r\n" + bodyOfSize(10_000))
	}
	server.Dial().Send(servetest.FormatPost("/mcp", bodyOfSize(2<<20))).Expect(200)
}

func TestBodiesOverTheBudgetAreSerialized(t *testing.T) {
	server := servetest.Serve(t, httpserve.Options{Budget: budget.New(256 << 10)}, echoBody)
	body := bodyOfSize(1 << 20)
	var clients sync.WaitGroup
	for range 16 {
		clients.Go(func() {
			if server.NewClient("/mcp").Post(body).Text() != body {
				t.Error("a body was rejected or changed")
			}
		})
	}
	clients.Wait()
}

func TestExhaustedBudgetRejectsOnlyLargeBodies(t *testing.T) {
	t.Parallel()
	held, release := make(chan struct{}), make(chan struct{})
	server := servetest.Serve(t, httpserve.Options{Budget: budget.New(1), ReadTimeout: bridgetest.ShortTimeout}, func(ctx *fasthttp.RequestCtx) error {
		if string(ctx.Path()) == "/hold" {
			close(held)
			<-release
		}
		return nil
	})
	post := func(path, body string) *servetest.Conn { return server.Dial().Send(servetest.FormatPost(path, body)) }
	large := bodyOfSize(10_000)
	holder := post("/hold", large)
	mcptest.Receive(t, held)
	post("/mcp", "{}").Expect(200)
	assertContains(t, post("/mcp", large).Expect(503).String(), "Retry-After: 1", "--max-in-flight")
	close(release)
	holder.Expect(200)
	post("/mcp", large).Expect(200)
}

func TestRateIsLimitedPerIdentity(t *testing.T) {
	client := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t), MaxRate: 0.001}, echoBody).NewClient("/mcp", "X-API-Key: a")
	client.Post("{}").Expect(200)
	rejected := client.Post(`{"jsonrpc":"2.0","id":"x","method":"ping"}`).Expect(429)
	assertContains(t, rejected.Header.Get("Retry-After")+rejected.Text(), "1{", `"id":"x"`, "--max-rate")
	client.Post("{}", "X-API-Key: b").Expect(200)
}

func TestAStreamCountsUntilItCloses(t *testing.T) {
	stream, writer := io.Pipe()
	client := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t), MaxConcurrent: 1}, func(ctx *fasthttp.RequestCtx) error {
		if ctx.IsGet() {
			ctx.Response.ImmediateHeaderFlush = true
			ctx.SetBodyStream(stream, -1)
		}
		return nil
	}, stdio2http.Protocol()).NewClient("/mcp", "X-API-Key: a")
	call := bridgetest.Request("ping", "{}")

	client.Do(http.MethodGet, "").Expect(200)
	assertContains(t, client.Post(call).Expect(429).Error().Message, "--max-concurrent")
	client.Post(call, "X-API-Key: b").Expect(200)

	// What lets an open call finish still gets through.
	client.Post(`{"jsonrpc":"2.0","id":"q","result":{}}`).Expect(200)
	client.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`).Expect(200)
	client.Do(http.MethodDelete, "").Expect(200)

	writer.Close()
	bridgetest.WaitUntil(t, "the stream no longer counts", func() bool { return client.Post(call).StatusCode == http.StatusOK })
}

func TestExpectContinueAfterAStreamOnTheSameConnection(t *testing.T) {
	conn := servetest.Serve(t, httpserve.Options{}, func(ctx *fasthttp.RequestCtx) error {
		ctx.SetUserValue("deadline", expiredDeadlineCloser{ctx.Conn()})
		return echoBody(ctx)
	}).Dial()
	for _, body := range []string{"first", "small", bodyOfSize(100_000)} {
		if string(conn.Send(servetest.FormatPost("/mcp", body, "Expect: 100-continue")).Expect(200).Body()) != body {
			t.Errorf("a body of %d bytes was changed", len(body))
		}
	}
}

// expiredDeadlineCloser is closed after its response, and leaves a write deadline in the
// past, as a stream does once its connection has been idle for a while.
type expiredDeadlineCloser struct{ net.Conn }

func (c expiredDeadlineCloser) Close() error { return c.SetWriteDeadline(time.Unix(1, 0)) }
