package http2stdio_test

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/http2stdio"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

// BenchmarkCall keeps 32 calls in flight to a server in another process, so the
// allocations and a profile show only the stdio frontend and the remote backend.
func BenchmarkCall(b *testing.B) {
	const inFlight = 32
	server := bridgetest.Start(b, "stdio2http", "--", bridgetest.Binary(b), "testserver")
	unchanged := func(next http.RoundTripper) http.RoundTripper { return next }
	for _, c := range []struct {
		name, meta string
		wrap       func(http.RoundTripper) http.RoundTripper
	}{
		{"legacy", `"_meta":{}`, unchanged},
		{"legacy-without-keys", `"_meta":{}`, func(next http.RoundTripper) http.RoundTripper { return hideKeySupport{next} }},
		{"modern", modernMeta, unchanged},
	} {
		b.Run(c.name, func(b *testing.B) {
			address, err := url.Parse(server.URL + "/mcp")
			if err != nil {
				b.Fatal(err)
			}
			remote := http2stdio.NewRemote(address, http2stdio.RemoteOptions{Logger: discardLogger, Transport: c.wrap(netguard.NewTransportFor(address))})
			defer remote.Close()
			stdin, in := io.Pipe()
			out, stdout := io.Pipe()
			defer in.Close()
			go func() {
				stdout.CloseWithError(http2stdio.ServeStdio(b.Context(), remote, stdin, stdout, http2stdio.StdioOptions{}))
			}()
			responses := bufio.NewReader(out)
			roundTrip := func(lines []byte) {
				_, _ = in.Write(lines) // a failure shows in the response
				if response, err := responses.ReadSlice('\n'); !bytes.Contains(response, []byte(`"result"`)) {
					b.Fatalf("%v: %s", err, response)
				}
			}
			call := []byte(formatRequest(1, core.MethodCallTool, `"name":"echo","arguments":{"text":"hello"},`+c.meta) + "\n")
			roundTrip([]byte(initialize + "\n" + initialized + "\n" + strings.Repeat(string(call), inFlight-1)))
			b.ReportAllocs()
			for b.Loop() {
				roundTrip(call)
			}
			in.Close()
			_, _ = io.Copy(io.Discard, responses)
		})
	}
}

// hideKeySupport makes a bridge look like a server without Idempotency-Key.
type hideKeySupport struct{ next http.RoundTripper }

func (h hideKeySupport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := h.next.RoundTrip(req)
	if err == nil {
		resp.Header.Del(idempotency.SupportHeader)
	}
	return resp, err
}
