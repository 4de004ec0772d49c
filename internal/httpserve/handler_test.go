package httpserve_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-json"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

// testProtocol has one public path, and errors of its own under /text.
var testProtocol = httpserve.Protocol{
	IsPublicPath: func(path []byte) bool { return bytes.HasSuffix(path, []byte("/public")) },
	WriteError: func(ctx *fasthttp.RequestCtx, e *httpserve.Error) bool {
		isOwn := bytes.HasPrefix(ctx.Path(), []byte("/text"))
		if isOwn {
			ctx.SetBodyString(fmt.Sprint("status ", e.Status))
		}
		return isOwn
	},
}

func TestCredentialIsOptionalOnlyOnPublicPaths(t *testing.T) {
	server := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t), Metrics: func(*fasthttp.RequestCtx) {}}, func(ctx *fasthttp.RequestCtx) error {
		fmt.Fprintf(ctx, "%s anonymous=%v", httpserve.PrincipalOf(ctx).Identity, httpserve.PrincipalOf(ctx).IsAnonymous())
		return nil
	}, testProtocol)
	public := server.NewClient("/orders/public")
	anonymous := public.Do(http.MethodGet, "").Expect(200)
	assertContains(t, anonymous.Text()+anonymous.Header.Get("Vary"), "anonymous=true", "Authorization, X-API-Key")
	assertContains(t, anonymous.Header.Get("WWW-Authenticate"), "Bearer ")
	assertContains(t, public.Do(http.MethodGet, "", "X-API-Key: a").Expect(200).Text(), "token:a anonymous=false")
	public.Do(http.MethodGet, "", "X-API-Key: wrong").Expect(401)
	public.Post("{}").Expect(401)
	public.Do(http.MethodGet, bodyOfSize(20_000)).Expect(401)
	for _, path := range []string{"/", "/metrics", "/mcp?/public", "/tasks/x%2Fpublic"} {
		server.NewClient(path).Do(http.MethodGet, "").Expect(401)
	}
	for _, path := range []string{"/tasks/../public", "/tools/x%2F%2e.%2Fy", "/mcp/.."} {
		server.NewClient(path).Do(http.MethodGet, "").Expect(400)
	}
	server.NewClient("/tools/a..b%2Fc", "X-API-Key: a").Post("{}").Expect(200)
	server.NewClient("/metrics", "X-API-Key: a").Do(http.MethodGet, "").Expect(200)
}

func TestProtocolWritesErrorsRaisedBeforeItsHandler(t *testing.T) {
	server := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t)}, echoBody, testProtocol)
	assertContains(t, server.NewClient("/text").Post("{}").Expect(401).Text(), "status 401")
	assertContains(t, server.NewClient("/mcp").Post("{}").Expect(401).Text(), `"jsonrpc"`, "-32600")
}

func TestOperatorWithoutAuthIsLocalOnly(t *testing.T) {
	servetest.Serve(t, httpserve.Options{}, httpserve.AuthorizeOperator).NewClient("/status").Do(http.MethodGet, "").Expect(200)
	for _, opts := range []httpserve.Options{{NoAuth: true}, {PublicURL: "http://localhost/team"}} {
		servetest.Serve(t, opts, httpserve.AuthorizeOperator).NewClient("/status").Do(http.MethodGet, "").Expect(404)
	}
}

func TestCompressedBodyGets415(t *testing.T) {
	client := servetest.Serve(t, httpserve.Options{}, echoBody).NewClient("/mcp")
	response := client.Post("{}", "Content-Encoding: gzip").Expect(415)
	assertContains(t, response.Error().Message+response.Header.Get("Accept-Encoding"), `"gzip"`, "identity")
	client.Post("{}", "Content-Encoding: identity").Expect(200)
}

func TestExpectContinueIsRejectedFromTheHeaders(t *testing.T) {
	server := servetest.Serve(t, httpserve.Options{Auth: newTwoTokenAuth(t), MaxMessage: 1 << 20}, echoBody)
	for headers, want := range map[string][]string{
		"Content-Length: 10":                      {"HTTP/1.1 401", "Www-Authenticate: Bearer", "needs a credential"},
		"Content-Length: 2000000\r\nX-API-Key: a": {"HTTP/1.1 413", "--max-message"},
		"Content-Length: 10\r\nX-API-Key: a":      {"HTTP/1.1 100 Continue"},
	} {
		conn := server.Dial().Send("POST /mcp HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n" + headers + "\r\n\r\n")
		response := make([]byte, 4096)
		n, err := conn.Read(response)
		bridgetest.Must(t, err)
		assertContains(t, string(response[:n]), want...)
		conn.Close()
	}
}

func TestHTTP10StreamIsNotChunked(t *testing.T) {
	const events = "data: 1\n\ndata: 2\n\n"
	conn := servetest.Serve(t, httpserve.Options{}, func(ctx *fasthttp.RequestCtx) error {
		ctx.SetBodyStream(strings.NewReader(events), -1)
		return nil
	}).Dial()
	response, err := io.ReadAll(conn.Send("GET /mcp HTTP/1.0\r\nHost: localhost\r\nConnection: keep-alive\r\n\r\n"))
	bridgetest.Must(t, err)
	header, body, _ := strings.Cut(string(response), "\r\n\r\n")
	if body != events || strings.Contains(header, "Transfer-Encoding") || strings.Contains(header, "Content-Length") {
		t.Errorf("got %q", response)
	}
}

func TestPrincipalKeepsItsJSONKeys(t *testing.T) {
	got, err := json.Marshal(httpserve.Principal{Identity: "i", QuotaKey: "q", Env: []string{"A=b"}, Expires: time.Unix(0, 0).UTC(), Scopes: []string{"s"}})
	bridgetest.Must(t, err)
	if want := `{"Identity":"i","Account":"q","Env":["A=b"],"Expires":"1970-01-01T00:00:00Z","Scopes":["s"]}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
